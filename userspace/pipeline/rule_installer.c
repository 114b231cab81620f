#include "pipeline/rule_installer.h"

#include "common/clock.h"
#include "sampler/bpf/rule_store.h"

/* A process gets one free miss, since most of those in a fork storm never have a second. */
#define MISSES_BEFORE_TEACHING 2
/* Working out a page's rules costs as much as finishing several samples from copies. */
#define THRIFTY_PAGE_MISSES 6
#define MISSED_PAGES_COUNTED 2048
/* Exits are not followed, since a process is still sampled after its leader's. */
#define IDLE_TIME (120 * SECOND)
#define UNTAUGHT_IDLE_TIME (10 * SECOND)
/* In a process that unloads code, new code may be replaced before its rules arrive. */
#define PROBATION_TIME (5 * SECOND)
#define CHURN_MEMORY (60 * SECOND)
/* Every .NET process frees a few methods that reflection made as it started. */
#define CHURN_UNLOADS 16
#define PAGES_TRACKED (CACHE_BUCKETS * CACHE_WAYS * 2)
#define PAGES_SHARED 16384

/* Rules that samples up to a time may have used after their code was gone. */
struct stale_page {
	uint64_t page;
	uint64_t run;
	uint64_t until;
};

struct pupil {
	uint64_t address_space;
	uint64_t last_sample_time;
	uint32_t misses;
	struct hash_map page_misses;
	struct hash_map runs; /* by page: what was last installed */
	VECTOR(struct stale_page) stale;
	uint64_t unload_time;
	uint64_t unloads; /* since the last long pause in them */
	uint64_t churns_until;
	uint64_t swaps_files_until;
	struct hash_map probation; /* by page: the time before which it is not taught */
};

struct teacher {
	struct sink sink;
	struct unwinder *unwinder;
	bool is_thrifty;
	struct rule_store store;
	struct hash_map pupils;      /* by pid */
	struct hash_map shared_runs; /* by the identity of a page */
	size_t tracked_pages;
	uint64_t last_sweep;
	unwind_row_vector rows;
};

static uint64_t page_of(uint64_t address)
{
	return address & ~(uint64_t)(UNWIND_PAGE_SIZE - 1);
}

static void destroy_pupil(struct teacher *teacher, struct pupil *pupil)
{
	if (!pupil)
		return;
	/* A page that is not tracked could not be evicted when its code changes. */
	hash_map_for_each(entry, &pupil->runs)
		rule_store_evict(&teacher->store, pupil->address_space, entry->key);
	teacher->tracked_pages -= pupil->runs.count;
	hash_map_deinit(&pupil->runs);
	hash_map_deinit(&pupil->page_misses);
	hash_map_deinit(&pupil->probation);
	vector_deinit(&pupil->stale);
	free(pupil);
}

static void dismiss(struct teacher *teacher, int pid)
{
	destroy_pupil(teacher, hash_map_remove(&teacher->pupils, pid));
}

static bool has_passed(struct hash_entry *entry, void *time)
{
	return entry->number <= *(uint64_t *)time;
}

static bool dismiss_if_idle(struct hash_entry *entry, void *context)
{
	struct teacher *teacher = context;
	struct pupil *pupil = entry->pointer;
	uint64_t patience = pupil->runs.count ? IDLE_TIME : UNTAUGHT_IDLE_TIME;

	hash_map_remove_if(&pupil->probation, has_passed, &teacher->last_sweep);
	if (pupil->last_sample_time + patience > teacher->last_sweep)
		return false;
	destroy_pupil(teacher, pupil);
	return true;
}

static void dismiss_idle_pupils(struct teacher *teacher, uint64_t time)
{
	if (time < teacher->last_sweep + UNTAUGHT_IDLE_TIME)
		return;
	teacher->last_sweep = time;
	hash_map_remove_if(&teacher->pupils, dismiss_if_idle, teacher);
}

