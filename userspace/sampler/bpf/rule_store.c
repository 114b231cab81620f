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

static bool is_full(const struct rule_store *store)
{
	return store->rules.values.count >= CACHE_RULES - 1;
}

bool rule_store_is_full(struct rule_store *store)
{
	LOCK(&store->lock);
	return is_full(store);
}

void rule_store_forget_rules(struct rule_store *store)
{
	LOCK(&store->lock);
	intern_table_deinit(&store->rules);
	hash_map_deinit(&store->runs);
}

void rule_store_deinit(struct rule_store *store)
{
	rule_store_forget_rules(store);
	vector_deinit(&store->words);
}

/* Sets `words` to the rows without their stamp. False if some rule does not fit. */
static bool encode_rows(struct rule_store *store, const unwind_row_vector *rows, uint32_t *room)
{
	store->words.count = 0;
	vector_for_each(row, rows) {
		size_t known = store->rules.values.count;
		uint32_t id = (*room && !is_full(store)
				       ? intern(&store->rules, &row->rule, sizeof(row->rule))
				       : intern_find(&store->rules, &row->rule, sizeof(row->rule)));

		assert(row->first <= row->last && row->last < UNWIND_PAGE_SIZE);
		if (id == known) {
			store->cache->rules[id + 1] = row->rule;
			--*room;
		}
		if (id == INTERN_FAILED ||
		    !vector_push(&store->words, ROW_MAKE(0, id + 1, row->last, row->first)))
			return false;
	}
	return true;
}

static bool holds_words(const struct rule_store *store, uint64_t run)
{
	for (size_t i = 0; i < store->words.count; i++) {
		if (store->cache->rows[(RUN_FIRST(run) + i) % CACHE_ROWS] !=
		    (ROW_MAKE(STAMP_OF(run), 0, 0, 0) | store->words.items[i]))
			return false;
	}
	return RUN_COUNT(run) == store->words.count;
}

static uint64_t write_run(struct rule_store *store)
{
	uint64_t first = store->rows_written % CACHE_ROWS;

	/* A stamp of 0 would match rows that were never written. */
	store->stamp = store->stamp % (STAMPS - 1) + 1;
	vector_for_each(word, &store->words)
		publish(&store->cache->rows[store->rows_written++ % CACHE_ROWS],
			ROW_MAKE(store->stamp, 0, 0, 0) | *word);
	return RUN_MAKE(store->stamp, store->words.count, first);
}

uint64_t rule_store_add(struct rule_store *store, const unwind_row_vector *rows, uint32_t *room)
{
	LOCK(&store->lock);
	if (!rows->count || !encode_rows(store, rows, room))
		return 0;
	if (store->runs.count >= RUNS_REMEMBERED)
		hash_map_deinit(&store->runs);

	struct hash_entry *known = hash_map_insert(
		&store->runs, hash_bytes(store->words.items, rows->count * sizeof(uint64_t)));

	if (known && !holds_words(store, known->number))
		known->number = write_run(store);
	return known ? known->number : 0;
}

/* Rows are overwritten in order, so a run is whole while its first row is. */
bool rule_store_is_whole(const struct rule_store *store, uint64_t run)
{
	return run && STAMP_OF(READ_WORD(store->cache->rows[RUN_FIRST(run) % CACHE_ROWS])) ==
			      STAMP_OF(run);
}

static struct cache_entry *choose_way(struct rule_store *store, uint64_t key)
{
	struct cache_entry *ways = store->cache->directory[cache_bucket(key)];
	struct cache_entry *vacant = NULL;

	for (struct cache_entry *way = ways; way < ways + CACHE_WAYS; way++) {
		if ((way->check ^ way->run) == key)
			return way;
		if (!rule_store_is_whole(store, way->run))
			vacant = way;
	}
	return vacant ?: &ways[store->victim++ % CACHE_WAYS];
}

void rule_store_link(struct rule_store *store, uint64_t address_space, uint64_t address,
		     uint64_t run)
{
	LOCK(&store->lock);
	uint64_t key = page_key(address_space, address);
	struct cache_entry *way = choose_way(store, key);

	publish(&way->run, run);
	publish(&way->check, run ^ key);
}

void rule_store_evict(struct rule_store *store, uint64_t address_space, uint64_t address)
{
	LOCK(&store->lock);
	uint64_t key = page_key(address_space, address);
	struct cache_entry *way = choose_way(store, key);

	if ((way->check ^ way->run) == key) {
		publish(&way->run, 0);
		publish(&way->check, 0);
	}
	/* Even with the page gone from the directory, a CPU's memo may still hold its rules. */
	__atomic_add_fetch(&store->cache->evictions[cache_eviction_group(address_space)], 1,
			   __ATOMIC_SEQ_CST);
}

bool rule_store_covers(struct rule_store *store, uint64_t run, uint32_t first, uint32_t last)
{
	LOCK(&store->lock);
	if (!rule_store_is_whole(store, run))
		return true; /* its rows are gone, but the CPUs' memos may still hold its rules */
	for (uint64_t i = 0; i < RUN_COUNT(run); i++) {
		uint64_t row = store->cache->rows[(RUN_FIRST(run) + i) % CACHE_ROWS];

		if (ROW_FIRST(row) <= last && ROW_LAST(row) >= first)
			return true;
	}
	return false;
}
