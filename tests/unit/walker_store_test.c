#include "sampler/bpf/walker_store.h"
#include "tests/unit/unit.h"

#define KEY 1234

static bool has_key(const struct walker_store *store)
{
	return store->table->keys[KEY % WALKER_BUCKETS][0] == KEY;
}

TEST(shards_share_a_walker_only_if_it_is_the_same_and_the_last_removes_it)
{
	const struct walker_operation operations[WALKER_OPERATIONS] = { { .code = WALK_ADD } };
	const struct walker_operation others[WALKER_OPERATIONS] = { { .code = WALK_XOR } };
	const uint64_t parameters[WALKER_PARAMETERS] = {};
	cleanup_free struct walker_table *table = calloc(1, sizeof(*table));
	struct walker_store store = { table };

	REQUIRE(table);
	uint32_t serial = walker_store_add(&store, KEY, operations, parameters, 0);

	CU_ASSERT(serial != 0);
	CU_ASSERT_EQUAL(walker_store_add(&store, KEY, operations, parameters, 0), serial);
	CU_ASSERT_EQUAL(walker_store_add(&store, KEY, others, parameters, 0), 0);
	CU_ASSERT_EQUAL(walker_store_add(&store, KEY, operations, parameters, 4096), 0);
	walker_store_remove(&store, KEY);
	CU_ASSERT_TRUE(has_key(&store));
	walker_store_remove(&store, KEY);
	CU_ASSERT_FALSE(has_key(&store));
	CU_ASSERT(walker_store_add(&store, KEY, others, parameters, 0) > serial);
}
