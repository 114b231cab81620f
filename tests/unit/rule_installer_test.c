/* The installer over JIT code with made-up CFI. The tests read the cache as the BPF program does.
 */
#include "common/hash.h"
#include "pipeline/rule_installer.h"
#include "tests/unit/unit.h"

#define CODE UINT64_C(0x7f0000000000)
#define PAGE UINT64_C(4096)
/* Not the id of any process, so that nothing is read from one. */
#define PID 5000000

struct fixture {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct targets *targets;
	struct unwinder *unwinder;
	struct rule_store store;
	struct sink *installer;
	uint64_t time; /* of the stream */
	int notices;
};

static struct error *count_notice(struct sink *sink, struct event *event)
{
	container_of(sink, struct fixture, sink)->notices += event->kind == EVENT_NOTICE;
	return NULL;
}

static struct error *fixture_init(struct fixture *fixture, uint32_t page_misses)
{
	fixture->sink = SINK(NULL, .consume = count_notice);
	fixture->time = clock_now();
	TRY_ALLOC(fixture->store.cache = calloc(1, sizeof(*fixture->store.cache)));
	TRY(targets_create(0, &fixture->targets));
	TRY(symbolizer_create(&(struct symbolizer_options){}, &fixture->symbolizer));
	TRY(unwinder_create(fixture->symbolizer, &fixture->unwinder));
	unwinder_set_arch(fixture->unwinder, ARCH_X86_64);
	fixture->unwinder->targets = fixture->targets;
	return rule_installer_create(&fixture->store, fixture->unwinder, page_misses,
				     &fixture->sink, &fixture->installer);
}

static void fixture_deinit(struct fixture *fixture)
{
	sink_destroy(fixture->installer);
	unwinder_destroy(fixture->unwinder);
	symbolizer_destroy(fixture->symbolizer);
	targets_destroy(fixture->targets);
	rule_store_deinit(&fixture->store);
	free(fixture->store.cache);
}

#define FIXTURE(name, page_misses)                                                                 \
	CLEANUP(fixture_deinit) struct fixture name = {};                                          \
	REQUIRE_OK(fixture_init(&(name), page_misses))

static void send(struct fixture *fixture, int pid, struct event *event)
{
	event->pid = pid;
	event->time = ++fixture->time;
	REQUIRE_OK(sink_consume(fixture->installer, event));
}

static void end_round(struct fixture *fixture, uint64_t later)
{
	fixture->time = max_u64(fixture->time, clock_now()) + later;
	targets_start_round(fixture->targets);
	send(fixture, 0, &(struct event){ EVENT_ROUND });
}

/* A page of code whose frame is `frame` bytes at first, and 8 more at each of `rules` bytes. */
static void load(struct fixture *fixture, int pid, uint64_t start, uint32_t frame, uint32_t rules)
{
	/* The CFA is rsp + 8, and the return address lies just below it. */
	static const uint8_t cie[] = { 14, 0, 0,    0,  0,    0, 0, 0,    1,
				       0,  1, 0x78, 16, 0x0c, 7, 8, 0x90, 1 };
	struct mapping_info mapping = { .start = start, .size = PAGE, .path = "//anon" };
	CLEANUP(buffer_deinit) struct buffer cfi = {};

	buffer_append(&cfi, cie, sizeof(cie));
	buffer_u32(&cfi, 0);
	buffer_u32(&cfi, cfi.size);
	buffer_u64(&cfi, start);
	buffer_u64(&cfi, PAGE);
	for (uint32_t i = 0; i < rules; i++) {
		buffer_u8(&cfi, 0x0e); /* DW_CFA_def_cfa_offset */
		buffer_uleb128(&cfi, frame + 8 * i);
		buffer_u8(&cfi, 0x41); /* DW_CFA_advance_loc 1 */
	}
	memcpy(cfi.data + sizeof(cie), &(uint32_t){ cfi.size - sizeof(cie) - 4 }, 4);

	struct event event = {
		.kind = EVENT_CODE_LOAD,
		.code = { .start = start,
			  .size = PAGE,
			  .name = "f",
			  .unwind_data = cfi.data,
			  .unwind_size = cfi.size },
	};

	REQUIRE_OK(symbolizer_map(fixture->symbolizer, pid, ++fixture->time, &mapping));
	REQUIRE_OK(symbolizer_load_code(fixture->symbolizer, pid, fixture->time, &event.code));
	send(fixture, pid, &event);
}

