/* The readers of perf maps and jitdumps. */
#include <sys/mman.h>

#include "common/file.h"
#include "formats/jit/jitdump.h"
#include "formats/jit/perf_map.h"
#include "tests/unit/jitdump_builder.h"
#include "tests/unit/unit.h"

static void map_close(struct perf_map *map)
{
	close(map->tail.fd);
	perf_map_reset(map, -1);
}

static void dump_close(struct jitdump *dump)
{
	close(dump->tail.fd);
	jitdump_reset(dump, -1);
}

#define MAP(name) CLEANUP(map_close) struct perf_map name = { .tail.fd = memfd_create("map", 0) }
#define DUMP(name)                                                                                 \
	CLEANUP(dump_close) struct jitdump name = { .wants_lines = true };                         \
	jitdump_reset(&(name), memfd_create("dump", 0))

static void append(struct file_tail *tail, const void *data, size_t size)
{
	CU_ASSERT_EQUAL(file_write_all(tail->fd, data, size), 0);
	file_tail_refresh(tail);
}

/* Appends `text`, and checks the entries that can then be read, written as "START+SIZE:NAME;". */
static void expect_entries(struct perf_map *map, const char *text, bool is_complete,
			   const char *expected)
{
	CLEANUP(buffer_deinit) struct buffer found = {};
	struct code_info code;

	append(&map->tail, text, strlen(text));
	buffer_printf(&found, "%s", "");
	while (perf_map_next(map, UINT64_MAX, is_complete, &code))
		buffer_printf(&found, "%lx+%lx:%s;", code.start, code.size, code.name);
	CU_ASSERT_STRING_EQUAL((char *)found.data, expected);
}

TEST(spellings_of_a_map_give_one_result)
{
	static const char *const texts[] = {
		"ab0 1f one two\ncd0 8 three\n",
		"0xAB0 0X1F one two\r\n00000000000000000cd0 08 three\r\n",
		"\xef\xbb\xbf\n  ab0\t1f \t one two  \n\n# a note\ncd0 8 three",
		"ab0 1f one two\rcd0 8 three\r",
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		MAP(map);

		expect_entries(&map, texts[i], true, "ab0+1f:one two;cd0+8:three;");
		CU_ASSERT_EQUAL(map.bad_lines, 0);
	}
}

TEST(bad_lines_are_counted_and_skipped)
{
	MAP(map);

	expect_entries(&map,
		       "10 1 good\n1g 1 digit\n10000000000000000 1 wide\nfffffffffffffffe 9 wraps\n"
		       "20 4\n0x 4 empty\n30 0 sizeless\n40 1 last\n",
		       false, "10+1:good;40+1:last;");
	CU_ASSERT_EQUAL(map.bad_lines, 5);
	CU_ASSERT_EQUAL(map.first_bad_line, 2);
}

TEST(half_a_line_waits)
{
	MAP(map);

	expect_entries(&map, "10 1 whole\n20 1 ha", false, "10+1:whole;");
	expect_entries(&map, "lf\r", false, "");
	expect_entries(&map, "\n", false, "20+1:half;");
}

TEST(an_overlong_line_costs_only_itself)
{
	MAP(map);
	char filler[1000];

	memset(filler, 'a', sizeof(filler));
	expect_entries(&map, "10 1 ", false, "");
	for (size_t size = 0; size < 3 * PERF_MAP_MAX_LINE; size += sizeof(filler))
		append(&map.tail, filler, sizeof(filler));
	expect_entries(&map, " 1 tail\n20 1 next\n", false, "20+1:next;");
	CU_ASSERT_EQUAL(map.bad_lines, 1);
}

TEST(a_map_that_is_rewritten_longer_is_not_read_from_its_middle)
{
	MAP(map);

	expect_entries(&map, "10 1 old\n", false, "10+1:old;");
	lseek(map.tail.fd, 0, SEEK_SET);
	expect_entries(&map, "77770000ff20 1 new\n", false, "");
	CU_ASSERT(map.tail.is_rewritten);
}

TEST(a_dump_can_arrive_a_byte_at_a_time)
{
	DUMP(dump);
	CLEANUP(buffer_deinit) struct buffer file = {};
	struct jitdump_load load;
	int count = 0;

	dump_header(&file, 2);
	dump_load(&file, 100, 0x1000, "first", 1);
	dump_record(&file, 99, 150, 3);
	buffer_append(&file, "odd", 3);
	dump_load(&file, 200, 0x2000, "second", 2);
	for (size_t i = 0; i < file.size; i++) {
		append(&dump.tail, file.data + i, 1);
		if (jitdump_next(&dump, UINT64_MAX, &load)) {
			CU_ASSERT_STRING_EQUAL(load.code.name, count++ ? "second" : "first");
			CU_ASSERT_EQUAL(load.time, UINT64_C(100) * count);
			CU_ASSERT_EQUAL(memcmp(load.code.bytes, DUMP_CODE, load.code.size), 0);
		}
		CU_ASSERT_EQUAL(jitdump_is_cut_off(&dump), dump.tail.position != i + 1);
	}
	CU_ASSERT_EQUAL(count, 2);
	CU_ASSERT_PTR_NULL(dump.damage);
}

