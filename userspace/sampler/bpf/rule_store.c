#include "sampler/bpf/rule_store.h"

#include "common/hash.h"

#define STAMPS (1 << 24)
#define RUNS_REMEMBERED 8192

static void publish(__u64 *word, uint64_t value)
{
	__atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static uint64_t page_key(uint64_t address_space, uint64_t address)
{
	return cache_key(address_space, address / UNWIND_PAGE_SIZE);
}

void rule_store_deinit(struct rule_store *store)
{
	intern_table_deinit(&store->rules);
	hash_map_deinit(&store->runs);
}

/* 0, which is a miss, once the table is full. */
static uint32_t rule_index(struct rule_store *store, const struct unwind_rule *rule)
{
	size_t known = store->rules.values.count;
	uint32_t id = known + 1 < CACHE_RULES ? intern(&store->rules, rule, sizeof(*rule))
					      : intern_find(&store->rules, rule, sizeof(*rule));

	if (id == known)
		store->cache->rules[id + 1] = *rule;
	return id == INTERN_FAILED ? 0 : id + 1;
}

static uint64_t write_run(struct rule_store *store, const unwind_row_vector *rows)
{
	uint64_t first = store->rows_written % CACHE_ROWS;

	/* A stamp of 0 would match rows that were never written. */
	store->stamp = store->stamp % (STAMPS - 1) + 1;
	vector_for_each(row, rows)
		publish(&store->cache->rows[store->rows_written++ % CACHE_ROWS],
			ROW_MAKE(store->stamp, rule_index(store, &row->rule), row->last,
				 row->first));
	return RUN_MAKE(store->stamp, rows->count, first);
}

/* Rows are overwritten in order, so a run is whole while its first row is. */
bool rule_store_is_whole(const struct rule_store *store, uint64_t run)
{
	return run && STAMP_OF(store->cache->rows[RUN_FIRST(run) % CACHE_ROWS]) == STAMP_OF(run);
}

static struct cache_entry *choose_way(struct rule_store *store, uint64_t key)
{
	struct cache_entry *ways = store->cache->directory[cache_bucket(key)];
	struct cache_entry *vacant = NULL;

	for (struct cache_entry *way = ways; way < ways + CACHE_WAYS; way++) {
		if ((way->proof ^ way->run) == key)
			return way;
		if (!rule_store_is_whole(store, way->run))
			vacant = way;
	}
	return vacant ?: &ways[store->victim++ % CACHE_WAYS];
}

void rule_store_link(struct rule_store *store, uint64_t address_space, uint64_t address,
		     uint64_t run)
{
	uint64_t key = page_key(address_space, address);
	struct cache_entry *way = choose_way(store, key);

	publish(&way->run, run);
	publish(&way->proof, run ^ key);
}

struct error *rule_store_install(struct rule_store *store, uint64_t address_space, uint64_t address,
				 const unwind_row_vector *rows)
{
	if (store->runs.count >= RUNS_REMEMBERED)
		hash_map_deinit(&store->runs);

	struct hash_entry *shared = hash_map_insert(
		&store->runs, hash_bytes(rows->items, rows->count * sizeof(*rows->items)));

	TRY_ALLOC(shared);
	if (!rule_store_is_whole(store, shared->number))
		shared->number = write_run(store, rows);

	rule_store_link(store, address_space, address, shared->number);
	return NULL;
}

uint64_t rule_store_find(const struct rule_store *store, uint64_t address_space, uint64_t address)
{
	return cache_find_run(store->cache, page_key(address_space, address));
}

void rule_store_evict(struct rule_store *store, uint64_t address_space, uint64_t address)
{
	uint64_t key = page_key(address_space, address);
	struct cache_entry *way = choose_way(store, key);

	if ((way->proof ^ way->run) == key) {
		publish(&way->run, 0);
		publish(&way->proof, 0);
	}
	/* Even with the page gone from the directory, a CPU's memo may still hold its rules. */
	__atomic_add_fetch(&store->cache->generation, 1, __ATOMIC_SEQ_CST);
}

bool rule_store_covers(const struct rule_store *store, uint64_t run, uint32_t first, uint32_t last)
{
	if (!rule_store_is_whole(store, run))
		return true; /* no telling what the memos hold */
	for (uint64_t i = 0; i < RUN_COUNT(run); i++) {
		uint64_t row = store->cache->rows[(RUN_FIRST(run) + i) % CACHE_ROWS];

		if (ROW_FIRST(row) <= last && ROW_LAST(row) >= first)
			return true;
	}
	return false;
}