/* The size of the frame by the cache's rule, or 0 for a miss. */
static int32_t cached_frame(const struct fixture *fixture, int pid, uint64_t address)
{
	return fixture->store.cache
		->rules[cache_find_rule(fixture->store.cache, hash_unseeded(0, pid), address)]
		.cfa_offset;
}

static void miss(struct fixture *fixture, int pid, uint64_t address, int times)
{
	while (times--) {
		struct sample sample = { .addresses = &address,
					 .depth = 1,
					 .address_space = hash_unseeded(0, pid) };

		send(fixture, pid, &(struct event){ EVENT_SAMPLE, .sample = sample });
	}
}

static struct error *add_warning(void *count, int pid, const char *text)
{
	++*(int *)count;
	return pid == PID && strstr(text, "its share") ? NULL : error_create("%s", text);
}

static int take_warnings(struct fixture *fixture)
{
	int count = 0;
	OWNED(error) error = targets_flush_notices(fixture->targets, true, add_warning, &count);

	return error ? -1 : count;
}

TEST(a_page_is_installed_after_the_set_number_of_misses)
{
	FIXTURE(fixture, 3);

	load(&fixture, PID, CODE, 16, 2);
	miss(&fixture, PID, CODE, 3); /* a process's first does not count */
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 0);
	miss(&fixture, PID, CODE, 1);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 16);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE + 1), 24);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID + 1, CODE), 0);
}

TEST(a_stack_that_used_a_replaced_rule_is_cut_there)
{
	FIXTURE(fixture, 1);
	uint64_t addresses[] = { CODE + PAGE, CODE, CODE + PAGE };
	struct event event = { EVENT_SAMPLE, .sample = { .flags = SAMPLE_UNWOUND_IN_KERNEL,
							 .addresses = addresses,
							 .depth = 3,
							 .cached_depth = 3,
							 .address_space = hash_unseeded(0, PID) } };

	for (uint64_t page = CODE; page <= CODE + PAGE; page += PAGE) {
		load(&fixture, PID, page, 16, 1);
		miss(&fixture, PID, page, 2);
	}
	load(&fixture, PID, CODE + PAGE, 16, 1); /* the same rule again */
	load(&fixture, PID, CODE, 32, 1);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 0);
	send(&fixture, PID, &event);
	CU_ASSERT(event.sample.depth == 2 && event.sample.truncation == TRUNCATION_STALE);
}

TEST(announced_code_keeps_its_rules_when_its_memory_grows_but_not_when_it_is_replaced)
{
	FIXTURE(fixture, 1);
	struct event event = { EVENT_MAPPING, .mapping = { CODE, 2 * PAGE, .path = "//anon" } };

	load(&fixture, PID, CODE, 16, 1);
	miss(&fixture, PID, CODE, 2);
	REQUIRE_OK(symbolizer_map(fixture.symbolizer, PID, ++fixture.time, &event.mapping));
	send(&fixture, PID, &event);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 16);

	event.mapping.path = "/no/such/file";
	REQUIRE_OK(symbolizer_map(fixture.symbolizer, PID, ++fixture.time, &event.mapping));
	send(&fixture, PID, &event);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 0);
}

TEST(a_page_that_keeps_changing_waits_twice_as_long_each_time)
{
	FIXTURE(fixture, 1);

	load(&fixture, PID, CODE, 16, 1);
	miss(&fixture, PID, CODE, 2);
	end_round(&fixture, SECOND);
	for (uint64_t wait = SECOND / 2; wait <= 8 * SECOND; wait *= 2) {
		load(&fixture, PID, CODE, 16, 1);
		fixture.time += wait * 9 / 10;
		miss(&fixture, PID, CODE, 1);
		CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 0);
		end_round(&fixture, wait * 2 / 10);
		miss(&fixture, PID, CODE, 1);
		CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 16);
	}
}

