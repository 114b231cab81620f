#include "pipeline/rule_installer.h"

#include "common/clock.h"

/* Exits are not followed, since a process's other threads may outlive its leader. */
#define IDLE_TIME (120 * SECOND)
#define SWEEP_INTERVAL (10 * SECOND)
#define SHORTEST_BACK_OFF (SECOND / 2)
#define LONGEST_BACK_OFF (32 * SECOND)
/* Far longer than one run of the BPF program, even on a virtual CPU that is preempted. */
#define RULE_REUSE_DELAY (250 * MILLISECOND)
#define PAGES_TRACKED (CACHE_BUCKETS * CACHE_WAYS * 2)
#define PAGES_SHARED 16384

struct page_rules {
	uint64_t run;         /* 0 unless it is installed */
	uint64_t stale_until; /* samples up to this time may have used `stale_run` */
	uint64_t stale_run;
	uint64_t miss_time; /* the latest that was counted, which may have installed the page */
	uint64_t back_off;  /* how long its code must stay unchanged before it is installed again */
	uint64_t change_time;
	uint32_t misses;
};

struct process_rules {
	uint64_t address_space;
	uint64_t sample_time;
	uint64_t stale_until;  /* the latest among its pages */
	struct hash_map pages; /* address -> page_rules */
	uint32_t rules_added;
	bool has_missed;
	bool has_rules;
};

struct rule_installer {
	struct sink sink;
	struct unwinder *unwinder;
	uint32_t page_misses;
	struct rule_store *store;
	struct hash_map processes;   /* pid -> process_rules */
	struct hash_map shared_runs; /* file_page -> run */
	size_t page_count;
	uint64_t sweep_time;
	uint64_t reuse_time; /* not 0 while a full table waits to be emptied */
	bool has_filled;
	unwind_row_vector rows;
};

static uint64_t page_of(uint64_t address)
{
	return address & ~(uint64_t)(UNWIND_PAGE_SIZE - 1);
}

static void destroy_process(struct rule_installer *installer, struct process_rules *process)
{
	if (!process)
		return;
	/* Once a page is not tracked, nothing would evict it when its code changes. */
	hash_map_for_each(entry, &process->pages) {
		if (((struct page_rules *)entry->pointer)->run)
			rule_store_evict(installer->store, process->address_space, entry->key);
	}
	installer->page_count -= process->pages.count;
	hash_map_free_all(&process->pages);
	free(process);
}

static void forget_process(struct rule_installer *installer, int pid)
{
	destroy_process(installer, hash_map_remove(&installer->processes, pid));
}

static void forget_largest_process(struct rule_installer *installer)
{
	size_t most = 0;
	int pid = 0;

	hash_map_for_each(entry, &installer->processes) {
		const struct process_rules *process = entry->pointer;

		if (process->pages.count > most) {
			most = process->pages.count;
			pid = (int)entry->key;
		}
	}
	assert(most);
	forget_process(installer, pid);
}

static bool forget_page_if_idle(struct hash_entry *entry, void *context)
{
	struct rule_installer *installer = context;
	struct page_rules *page = entry->pointer;

	if (page->run ||
	    max_u64(page->miss_time, page->stale_until) + IDLE_TIME > installer->sweep_time)
		return false;
	installer->page_count--;
	free(page);
	return true;
}

static bool forget_process_if_idle(struct hash_entry *entry, void *context)
{
	struct rule_installer *installer = context;
	struct process_rules *process = entry->pointer;

	hash_map_remove_if(&process->pages, forget_page_if_idle, installer);
	if (process->sample_time + (process->has_rules ? IDLE_TIME : SWEEP_INTERVAL) >
	    installer->sweep_time)
		return false;
	destroy_process(installer, process);
	return true;
}

enum change_kind {
	CHANGE_OF_CODE,  /* other code has taken its place */
	CHANGE_OF_RULES, /* the code is the same */
	/*
	 * The kernel reports all of a JIT's memory again whenever it grows or is protected.
	 * Announced code keeps its rules through that, but other code may have been rewritten.
	 */
	CHANGE_OF_MEMORY,
};

