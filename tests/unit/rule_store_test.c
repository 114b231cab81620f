#include "common/hash.h"
#include "sampler/bpf/rule_store.h"
#include "tests/unit/unit.h"

#define SPACES 16
#define PAGES 64
#define STEPS 60000 /* enough to wrap the ring of rows several times */

/* A version stands for a page's code, and decides its rows. 0 is no code. */
static uint32_t row_width(uint32_t version)
{
	return 32 << version % 6;
}

/* The last bytes of each row are a gap, as between JIT methods. */
static int32_t expected_offset(uint32_t version, uint32_t offset)
{
	uint32_t width = row_width(version);

	if (!version || offset % width >= width - 4)
		return 0;
	return 8 * (1 + (int32_t)(hash_unseeded(version, offset / width) % 500));
}

static struct error *install(struct rule_store *store, uint64_t space, uint64_t page,
			     uint32_t version)
{
	CLEANUP(vector_deinit) unwind_row_vector rows = {};
	uint32_t width = row_width(version);

	for (uint32_t first = 0; first < UNWIND_PAGE_SIZE; first += width) {
		struct unwind_rule rule = { .kind = UNWIND_RULE_SP,
					    .cfa_offset = expected_offset(version, first) };

		TRY_ALLOC(
			vector_push(&rows, (struct unwind_row){ first, first + width - 5, rule }));
	}
	uint64_t run = rule_store_add(store, &rows, &(uint32_t){ CACHE_RULES });

	TRY_ALLOC(run);
	rule_store_link(store, space, page * UNWIND_PAGE_SIZE, run);
	return NULL;
}

/* As the BPF program would. 0 is a miss. */
static int32_t look_up(const struct rule_cache *cache, uint64_t space, uint64_t page,
		       uint32_t offset)
{
	return cache->rules[cache_find_rule(cache, space, page * UNWIND_PAGE_SIZE + offset)]
		.cfa_offset;
}

TEST(the_cache_gives_a_pages_present_rule_or_none)
{
	cleanup_free struct rule_cache *cache = calloc(1, sizeof(*cache));
	CLEANUP(rule_store_deinit) struct rule_store store = { .cache = cache };
	uint32_t versions[SPACES][PAGES] = {};
	unsigned int seed = 1;
	int expected_hits = 0;
	int hits = 0;

	REQUIRE(cache);
	for (uint32_t step = 1; step <= STEPS; step++) {
		uint32_t space = rand_r(&seed) % SPACES;
		uint32_t page = rand_r(&seed) % PAGES;
		uint32_t offset = rand_r(&seed) % UNWIND_PAGE_SIZE;
		uint64_t key = hash_unseeded(0, space);
		int32_t expected = expected_offset(versions[space][page], offset);
		int32_t found = look_up(cache, key, page, offset);

		REQUIRE(!found || found == expected);
		expected_hits += expected != 0;
		hits += found != 0;
		/* Some pages have the same code as others, and so share their rows. */
		versions[space][page] = step % 5 == 0 ? 0 : step % 3 == 0 ? page + 1 : step;
		if (versions[space][page])
			REQUIRE_OK(install(&store, key, page, versions[space][page]));
		else
			rule_store_evict(&store, key, (uint64_t)page * UNWIND_PAGE_SIZE);
		REQUIRE(look_up(cache, key, page, offset) ==
			expected_offset(versions[space][page], offset));
	}
	CU_ASSERT(store.rows_written > 3 * (uint64_t)CACHE_ROWS);
	CU_ASSERT(hits > expected_hits * 9 / 10);
}

TEST(a_half_written_entry_is_a_miss)
{
	cleanup_free struct rule_cache *cache = calloc(1, sizeof(*cache));
	CLEANUP(rule_store_deinit) struct rule_store store = { .cache = cache };

	REQUIRE(cache);
	REQUIRE_OK(install(&store, 1, 7, 1));
	REQUIRE_OK(install(&store, 1, 8, 2));
	REQUIRE(look_up(cache, 1, 7, 0) == expected_offset(1, 0));

	uint64_t run = cache_find_run(cache, cache_key(1, 7));
	struct cache_entry *ways = cache->directory[cache_bucket(cache_key(1, 7))];

	for (int way = 0; way < CACHE_WAYS; way++) {
		if (ways[way].run == run)
			ways[way].run = cache_find_run(cache, cache_key(1, 8));
	}
	CU_ASSERT_EQUAL(look_up(cache, 1, 7, 0), 0);
}
