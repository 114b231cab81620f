#include <errno.h>

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/hash.h"
#include "common/hash_map.h"
#include "common/intern.h"
#include "common/text.h"
#include "tests/unit/unit.h"

TEST(errors_gain_context_and_keep_their_code)
{
	OWNED(error) error = error_wrap(error_from_errno(ENOENT, "open %s", "x"), "step %d", 2);

	CU_ASSERT_STRING_EQUAL(error->message, "step 2: open x: No such file or directory");
	CU_ASSERT_EQUAL(error->code, ENOENT);
}

static bool is_odd(struct hash_entry *entry, void *context)
{
	(void)context;
	return entry->key % 2;
}

TEST(hash_map_agrees_with_an_array)
{
	CLEANUP(hash_map_deinit) struct hash_map map = {};
	uint64_t model[500] = {};
	unsigned int seed = 1;

	for (uint64_t step = 1; step < 50000; step++) {
		uint64_t key = rand_r(&seed) % ARRAY_SIZE(model);

		model[key] = rand_r(&seed) % 2 ? step : 0;
		if (model[key])
			hash_map_insert(&map, key)->number = step;
		else
			hash_map_remove(&map, key);
	}
	hash_map_remove_if(&map, is_odd, NULL);
	for (uint64_t key = 0; key < ARRAY_SIZE(model); key++) {
		struct hash_entry *entry = hash_map_find(&map, key);

		CU_ASSERT_EQUAL(entry ? entry->number : 0, key % 2 ? 0 : model[key]);
	}
}

TEST(hash_map_lists_entries_as_they_came_whatever_the_seed)
{
	CLEANUP(hash_map_deinit) struct hash_map map = {};
	uint64_t next = 0;

	for (uint64_t key = 0; key < 1000; key++)
		hash_map_insert(&map, key << 40);
	hash_map_for_each(entry, &map)
		REQUIRE(entry->key == next++ << 40);
	CU_ASSERT_EQUAL(next, 1000);
}

TEST(hash_map_compares_byte_keys_in_full)
{
	CLEANUP(hash_map_deinit) struct hash_map map = {};
	static const char zeros[300];

	for (size_t size = 0; size < sizeof(zeros); size++)
		hash_map_insert_bytes(&map, zeros, size)->number = size;
	for (size_t size = 0; size < sizeof(zeros); size += 2)
		hash_map_remove_entry(&map, hash_map_find_bytes(&map, zeros, size));
	for (size_t size = 0; size < sizeof(zeros); size++) {
		struct hash_entry *entry = hash_map_find_bytes(&map, zeros, size);

		REQUIRE(size % 2 ? entry && entry->number == size : !entry);
	}
	CU_ASSERT_PTR_NULL(hash_map_find_bytes(&map, "x", 1));
}

TEST(no_chosen_word_makes_a_hash_forget_the_others)
{
	uint64_t first[] = { 1, hash_unseeded(hash_unseeded(0, 16), 1) ^ 0x2d358dccaa6c78a5 };
	uint64_t second[] = { 2, hash_unseeded(hash_unseeded(0, 16), 2) ^ 0x2d358dccaa6c78a5 };

	CU_ASSERT(hash_seeds[0] && hash_seeds[1]);
	CU_ASSERT_NOT_EQUAL(hash_bytes(first, 16), hash_bytes(second, 16));
	CU_ASSERT_NOT_EQUAL(hash_combine(1, 2), hash_combine(2, 1));
}

TEST(leb128_takes_all_64_bits_and_no_more)
{
#define NINE_FULL "\xff\xff\xff\xff\xff\xff\xff\xff\xff"
	struct cursor largest = cursor_over(NINE_FULL "\x01", 10);
	struct cursor minus_one = cursor_over(NINE_FULL "\x7f", 10);
	struct cursor too_large = cursor_over(NINE_FULL "\x02", 10);
	struct cursor too_large_signed = largest;

	CU_ASSERT_EQUAL(cursor_uleb128(&largest), UINT64_MAX);
	CU_ASSERT_EQUAL(cursor_sleb128(&minus_one), -1);
	CU_ASSERT(cursor_uleb128(&too_large) == 0 && too_large.failed);
	CU_ASSERT(cursor_sleb128(&too_large_signed) == 0 && too_large_signed.failed);
}

TEST(interned_values_keep_their_id_and_address)
{
	CLEANUP(intern_table_deinit) struct intern_table table = {};
	const char *first = intern_copy(&table, "");

	for (uint32_t i = 1; i < 20000; i++)
		CU_ASSERT_EQUAL(intern(&table, &i, sizeof(i)), i);
	CU_ASSERT_PTR_EQUAL(intern_copy(&table, ""), first);
	CU_ASSERT_EQUAL(intern_find(&table, &(uint32_t){ 77 }, 4), 77);
	CU_ASSERT_EQUAL(intern_find(&table, "absent", 6), INTERN_FAILED);
}

TEST(cursor_failure_is_sticky_and_keeps_the_offset)
{
	struct cursor cursor = cursor_over("\xe5\x8e\x26\x7f\x01\x02", 6);

	CU_ASSERT_EQUAL(cursor_uleb128(&cursor), 624485);
	CU_ASSERT_EQUAL(cursor_sleb128(&cursor), -1);
	CU_ASSERT_STRING_EQUAL(cursor_string(&cursor), "");
	CU_ASSERT_EQUAL(cursor_u8(&cursor), 0);
	CU_ASSERT(cursor.failed);
	CU_ASSERT_EQUAL(cursor.position, 4);
}

TEST(printable_text_escapes_controls_and_invalid_bytes_only)
{
	CLEANUP(buffer_deinit) struct buffer out = {};

	text_append_printable(&out, "caf\xc3\xa9 \033[0m \xff \xc2\x9b \xed\xa0\x80");
	CU_ASSERT_STRING_EQUAL(out.data, "caf\xc3\xa9 \\x1b[0m \\xff \\xc2\\x9b \\xed\\xa0\\x80");
}