static struct error *find_pupil(struct teacher *teacher, const struct event *event,
				struct pupil **out)
{
	*out = hash_map_get(&teacher->pupils, event->pid);
	if (*out && (*out)->address_space == event->sample.address_space)
		return NULL;
	dismiss(teacher, event->pid);

	cleanup_free struct pupil *pupil = calloc(1, sizeof(*pupil));

	TRY_ALLOC(pupil && hash_map_put(&teacher->pupils, event->pid, pupil));
	pupil->address_space = event->sample.address_space;
	*out = take(pupil);
	return NULL;
}

static struct error *evict_page(struct teacher *teacher, struct pupil *pupil, uint64_t page,
				uint64_t start, uint64_t end)
{
	const struct hash_entry *entry = hash_map_find(&pupil->runs, page);

	if (!entry || !entry->number ||
	    !rule_store_covers(&teacher->store, entry->number, max_u64(start, page) - page,
			       min_u64(end - page, UNWIND_PAGE_SIZE) - 1))
		return NULL;
	rule_store_evict(&teacher->store, pupil->address_space, page);
	TRY_ALLOC(vector_push(&pupil->stale,
			      (struct stale_page){ page, entry->number, clock_now() }));
	hash_map_find(&pupil->runs, page)->number = 0;
	return NULL;
}

static void forget_stale_pages(struct pupil *pupil, uint64_t time)
{
	size_t expired = 0;

	while (expired < pupil->stale.count && pupil->stale.items[expired].until < time)
		expired++;
	if (!expired)
		return;
	pupil->stale.count -= expired;
	memmove(pupil->stale.items, pupil->stale.items + expired,
		pupil->stale.count * sizeof(*pupil->stale.items));
}

static struct error *evict_range(struct teacher *teacher, int pid, uint64_t start, uint64_t size)
{
	struct pupil *pupil = hash_map_get(&teacher->pupils, pid);
	uint64_t end = start + min_u64(size, UINT64_MAX - UNWIND_PAGE_SIZE - start);

	if (!pupil || start >= end)
		return NULL;
	if (size / UNWIND_PAGE_SIZE < pupil->runs.count) {
		for (uint64_t page = page_of(start); page < end; page += UNWIND_PAGE_SIZE)
			TRY(evict_page(teacher, pupil, page, start, end));
		return NULL;
	}
	hash_map_for_each(entry, &pupil->runs) {
		if (entry->key >= page_of(start) && entry->key < end)
			TRY(evict_page(teacher, pupil, entry->key, start, end));
	}
	return NULL;
}

static struct error *put_on_probation(struct pupil *pupil, uint64_t start, uint64_t size,
				      uint64_t time)
{
	for (uint64_t page = page_of(start);
	     page < start + size && pupil->probation.count < PAGES_TRACKED;
	     page += UNWIND_PAGE_SIZE) {
		struct hash_entry *entry = hash_map_insert(&pupil->probation, page);

		TRY_ALLOC(entry);
		entry->number = time + PROBATION_TIME;
	}
	return NULL;
}

static struct error *note_load(struct teacher *teacher, const struct event *event)
{
	struct pupil *pupil = hash_map_get(&teacher->pupils, event->pid);

	if (pupil && event->time < pupil->churns_until)
		TRY(put_on_probation(pupil, event->code.start, event->code.size, event->time));
	return evict_range(teacher, event->pid, event->code.start, event->code.size);
}

/* A file that takes the place of sampled code is a plug-in, and may go as quickly as it came. */
static struct error *note_mapping(struct teacher *teacher, const struct event *event)
{
	const struct mapping_info *mapping = &event->mapping;
	struct pupil *pupil = hash_map_get(&teacher->pupils, event->pid);

	if (!pupil)
		return NULL;
	size_t stale_count = pupil->stale.count;

	TRY(evict_range(teacher, event->pid, mapping->start, mapping->size));
	if (!mapping->build_id.size && !(mapping->inode && mapping->device_major))
		return NULL;
	if (pupil->stale.count > stale_count)
		pupil->swaps_files_until = event->time + CHURN_MEMORY;
	return event->time < pupil->swaps_files_until
		       ? put_on_probation(pupil, mapping->start, mapping->size, event->time)
		       : NULL;
}

