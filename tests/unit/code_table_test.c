#include "symbolizer/space/code_table.h"
#include "symbolizer/space/method_pack.h"
#include "tests/unit/symbolizer_fixture.h"

#define PID 7

static struct symbolizer *with_jit_memory(void)
{
	struct symbolizer *symbolizer = symbolizer_with((struct symbolizer_options){});

	map_path(symbolizer, PID, 1, 0x1000, 0x8000, "/memfd:doublemapper (deleted)");
	return symbolizer;
}

struct late_name {
	uint64_t module_id;
	uint64_t offset; /* of the symbol */
	char name[16];
	int site_count;
};

static struct error *note_late_name(void *context, const struct site *site)
{
	struct late_name *late = context;

	CU_ASSERT(site->offset - site->symbol->offset < site->symbol->size);
	late->module_id = site->module->id;
	late->offset = site->symbol->offset;
	late->site_count++;
	snprintf(late->name, sizeof(late->name), "%s", site->symbol->name);
	return NULL;
}

static struct late_name load(struct symbolizer *symbolizer, uint64_t time, struct code_info code)
{
	struct late_name late = {};
	struct site_receiver receiver = { note_late_name, &late };

	unit_check_error(symbolizer_load_code(symbolizer, PID, time, &code)
				 ?: symbolizer_deliver_late_names(symbolizer, &receiver),
			 NULL, __FILE__, __LINE__);
	return late;
}

static bool is_ambiguous(struct symbolizer *symbolizer, uint64_t time, uint64_t address)
{
	const struct mapping *mapping;
	uint32_t id;

	return symbolizer_resolve(symbolizer, PID, time, &address, 1, &id, &mapping) &
	       FLAW_AMBIGUOUS;
}

#define LOAD(time, first, length, ...)                                                             \
	load(symbolizer, time,                                                                     \
	     (struct code_info){ .start = (first), .size = (length), .name = __VA_ARGS__ })
#define ASSERT_NAME(time, address, expected)                                                       \
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, PID, time, address), expected)

TEST(a_method_replaces_those_that_it_overlaps)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	LOAD(10, 0x1000, 0x100, "A");
	ASSERT_NAME(11, 0x1010, "A");
	LOAD(20, 0x1000, 0x40, "B");
	ASSERT_NAME(21, 0x1010, "B");
	ASSERT_NAME(21, 0x1080, "");
	ASSERT_NAME(15, 0x1010, "");
	CU_ASSERT_FALSE(is_ambiguous(symbolizer, 21, 0x1010));
	LOAD(12, 0x1000, 0x40, "reported out of order");
	ASSERT_NAME(21, 0x1010, "B");
}

TEST(an_untimed_replacement_is_ambiguous_but_a_repeat_is_not)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	LOAD(10, 0x1000, 0x100, "A", .latest_time = 12);
	LOAD(14, 0x1000, 0x100, "A", .latest_time = 16);
	CU_ASSERT_FALSE(is_ambiguous(symbolizer, 17, 0x1010));
	LOAD(20, 0x1000, 0x100, "B", .latest_time = 22);
	ASSERT_NAME(21, 0x1010, "B");
	CU_ASSERT(is_ambiguous(symbolizer, 21, 0x1010));
}

TEST(a_small_entry_wins_whichever_came_first)
{
	for (int small_first = 0; small_first < 2; small_first++) {
		OWNED(symbolizer) symbolizer = with_jit_memory();

		for (int i = 0; i < 2; i++) {
			if (i == small_first)
				LOAD(10, 0x1000, 0x1000, "large", .latest_time = 12);
			else
				LOAD(10, 0x1400, 0x10, "small", .latest_time = 12);
		}
		ASSERT_NAME(13, 0x13ff, "large");
		ASSERT_NAME(13, 0x1400, "small");
		ASSERT_NAME(13, 0x1410, "large");
		CU_ASSERT_FALSE(is_ambiguous(symbolizer, 13, 0x1400));
	}
}

TEST(code_survives_a_growing_region_but_not_a_file)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	LOAD(10, 0x2000, 0x100, "A");
	map_path(symbolizer, PID, 20, 0x1000, 0x10000, "//anon");
	ASSERT_NAME(21, 0x2000, "A");
	map_path(symbolizer, PID, 30, 0x2000, 0x1000, "/no/such/library.so");
	ASSERT_NAME(31, 0x2000, "");
}

