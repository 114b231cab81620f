#include "profile/build/live.h"

#include <inttypes.h>

#include "common/clock.h"

static struct live_allocations *live_of(struct sink *sink)
{
	return container_of(sink, struct live_allocations, sink);
}

void live_allocations_deinit(struct live_allocations *live)
{
	hash_map_deinit(&live->times);
	hash_map_deinit(&live->exit_times);
	buffer_deinit(&live->labels);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	live_of(sink)->info = info;
	live_of(sink)->has_allocations |= counter_find(info->counters, info->counter_count,
						       COUNTER_ALLOCATION) < info->counter_count;
	return NULL;
}

/* The files of a folder may be from several boots. */
static uint64_t wall_time_of(const struct live_allocations *live, const struct event *event)
{
	return event->time - live->info->anchor_time + live->info->anchor_wall_time;
}

static bool is_allocation(const struct live_allocations *live, const struct event *event)
{
	return event->kind == EVENT_SAMPLE && event->sample.counter < live->info->counter_count &&
	       live->info->counters[event->sample.counter].kind == COUNTER_ALLOCATION;
}

static struct error *watch(struct sink *sink, struct event *event)
{
	struct live_allocations *live = live_of(sink);
	bool is_free = event->kind == EVENT_FREE;

	if (is_free || event->kind == EVENT_SAMPLE || event->kind == EVENT_TALLY)
		live->end_time = max_u64(live->end_time, wall_time_of(live, event));
	if (event->kind == EVENT_EXIT && event->pid == event->tid) {
		struct hash_entry *exit = hash_map_insert(&live->exit_times, event->pid);

		TRY_ALLOC(exit);
		exit->number = wall_time_of(live, event);
	}
	if (!is_free && !is_allocation(live, event))
		return NULL;
	uint64_t key[] = { event->pid,
			   is_free ? event->freed_address : event->sample.data_address };

	if (is_free) {
		hash_map_remove_entry(&live->times,
				      hash_map_find_bytes(&live->times, key, sizeof(key)));
	} else if (!event->sample.data_address) {
		live->unfollowed_count++;
	} else {
		struct hash_entry *entry = hash_map_insert_bytes(&live->times, key, sizeof(key));

		TRY_ALLOC(entry);
		entry->number = wall_time_of(live, event);
	}
	return NULL;
}

struct sink *live_allocations_watch(struct live_allocations *live)
{
	live->sink = SINK(NULL, .begin = begin, .consume = watch);
	return &live->sink;
}

static const char *name_age(uint64_t age)
{
	static const struct {
		uint64_t seconds;
		const char *name;
	} ages[] = {
		{ 1, "under 1 s" },     { 10, "1 to 10 s" },      { 60, "10 to 60 s" },
		{ 600, "1 to 10 min" }, { 3600, "10 to 60 min" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ages); i++) {
		if (age < ages[i].seconds * SECOND)
			return ages[i].name;
	}
	return "over 1 h";
}

static struct error *choose(struct sink *sink, struct event *event)
{
	struct live_allocations *live = live_of(sink);

	if (event->kind != EVENT_SAMPLE)
		return sink_consume(sink->next, event);
	uint64_t key[] = { event->pid, event->sample.data_address };
	const struct hash_entry *entry = hash_map_find_bytes(&live->times, key, sizeof(key));
	const struct hash_entry *exit = hash_map_find(&live->exit_times, event->pid);
	struct event aged = *event;

	if (!is_allocation(live, event) || !entry || entry->number != wall_time_of(live, event))
		return NULL;
	live->labels.size = 0;
	buffer_append(&live->labels, event->sample.labels.bytes, event->sample.labels.size);
	TRY(label_set_put(
		&live->labels,
		(struct label){ AGE_LABEL, exit && exit->number >= entry->number
						   ? "at exit"
						   : name_age(live->end_time - entry->number) }));
	aged.sample.labels = (struct label_set){ live->labels.data, live->labels.size };
	return sink_consume(sink->next, &aged);
}

static struct error *tell_of_unfollowed(struct sink *sink)
{
	uint64_t count = live_of(sink)->unfollowed_count;

	live_of(sink)->unfollowed_count = 0;
	if (!count)
		return NULL;
	return sink_notice(
		sink->next, 0, 0,
		"%" PRIu64 " sampled allocations are left out, as nothing tells when they go, "
		"which is so for .NET, Java and Mono's Boehm, and past 262,144 blocks of "
		"attached processes; for .NET, use 'mixprof heap --diff'",
		count);
}

struct error *live_allocations_choose(struct live_allocations *live, struct sink *next,
				      struct sink **out)
{
	if (!live->has_allocations)
		return error_create("--live needs a recording of allocations; make one with "
				    "'mixprof record -e alloc'");
	live->sink = SINK(next, .begin = begin, .consume = choose, .finish = tell_of_unfollowed);
	*out = &live->sink;
	return NULL;
}