TEST(a_range_at_the_top_of_memory_does_not_wrap_around)
{
	FIXTURE(fixture, 1);
	static const uint64_t starts[] = { 0xfffffffffffff100, 0xffffffffffffe100, UINT64_MAX };
	static const uint64_t sizes[] = { 0x10, 0xf00, CODE + 3 * PAGE, UINT64_MAX };

	load(&fixture, PID, CODE, 16, 1);
	miss(&fixture, PID, CODE, 2);
	for (size_t i = 0; i < ARRAY_SIZE(starts) * ARRAY_SIZE(sizes); i++) {
		uint64_t start = starts[i / ARRAY_SIZE(sizes)];
		uint64_t size = sizes[i % ARRAY_SIZE(sizes)];

		send(&fixture, PID,
		     &(struct event){ EVENT_CODE_LOAD, .code = { .start = start, .size = size } });
		send(&fixture, PID,
		     &(struct event){ EVENT_CODE_UNLOAD, .unload = { start, size } });
		send(&fixture, PID,
		     &(struct event){ EVENT_MAPPING, .mapping = { .start = start, .size = size } });
		miss(&fixture, PID, start, 1);
	}
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 16);
	send(&fixture, PID, &(struct event){ EVENT_CODE_UNLOAD, .unload = { PAGE, UINT64_MAX } });
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 0);
}

TEST(guesses_about_a_file_that_cannot_be_read_yet_are_not_installed)
{
	FIXTURE(fixture, 1);
	struct mapping_info mapping = { .start = CODE,
					.size = PAGE,
					.path = "/no/such/library.so" };

	REQUIRE_OK(symbolizer_map(fixture.symbolizer, PID, fixture.time, &mapping));
	miss(&fixture, PID, CODE, 3);
	CU_ASSERT(unwinder_rule(fixture.unwinder, PID, fixture.time, CODE).flags & UNWIND_GUESSED);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 0);
}

TEST(one_process_cannot_fill_the_table_of_rules)
{
	FIXTURE(fixture, 1);

	for (uint32_t i = 0; i < 100; i++) {
		load(&fixture, PID, CODE + i * PAGE, 16 + 8000 * i, 1000);
		miss(&fixture, PID, CODE + i * PAGE, 2);
		end_round(&fixture, 0);
	}
	load(&fixture, PID + 1, CODE, 1 << 20, 1000);
	miss(&fixture, PID + 1, CODE, 2);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID + 1, CODE), 1 << 20);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 16);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE + 99 * PAGE), 0);
	CU_ASSERT(take_warnings(&fixture) == 1 && fixture.notices == 0);
}

TEST(a_table_that_many_processes_fill_is_emptied_and_says_so_once)
{
	FIXTURE(fixture, 1);

	for (int i = 0; i < 30; i++) {
		load(&fixture, PID + i, CODE, 16 + 8000 * i, 1000);
		for (int round = 0; round < 3; round++) {
			end_round(&fixture, SECOND);
			miss(&fixture, PID + i, CODE, 2);
		}
		REQUIRE(cached_frame(&fixture, PID + i, CODE + 1) == 24 + 8000 * i);
		for (int earlier = 0; earlier < i; earlier++) {
			int32_t frame = cached_frame(&fixture, PID + earlier, CODE);

			REQUIRE(!frame || frame == 16 + 8000 * earlier);
		}
	}
	CU_ASSERT(take_warnings(&fixture) == 0 && fixture.notices == 1);
}

TEST(a_process_that_is_out_of_time_waits_for_the_next_round)
{
	FIXTURE(fixture, 1);
	struct target *target = targets_acquire(fixture.targets, PID, fixture.time);

	REQUIRE(target && share_has_time(&target->share));
	target->share.time_left = 0;
	target_release(target);
	for (int pid = PID; pid <= PID + 1; pid++) {
		load(&fixture, pid, CODE, 16, 1);
		miss(&fixture, pid, CODE, 5);
	}
	CU_ASSERT(cached_frame(&fixture, PID, CODE) == 0 &&
		  cached_frame(&fixture, PID + 1, CODE) == 16);
	CU_ASSERT_EQUAL(take_warnings(&fixture), 1);
	end_round(&fixture, 0);
	miss(&fixture, PID, CODE, 1);
	CU_ASSERT_EQUAL(cached_frame(&fixture, PID, CODE), 16);
}