TEST(announced_code_comes_before_the_file_under_it)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	map_path(symbolizer, PID, 2, 0x100000, 0x1000, "/no/such/App.dll");
	const struct site *before = symbolizer_site(symbolizer, PID, 3, 0x100210);
	struct late_name late = LOAD(10, 0x100200, 0x40, "App.Main", .is_late = true);

	REQUIRE(late.site_count == 1);
	CU_ASSERT_EQUAL(late.module_id, before->module->id);
	CU_ASSERT_EQUAL(late.offset, 0x200);
	map_path(symbolizer, PID, 11, 0x100000, 0x1000, "/no/such/App.dll");
	ASSERT_NAME(12, 0x100210, "App.Main");
	CU_ASSERT_EQUAL(symbolizer_site(symbolizer, PID, 12, 0x100210)->module->kind, MODULE_JIT);
}

TEST(unloads_take_one_method_or_a_range)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	for (uint64_t i = 0; i < 4; i++)
		LOAD(10, 0x1000 + 0x100 * i, 0x100, "method");
	symbolizer_unload_code(symbolizer, PID, 20, 0x1000, 0);
	symbolizer_unload_code(symbolizer, PID, 20, 0x1180, 0x180);
	symbolizer_unload_code(symbolizer, PID, 5, 0x1300, 0);
	ASSERT_NAME(21, 0x1000, "");
	ASSERT_NAME(21, 0x11ff, "method");
	ASSERT_NAME(21, 0x1200, "");
	ASSERT_NAME(21, 0x1300, "method");
}

TEST(late_names_of_one_module_never_overlap)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();
	uint64_t first = symbolizer_site(symbolizer, PID, 5, 0x1010)->module->id;

	symbolizer_site(symbolizer, PID, 5, 0x3000);
	CU_ASSERT_EQUAL(LOAD(10, 0x2000, 0x100, "never sampled", .is_late = true).site_count, 0);

	struct late_name late = LOAD(10, 0x1000, 0x100, "A", .is_late = true);

	REQUIRE(late.site_count == 1 && late.module_id == first);
	CU_ASSERT_STRING_EQUAL(late.name, "A");
	ASSERT_NAME(6, 0x1010, "A");
	symbolizer_unload_code(symbolizer, PID, 20, 0x1000, 0);

	const struct site *again = symbolizer_site(symbolizer, PID, 21, 0x1010);
	uint64_t second = again->module->id;

	CU_ASSERT_NOT_EQUAL(second, first);
	late = LOAD(30, 0x1000, 0x100, "B", .is_late = true);
	CU_ASSERT(late.site_count == 1 && late.module_id == second);
	late = LOAD(30, 0x3000, 0x100, "C", .is_late = true);
	CU_ASSERT(late.site_count == 1 && late.module_id == first);
	ASSERT_NAME(15, 0x1010, "");
}

TEST(a_late_name_does_not_reach_past_code_that_was_on_time)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	symbolizer_site(symbolizer, PID, 5, 0x1010);
	CU_ASSERT_EQUAL(LOAD(10, 0x1000, 0x100, "A").site_count, 0);
	CU_ASSERT_EQUAL(LOAD(20, 0x1000, 0x100, "B", .is_late = true).site_count, 0);
}

TEST(a_late_name_does_not_reach_another_process)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	map_path(symbolizer, PID, 2, 0x100000, 0x1000, "/no/such/App.dll");
	REQUIRE_OK(symbolizer_fork(symbolizer, PID, 8, 3));
	for (uint64_t address = 0x1000; address <= 0x100000; address <<= 8) {
		const struct site *other = symbolizer_site(symbolizer, 8, 5, address);

		CU_ASSERT(site_awaits_name(other));
		CU_ASSERT_EQUAL(LOAD(10, address, 1, "A", .is_late = true).site_count, 0);
		CU_ASSERT_PTR_EQUAL(symbolizer_site(symbolizer, 8, 11, address), other);
	}
}

TEST(a_late_name_reaches_every_site_that_it_covers)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	for (uint64_t address = 0x1000; address < 0x3000; address += 3)
		symbolizer_site(symbolizer, PID, 5, address);
	CU_ASSERT_EQUAL(LOAD(10, 0x1001, 3000, "A", .is_late = true).site_count, 1000);
}

TEST(a_child_inherits_code_and_its_sites_outlive_it)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	LOAD(10, 0x1000, 0x100, "A");
	REQUIRE_OK(symbolizer_fork(symbolizer, PID, 8, 11));
	const struct site *site = symbolizer_site(symbolizer, PID, 12, 0x1000);

	CU_ASSERT_PTR_EQUAL(symbolizer_site(symbolizer, 8, 12, 0x1000), site);
	LOAD(20, 0x1000, 0x100, "B");
	symbolizer_exit(symbolizer, PID);
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, 8, 21, 0x1000), "A");
	symbolizer_exit(symbolizer, 8);
	symbolizer_trim(symbolizer);
	CU_ASSERT_STRING_EQUAL(site->symbol->name, "A");
	CU_ASSERT_STRING_EQUAL(site->module->path, "[jit]");
}