/* Bytes `first` to `last` of a process, whose rules may have changed. */
struct change {
	uint64_t first;
	uint64_t last;
	uint64_t time;
	int pid;
	enum change_kind kind;
};

static bool has_rules(struct rule_installer *installer, const struct hash_entry *page,
		      uint64_t first, uint64_t last)
{
	return rule_store_covers(installer->store, ((struct page_rules *)page->pointer)->run,
				 first - page->key, last - page->key);
}

static bool changes_rules(struct rule_installer *installer, const struct hash_entry *page,
			  const struct change *change)
{
	uint64_t first = max_u64(change->first, page->key);
	uint64_t last = min_u64(change->last, page->key + UNWIND_PAGE_SIZE - 1);
	struct loaded_code code;

	while (change->kind == CHANGE_OF_MEMORY &&
	       symbolizer_find_code(installer->unwinder->symbolizer, change->pid, change->time,
				    first, last + 1, &code)) {
		if (code.info.start > first &&
		    has_rules(installer, page, first, code.info.start - 1))
			return true;
		if (code.info.size > last - code.info.start)
			return false;
		first = code.info.start + code.info.size;
	}
	return has_rules(installer, page, first, last);
}

static void change_page(struct rule_installer *installer, struct process_rules *process,
			const struct hash_entry *entry, const struct change *change)
{
	struct page_rules *page = entry->pointer;

	if (change->kind == CHANGE_OF_CODE)
		page->change_time = change->time;
	if (!page->run || !changes_rules(installer, entry, change))
		return;
	rule_store_evict(installer->store, process->address_space, entry->key);
	page->stale_run = page->run;
	page->stale_until = process->stale_until = clock_now();
	page->run = 0;
	/* Each replacement cuts some stacks, while copies cut none. So back off if it repeats. */
	if (change->time > page->miss_time + LONGEST_BACK_OFF)
		page->back_off = 0;
	else if (change->kind == CHANGE_OF_CODE)
		page->back_off = min_u64(page->back_off * 2 ?: SHORTEST_BACK_OFF, LONGEST_BACK_OFF);
}

static void note_change(struct rule_installer *installer, int pid, uint64_t time, uint64_t start,
			uint64_t size, enum change_kind kind)
{
	struct process_rules *process = hash_map_get(&installer->processes, pid);

	if (!process || !size)
		return;
	struct change change = { start, start + min_u64(size - 1, UINT64_MAX - start), time, pid,
				 kind };
	uint64_t count = change.last / UNWIND_PAGE_SIZE - start / UNWIND_PAGE_SIZE + 1;

	if (count > process->pages.count) {
		hash_map_for_each(entry, &process->pages) {
			if (entry->key >= page_of(start) && entry->key <= change.last)
				change_page(installer, process, entry, &change);
		}
		return;
	}
	for (uint64_t i = 0; i < count; i++) {
		const struct hash_entry *entry =
			hash_map_find(&process->pages, page_of(start) + i * UNWIND_PAGE_SIZE);

		if (entry)
			change_page(installer, process, entry, &change);
	}
}

static bool used_stale_rule(struct rule_installer *installer, const struct process_rules *process,
			    const struct event *event, uint64_t address)
{
	const struct rule_cache *cache = installer->store->cache;
	const struct page_rules *page = hash_map_get(&process->pages, page_of(address));
	uint32_t used = page && event->time <= page->stale_until
				? cache_search_run(cache, page->stale_run, address)
				: 0;

	if (!used)
		return false;
	struct unwind_rule right =
		unwinder_rule(installer->unwinder, event->pid, event->time, address);

	return memcmp(&right, &cache->rules[used], sizeof(right)) != 0;
}

static void cut_at_stale_rule(struct rule_installer *installer, const struct process_rules *process,
			      struct event *event)
{
	struct sample *sample = &event->sample;

	for (uint32_t i = sample->kernel_depth; i < min_u64(sample->cached_depth, sample->depth);
	     i++) {
		if (used_stale_rule(installer, process, event, sample->addresses[i])) {
			sample->depth = i + 1;
			sample->truncation = TRUNCATION_STALE;
		}
	}
}