static struct error *note_unload(struct teacher *teacher, const struct event *event)
{
	struct pupil *pupil = hash_map_get(&teacher->pupils, event->pid);

	if (pupil) {
		if (event->time > pupil->unload_time + CHURN_MEMORY)
			pupil->unloads = 0;
		pupil->unload_time = event->time;
		if (++pupil->unloads >= CHURN_UNLOADS || event->unload.size)
			pupil->churns_until = event->time + CHURN_MEMORY;
	}
	/* What is loaded over the rest of a lone method evicts it then. */
	return evict_range(teacher, event->pid, event->unload.start, event->unload.size ?: 1);
}

static bool used_stale_rule(struct teacher *teacher, const struct pupil *pupil,
			    const struct event *event, uint64_t address)
{
	const struct rule_cache *cache = teacher->store.cache;

	vector_for_each(stale, &pupil->stale) {
		uint32_t used = stale->page == page_of(address)
					? cache_search_run(cache, stale->run, address)
					: 0;

		if (!used)
			continue;
		struct unwind_rule right =
			unwinder_rule(teacher->unwinder, event->pid, event->time, address);

		if (memcmp(&right, &cache->rules[used], sizeof(right)) != 0)
			return true;
	}
	return false;
}

static void cut_at_stale_rule(struct teacher *teacher, struct pupil *pupil, struct event *event)
{
	struct sample *sample = &event->sample;
	uint32_t end = min_u64(sample->cached_depth, sample->depth);

	forget_stale_pages(pupil, event->time);
	for (uint32_t i = sample->kernel_depth; i < end && pupil->stale.count; i++) {
		if (used_stale_rule(teacher, pupil, event, sample->addresses[i])) {
			sample->depth = i + 1;
			sample->truncation = TRUNCATION_STALE;
			return;
		}
	}
}

static bool has_missed_enough(struct pupil *pupil, uint64_t page)
{
	if (pupil->page_misses.count >= MISSED_PAGES_COUNTED)
		hash_map_deinit(&pupil->page_misses);
	struct hash_entry *misses = hash_map_insert(&pupil->page_misses, page);

	if (!misses || ++misses->number < THRIFTY_PAGE_MISSES)
		return false;
	hash_map_remove(&pupil->page_misses, page);
	return true;
}

/* Works the page's rules out and installs them. `run` is 0 if it has none. */
static struct error *install_page(struct teacher *teacher, const struct event *event,
				  uint64_t address, uint64_t *run)
{
	uint64_t address_space = event->sample.address_space;

	*run = 0;
	if (unwinder_rule(teacher->unwinder, event->pid, event->time, address).kind ==
	    UNWIND_RULE_NONE)
		return NULL;
	TRY(unwinder_page_rows(teacher->unwinder, event->pid, event->time, page_of(address),
			       address, &teacher->rows));
	if (!teacher->rows.count)
		return NULL;
	TRY(rule_store_install(&teacher->store, address_space, address, &teacher->rows));
	*run = rule_store_find(&teacher->store, address_space, address);
	return NULL;
}

/* The run that another process was taught for the same page of a file, or 0. */
static uint64_t find_shared_run(const struct teacher *teacher, uint64_t identity, uint64_t address)
{
	const struct hash_entry *shared = hash_map_find(&teacher->shared_runs, identity);

	if (!shared || !rule_store_is_whole(&teacher->store, shared->number) ||
	    !cache_search_run(teacher->store.cache, shared->number, address))
		return 0;
	return shared->number;
}

static struct error *store_run(struct hash_map *runs, uint64_t key, uint64_t run)
{
	struct hash_entry *entry = hash_map_insert(runs, key);

	TRY_ALLOC(entry);
	entry->number = run;
	return NULL;
}