TEST(code_outlives_doubt_about_its_mapping_but_not_another_file)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();
	struct mapping_info file = { 0x2000, 0x1000, .path = "/no/such", .is_doubtful = true };

	LOAD(10, 0x1000, 0x100, "A");
	LOAD(10, 0x2000, 0x100, "B");
	REQUIRE_OK(symbolizer_doubt_mappings(symbolizer, PID));
	CU_ASSERT_PTR_NULL(symbolizer_find_mapping(symbolizer, PID, 20, 0x1000));
	map_path(symbolizer, PID, 20, 0x1000, 0x1000, "//anon");
	REQUIRE_OK(symbolizer_map(symbolizer, PID, 20, &file));
	CU_ASSERT_PTR_NOT_NULL(symbolizer_find_mapping(symbolizer, PID, 20, 0x1000));
	CU_ASSERT_PTR_NULL(symbolizer_find_mapping(symbolizer, PID, 20, 0x2000));
	ASSERT_NAME(21, 0x1000, "A");
	ASSERT_NAME(21, 0x2000, "");
}

TEST(a_full_site_table_starts_a_new_generation)
{
	struct symbolizer_options options = { .memory_budget = 64 << 10 };
	OWNED(symbolizer) symbolizer = symbolizer_with(options);
	const struct site_table *sites = symbolizer_reserve_sites(symbolizer, 0);

	LOAD(10, 0x10000, 0x10000, "A");
	for (uint64_t address = 0x10000; address < 0x20000; address++) {
		const struct site *site = symbolizer_site(symbolizer, PID, 11, address);

		REQUIRE(site->offset == address && strcmp(site->symbol->name, "A") == 0);
		REQUIRE(sites->count * sizeof(*site) <= options.memory_budget);
	}
	CU_ASSERT(sites->generation > 1);
}

TEST(past_the_budget_new_code_is_unnamed_rather_than_misnamed)
{
	OWNED(symbolizer)
	symbolizer = symbolizer_with((struct symbolizer_options){ .code_budget = 1 });

	LOAD(10, 0x1000, 0x100, "A");
	ASSERT_NAME(11, 0x1000, "A");
	LOAD(20, 0x1000, 0x100, "B");
	ASSERT_NAME(21, 0x1000, "");
}

TEST(a_process_that_fills_the_budget_leaves_room_for_one_with_little_code)
{
	struct code_store store;
	struct code_table flooded = { .ranges.owner = &store.owner };
	struct code_table modest = { .ranges.owner = &store.owner };
	struct code_info code = { .size = 1, .name = "A" };

	code_store_init(&store, NULL, 0, 1 << 20);
	for (code.start = 1; code.start < 50000; code.start++)
		REQUIRE_OK(code_table_load(&flooded, 1, 0, &code, code.start));
	REQUIRE_OK(code_table_load(&modest, 1, 0, &code, code.start));
	CU_ASSERT(store.has_overflowed && code_table_count(&modest) == 1);
	code_table_clear(&flooded);
	code_table_clear(&modest);
	code_store_deinit(&store);
}

static bool find_the_same(struct code_table tables[2], uint64_t time, uint64_t start, uint64_t end)
{
	struct range pieces[2];
	struct method *plain = code_table_find(&tables[0], time, start, end, &pieces[0]);
	struct method *packed = code_table_find(&tables[1], time, start, end, &pieces[1]);

	if (!plain || !packed)
		return plain == packed;
	return plain->id == packed->id && plain->is_ambiguous == packed->is_ambiguous &&
	       strcmp(plain->text, packed->text) == 0 && pieces[0].start == pieces[1].start &&
	       pieces[0].end == pieces[1].end;
}

