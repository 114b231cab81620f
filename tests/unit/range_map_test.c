#include "common/range_map.h"

#include <string.h>

#include "common/hash.h"
#include "tests/unit/unit.h"

#define SPACE 4096
#define MAPS 3

struct counting_owner {
	struct range_owner owner;
	size_t alive;
};

static void release(struct range_owner *owner, struct range_value *value)
{
	container_of(owner, struct counting_owner, owner)->alive--;
	free(value);
}

static bool agrees(const struct range_map *map, struct range_value *const model[SPACE])
{
	size_t count = 0;

	for (uint64_t address = 0; address < SPACE; address++) {
		const struct range *range = range_map_find(map, address);

		if ((range ? range->value : NULL) != model[address])
			return false;
	}
	range_map_for_each(range, map, 0, UINT64_MAX)
		count++;
	return count == range_map_count(map);
}

TEST(copies_and_changes_agree_with_an_array)
{
	struct counting_owner values = { .owner = { release } };
	cleanup_free struct range_value *(*models)[SPACE] = calloc(MAPS, sizeof(*models));
	struct range_map maps[MAPS];

	REQUIRE(models);
	for (size_t i = 0; i < MAPS; i++)
		maps[i] = (struct range_map){ .owner = &values.owner };
	for (uint64_t step = 0; step < 40000; step++) {
		uint64_t random = hash_unseeded(hash_unseeded(1, step), 2);
		size_t which = random % MAPS;
		uint64_t start = (random >> 8) % SPACE;
		uint64_t size = 1 + (random >> 24) % (step % 997 ? 4 : 1500);
		uint64_t end = min_u64(SPACE, start + size);
		struct range_value *value = (random >> 48) % 4 ? calloc(1, sizeof(*value)) : NULL;

		values.alive += value != NULL;
		REQUIRE(value ? range_map_assign(&maps[which], start, end, value)
			      : range_map_erase(&maps[which], start, end));
		for (uint64_t address = start; address < end; address++)
			models[which][address] = value;
		if (step % 499)
			continue;
		for (size_t i = 0; i < MAPS; i++)
			REQUIRE(agrees(&maps[i], models[i]));
		range_map_clear(&maps[(which + 1) % MAPS]);
		maps[(which + 1) % MAPS] = range_map_copy(&maps[which]);
		memcpy(models[(which + 1) % MAPS], models[which], sizeof(*models));
	}
	for (size_t i = 0; i < MAPS; i++)
		range_map_clear(&maps[i]);
	CU_ASSERT_EQUAL(values.alive, 0);
}

TEST(the_top_of_the_address_space_is_usable)
{
	CLEANUP(range_map_clear) struct range_map map = {};

	REQUIRE(range_map_assign(&map, UINT64_MAX - 8, UINT64_MAX, NULL));
	CU_ASSERT_PTR_NOT_NULL(range_map_find(&map, UINT64_MAX - 1));
	CU_ASSERT_PTR_NULL(range_map_find(&map, UINT64_MAX));
	CU_ASSERT_PTR_NULL(range_map_first(&map, 0, UINT64_MAX - 8));
}