static struct error *teach(struct teacher *teacher, struct pupil *pupil, const struct event *event,
			   uint64_t address)
{
	uint64_t page = page_of(address);
	const struct hash_entry *probation = hash_map_find(&pupil->probation, page);

	if ((probation && event->time < probation->number) ||
	    cache_find_rule(teacher->store.cache, pupil->address_space, address))
		return NULL;

	uint64_t identity =
		unwinder_page_identity(teacher->unwinder, event->pid, event->time, page);
	uint64_t run = find_shared_run(teacher, identity, address);

	if (run)
		rule_store_link(&teacher->store, pupil->address_space, address, run);
	else if (!teacher->is_thrifty || has_missed_enough(pupil, page))
		TRY(install_page(teacher, event, address, &run));
	if (!run)
		return NULL;
	teacher->tracked_pages += !hash_map_find(&pupil->runs, page);
	TRY(store_run(&pupil->runs, page, run));
	if (teacher->shared_runs.count >= PAGES_SHARED)
		hash_map_deinit(&teacher->shared_runs);
	return identity ? store_run(&teacher->shared_runs, identity, run) : NULL;
}

static struct error *learn_from(struct teacher *teacher, struct event *event)
{
	const struct sample *sample = &event->sample;
	struct pupil *pupil;

	while (teacher->tracked_pages > PAGES_TRACKED)
		dismiss(teacher, teacher->pupils.entries[0].key);
	TRY(find_pupil(teacher, event, &pupil));
	pupil->last_sample_time = event->time;
	cut_at_stale_rule(teacher, pupil, event);
	if (sample->flags & SAMPLE_UNWOUND_IN_KERNEL)
		return NULL;
	if (pupil->misses + 1 < MISSES_BEFORE_TEACHING) {
		pupil->misses++;
		return NULL;
	}
	for (uint32_t i = sample->cached_depth; i < sample->depth; i++)
		TRY(teach(teacher, pupil, event, sample->addresses[i]));
	return NULL;
}

static struct error *observe(struct teacher *teacher, struct event *event)
{
	switch (event->kind) {
	case EVENT_SAMPLE:
		return event->sample.address_space ? learn_from(teacher, event) : NULL;
	case EVENT_MAPPING:
		return note_mapping(teacher, event);
	case EVENT_CODE_LOAD:
		return note_load(teacher, event);
	case EVENT_CODE_UNLOAD:
		return note_unload(teacher, event);
	case EVENT_TRAITS:
		return evict_range(teacher, event->pid, 0, UINT64_MAX);
	case EVENT_NAME:
		/* After lost records this is a fresh description of the same address space. */
		if (event->name.is_exec)
			dismiss(teacher, event->pid);
		return NULL;
	case EVENT_ROUND:
		dismiss_idle_pupils(teacher, event->time);
		return NULL;
	default:
		return NULL;
	}
}

static struct error *teacher_consume(struct sink *sink, struct event *event)
{
	TRY(observe(container_of(sink, struct teacher, sink), event));
	return sink_consume(sink->next, event);
}

static void teacher_destroy(struct sink *sink)
{
	struct teacher *teacher = container_of(sink, struct teacher, sink);

	hash_map_for_each(entry, &teacher->pupils)
		destroy_pupil(teacher, entry->pointer);
	hash_map_deinit(&teacher->pupils);
	hash_map_deinit(&teacher->shared_runs);
	rule_store_deinit(&teacher->store);
	vector_deinit(&teacher->rows);
	free(teacher);
}

struct error *rule_installer_create(struct rule_cache *cache, struct unwinder *unwinder,
				    bool is_thrifty, struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.consume = teacher_consume,
		.destroy = teacher_destroy,
	};
	struct teacher *teacher = malloc(sizeof(*teacher));

	TRY_ALLOC(teacher);
	*teacher = (struct teacher){
		.sink = { &operations, next },
		.unwinder = unwinder,
		.is_thrifty = is_thrifty,
		.store.cache = cache,
	};
	*out = &teacher->sink;
	return NULL;
}