TEST(packing_methods_changes_no_answer)
{
	enum {
		SPAN = 1 << 16
	};
	struct code_store store;
	struct code_table tables[2] = { { .ranges.owner = &store.owner },
					{ .ranges.owner = &store.owner } };
	unsigned int seed = 1;
	size_t most_packed = 0;

	code_store_init(&store, NULL, 0, SIZE_MAX / 2);
	for (uint64_t time = 100; time < 30000; time++) {
		char name[2] = { (char)('a' + rand_r(&seed) % 3) };
		struct code_info code = { .start = 1 + rand_r(&seed) % SPAN,
					  .size = 1 + rand_r(&seed) % (time % 97 ? 12 : 400),
					  .name = name,
					  .latest_time = time % 13 ? 0 : time + 5,
					  .is_late = time % 7 == 0 };
		uint64_t dated = time - rand_r(&seed) % 100;
		uint64_t probe = rand_r(&seed) % SPAN;

		tables[0].recent_loads = 0;
		for (int i = 0; i < 2; i++) {
			if (time % 11)
				REQUIRE_OK(code_table_load(&tables[i], dated, 0, &code, time));
			else
				code_table_unload(&tables[i], dated, code.start,
						  code.start + code.size);
		}
		if (time % 200 == 0)
			method_packs_make(&tables[1]);
		most_packed = max_u64(most_packed, tables[1].packed_count);
		REQUIRE(find_the_same(tables, dated, probe, probe + 1 + time % 20));
	}
	for (uint64_t address = 0; address < SPAN; address++)
		REQUIRE(find_the_same(tables, UINT64_MAX, address, address + 1));
	CU_ASSERT(most_packed > 500 && !tables[0].packed_count && !tables[1].packed_count);
	code_table_clear(&tables[0]);
	code_table_clear(&tables[1]);
	CU_ASSERT_EQUAL(store.memory, 0);
	code_store_deinit(&store);
}

TEST(a_fork_keeps_packed_methods_that_its_parent_unloads)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();

	for (uint64_t i = 0; i < 20000; i++)
		LOAD(10, 0x1000 + i, 1, i % 2 ? "odd" : "even");
	CU_ASSERT(symbolizer_jit_memory(symbolizer) < 20000 * sizeof(struct method) / 2);
	REQUIRE_OK(symbolizer_fork(symbolizer, PID, PID + 1, 11));
	symbolizer_unload_code(symbolizer, PID, 12, 0x1000, 20000);
	ASSERT_NAME(13, 0x1101, "");
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, PID + 1, 13, 0x1101), "odd");
}

static void count_destruction(void *count)
{
	++*(int *)count;
}

TEST(bytes_lines_and_attachments_go_with_the_code)
{
	OWNED(symbolizer) symbolizer = with_jit_memory();
	struct code_line lines[] = { { 0, 10, "a.cs" }, { 2, 11, "a.cs" }, { 3, 5, "b.cs" } };
	struct source_frame source;
	int destroyed = 0;
	struct loaded_code code;
	char bytes[2];

	LOAD(10, 0x2000, 4, "A", .variant = "Tier1", .bytes = "wxyz", .lines = lines,
	     .line_count = 3, .unwind_data = "frame", .unwind_size = 6);
	const struct site *site = symbolizer_site(symbolizer, PID, 11, 0x2002);

	CU_ASSERT_FALSE(symbolizer_find_code(symbolizer, PID, 11, 0x1000, 0x2000, &code));
	REQUIRE(symbolizer_find_code(symbolizer, PID, 11, 0x1000, 0x2001, &code) && site->symbol);
	CU_ASSERT_STRING_EQUAL(code.info.unwind_data, "frame");
	CU_ASSERT_STRING_EQUAL(site->symbol->variant, "Tier1");
	CU_ASSERT(symbolizer_read_code(symbolizer, PID, 11, 0x2002, bytes, 2) && bytes[0] == 'y');
	CU_ASSERT_FALSE(symbolizer_read_code(symbolizer, PID, 11, 0x2003, bytes, 2));
	REQUIRE(symbolizer_source_frames(symbolizer, site, &source, 1) == 1);
	CU_ASSERT(source.line == 11 && strcmp(source.file, "a.cs") == 0);
	*code.unwind = (struct attachment){ &destroyed, count_destruction };
	symbolizer_exit(symbolizer, PID);
	CU_ASSERT_EQUAL(destroyed, 1);
}

TEST(old_code_bytes_make_way_for_new_and_are_never_mixed_up)
{
	OWNED(symbolizer)
	symbolizer = symbolizer_with((struct symbolizer_options){ .is_live = true });
	uint8_t bytes[5000];
	size_t kept = 0;

	for (uint64_t i = 0; i < 2000; i++)
		LOAD(1, i << 16, sizeof(bytes), "method", .bytes = memset(bytes, i, sizeof(bytes)));
	for (uint64_t i = 0; i < 2000; i++) {
		struct loaded_code code;

		REQUIRE(symbolizer_find_code(symbolizer, PID, 1, i << 16, 0, &code));
		const uint8_t *found = code.info.bytes;

		kept += found != NULL;
		REQUIRE(found ? found[0] == (uint8_t)i && found[4999] == (uint8_t)i : i < 1500);
	}
	CU_ASSERT(kept < 1000);
}