/* Works out the rules of the page that holds `address`, and stores them. Returns the run, or 0. */
static uint64_t make_run(struct rule_installer *installer, struct process_rules *process,
			 const struct event *event, uint64_t address)
{
	struct unwinder *unwinder = installer->unwinder;

	if (process->rules_added >= RULES_PER_PROCESS ||
	    unwinder_rule(unwinder, event->pid, event->time, address).kind == UNWIND_RULE_NONE)
		return 0;
	/* A failure leaves no rows, and the page is then unwound from copies. */
	error_destroy(unwinder_page_rows(unwinder, event->pid, event->time, page_of(address),
					 address, &installer->rows));

	uint32_t room = RULES_PER_PROCESS - process->rules_added;
	uint64_t run = rule_store_add(installer->store, &installer->rows, &room);

	process->rules_added = RULES_PER_PROCESS - room;
	if (!room)
		unwinder_report(unwinder, event->pid, event->time,
				"its code has more distinct unwind rules than its share of the "
				"kernel's table");
	return run;
}

static struct error *install_page(struct rule_installer *installer, struct process_rules *process,
				  const struct event *event, uint64_t address)
{
	struct rule_store *store = installer->store;

	if (cache_find_rule(store->cache, process->address_space, address))
		return NULL;
	struct page_rules *page = hash_map_get(&process->pages, page_of(address));

	if (!page) {
		cleanup_free struct page_rules *added = calloc(1, sizeof(*added));

		TRY_ALLOC(added && hash_map_put(&process->pages, page_of(address), added));
		page = take(added);
		installer->page_count++;
	}
	/* Waiting out the stale run as well means that a page never has two. */
	if (event->time <= max_u64(page->stale_until, page->change_time + page->back_off))
		return NULL;
	page->miss_time = event->time;

	struct file_page file_page;
	bool is_shared = unwinder_file_page(installer->unwinder, event->pid, event->time,
					    page_of(address), &file_page);
	struct hash_entry *shared = is_shared ? hash_map_insert_bytes(&installer->shared_runs,
								      &file_page, sizeof(file_page))
					      : NULL;
	uint64_t run = shared ? shared->number : 0;

	if (!rule_store_is_whole(store, run) || !cache_search_run(store->cache, run, address))
		run = ++page->misses < installer->page_misses
			      ? 0
			      : make_run(installer, process, event, address);
	if (!run)
		return NULL;
	rule_store_link(store, process->address_space, address, run);
	page->run = run;
	page->misses = 0;
	process->has_rules = true;
	if (shared)
		shared->number = run;
	return NULL;
}

static struct error *note_sample(struct rule_installer *installer, struct event *event)
{
	const struct sample *sample = &event->sample;
	struct process_rules *process = hash_map_get(&installer->processes, event->pid);

	if (!process || process->address_space != sample->address_space) {
		cleanup_free struct process_rules *added = calloc(1, sizeof(*added));

		forget_process(installer, event->pid);
		TRY_ALLOC(added && hash_map_put(&installer->processes, event->pid, added));
		process = take(added);
		process->address_space = sample->address_space;
	}
	process->sample_time = event->time;
	if (event->time <= process->stale_until)
		cut_at_stale_rule(installer, process, event);
	if ((sample->flags & SAMPLE_UNWOUND_IN_KERNEL) || installer->reuse_time)
		return NULL;
	/* The first miss is ignored, since most processes of a fork storm never have a second. */
	for (uint32_t i = sample->cached_depth; process->has_missed && i < sample->depth; i++)
		TRY(install_page(installer, process, event, sample->addresses[i]));
	process->has_missed = true;
	if (installer->shared_runs.count > PAGES_SHARED)
		hash_map_deinit(&installer->shared_runs);
	while (installer->page_count > PAGES_TRACKED)
		forget_largest_process(installer);
	return NULL;
}