static void dump_lines(struct buffer *file, uint64_t start, uint64_t bias)
{
	dump_record(file, 2, 1, 16 + 16 + sizeof("a.cs") + 16 + 2);
	buffer_u64(file, start);
	buffer_u64(file, 2);
	for (int i = 0; i < 2; i++) {
		buffer_u64(file, start + bias + 3 * i);
		buffer_u64(file, 10 + i);
		buffer_string(file, i ? "\xff" : "a.cs");
	}
}

TEST(lines_and_unwind_data_go_to_the_next_load_only)
{
	for (uint64_t bias = 0; bias <= 0x40; bias += 0x40) {
		DUMP(dump);
		CLEANUP(buffer_deinit) struct buffer file = {};
		struct jitdump_load load;

		dump_header(&file, 1);
		dump_lines(&file, 0x1000, bias);
		dump_record(&file, 4, 1, 24 + 8);
		buffer_append(&file, (uint64_t[]){ 8, 3, 0 }, 24);
		buffer_append(&file, "framehdr", 8);
		dump_load(&file, 1, 0x1000, "first", 1);
		dump_load(&file, 2, 0x1000, "second", 2);
		append(&dump.tail, file.data, file.size);

		REQUIRE(jitdump_next(&dump, UINT64_MAX, &load) && load.code.line_count == 2);
		CU_ASSERT(load.code.lines[1].offset == 3 && load.code.lines[1].line == 11);
		CU_ASSERT_STRING_EQUAL(load.code.lines[1].file, "a.cs");
		REQUIRE(load.code.unwind_size == 8 && load.code.unwind_header_size == 3);
		CU_ASSERT_NSTRING_EQUAL(load.code.unwind_data, "framehdr", 8);
		REQUIRE(jitdump_next(&dump, UINT64_MAX, &load));
		CU_ASSERT(!load.code.line_count && !load.code.unwind_data);
	}
}

TEST(moved_code_keeps_its_name)
{
	DUMP(dump);
	CLEANUP(buffer_deinit) struct buffer file = {};
	struct jitdump_load load;

	dump_header(&file, 1);
	dump_load(&file, 1, 0x1000, "mover", 7);
	dump_load(&file, 2, 0x2000, "other", 8);
	dump_record(&file, 1, 3, 48);
	buffer_append(&file, (uint64_t[]){ 0, 0x3000, 0x1000, 0x3000, sizeof(DUMP_CODE), 7 }, 48);
	append(&dump.tail, file.data, file.size);
	for (int i = 0; i < 3; i++)
		REQUIRE(jitdump_next(&dump, UINT64_MAX, &load));
	CU_ASSERT_STRING_EQUAL(load.code.name, "mover");
	CU_ASSERT(load.moved_from == 0x1000 && load.code.start == 0x3000 && load.time == 3);
}

TEST(damage_anywhere_spares_what_came_before)
{
	CLEANUP(buffer_deinit) struct buffer file = {};

	dump_header(&file, 1);
	dump_load(&file, 1, 0x1000, "first", 1);

	size_t sound_size = file.size;

	dump_lines(&file, 0x2000, 0);
	dump_load(&file, 2, 0x2000, "second", 2);
	for (size_t i = 0; i < file.size; i++) {
		DUMP(dump);
		struct jitdump_load load;
		int count = 0;

		file.data[i] ^= 0xff;
		append(&dump.tail, file.data, file.size);
		file.data[i] ^= 0xff;
		while (jitdump_next(&dump, UINT64_MAX, &load))
			count++;
		CU_ASSERT(count <= 2 && (i < sound_size || count >= 1));
	}
}

TEST(a_huge_record_is_skipped_without_being_read)
{
	DUMP(dump);
	CLEANUP(buffer_deinit) struct buffer file = {};
	struct jitdump_load load;
	size_t size = 60 << 20;

	dump_header(&file, 1);
	dump_record(&file, 4, 1, size);
	buffer_append(&file, (uint64_t[]){ size - 24, 8, 0 }, 24);
	append(&dump.tail, file.data, file.size);
	lseek(dump.tail.fd, size - 24, SEEK_END);
	file.size = 0;
	dump_load(&file, 2, 0x1000, "after", 1);
	append(&dump.tail, file.data, file.size);

	REQUIRE(jitdump_next(&dump, UINT64_MAX, &load));
	CU_ASSERT_STRING_EQUAL(load.code.name, "after");
	CU_ASSERT(!load.code.unwind_data && dump.oversized_count == 1);
	CU_ASSERT(jitdump_memory(&dump) < JITDUMP_MAX_READ);
}