/*
 * A BPF program that is running may hold a rule's index. So first evict every page, and reuse the
 * indices only once the stream has passed all the samples that could have used them. Each
 * shard evicts its own pages in the same round, and the first whose time has come empties the
 * table.
 */
static struct error *empty_table_if_full(struct rule_installer *installer, uint64_t time)
{
	bool is_full = rule_store_is_full(installer->store);

	if (is_full && !installer->reuse_time) {
		hash_map_for_each(entry, &installer->processes)
			note_change(installer, (int)entry->key, time, 0, UINT64_MAX,
				    CHANGE_OF_RULES);
		installer->reuse_time = clock_now() + RULE_REUSE_DELAY;
		return NULL;
	}
	if (is_full && time >= installer->reuse_time)
		rule_store_forget_rules(installer->store);
	else if (is_full || !installer->reuse_time)
		return NULL;
	hash_map_deinit(&installer->shared_runs);
	installer->reuse_time = 0;
	hash_map_for_each(entry, &installer->processes) {
		struct process_rules *process = entry->pointer;

		if (process->rules_added < RULES_PER_PROCESS)
			process->rules_added = 0;
	}
	if (installer->has_filled)
		return NULL;
	installer->has_filled = true;
	return sink_notice(
		installer->sink.next, time, 0,
		"the kernel's table of %d unwind rules filled up and was emptied, so for a "
		"while all stacks were copied; to avoid that, sample fewer processes",
		CACHE_RULES - 1);
}

static struct error *installer_consume(struct sink *sink, struct event *event)
{
	struct rule_installer *installer = container_of(sink, struct rule_installer, sink);
	const struct mapping_info *mapping = &event->mapping;
	uint64_t time = event->time;
	int pid = event->pid;

	switch (event->kind) {
	case EVENT_SAMPLE:
		if (event->sample.address_space)
			TRY(note_sample(installer, event));
		break;
	case EVENT_MAPPING:
		note_change(installer, pid, time, mapping->start, mapping->size,
			    mapping->inode && mapping_kind_of(mapping->path) == MAPPING_FILE
				    ? CHANGE_OF_CODE
				    : CHANGE_OF_MEMORY);
		break;
	case EVENT_CODE_LOAD:
		note_change(installer, pid, time, event->code.start, event->code.size,
			    CHANGE_OF_CODE);
		break;
	case EVENT_CODE_UNLOAD:
		/*
		 * An unload with no size gives only the start, so evict that page. Later pages are
		 * evicted when new code is loaded there.
		 */
		note_change(installer, pid, time, event->unload.start, event->unload.size ?: 1,
			    CHANGE_OF_CODE);
		break;
	case EVENT_TRAITS:
		note_change(installer, pid, time, 0, UINT64_MAX, CHANGE_OF_RULES);
		break;
	case EVENT_NAME:
		if (event->name.is_exec || event->name.is_rescan)
			forget_process(installer, pid);
		break;
	case EVENT_ROUND:
		TRY(empty_table_if_full(installer, time));
		if (time >= installer->sweep_time + SWEEP_INTERVAL) {
			installer->sweep_time = time;
			hash_map_remove_if(&installer->processes, forget_process_if_idle,
					   installer);
		}
		break;
	default:
		break;
	}
	return sink_consume(sink->next, event);
}

static void installer_destroy(struct sink *sink)
{
	struct rule_installer *installer = container_of(sink, struct rule_installer, sink);

	hash_map_for_each(entry, &installer->processes)
		destroy_process(installer, entry->pointer);
	assert(!installer->page_count);
	hash_map_deinit(&installer->processes);
	hash_map_deinit(&installer->shared_runs);
	vector_deinit(&installer->rows);
	free(installer);
}

struct error *rule_installer_create(struct rule_store *store, struct unwinder *unwinder,
				    uint32_t page_misses, struct sink *next, struct sink **out)
{
	struct rule_installer installer = {
		.sink = SINK(next, .consume = installer_consume, .destroy = installer_destroy),
		.unwinder = unwinder,
		.page_misses = page_misses,
		.store = store,
	};

	return sink_create(&installer, sizeof(installer), out);
}
