#include "profile/build/runtime_summary.h"

void runtime_summary_deinit(struct runtime_summary *summary)
{
	vector_deinit(&summary->pauses);
	intern_table_deinit(&summary->counter_names);
	vector_deinit(&summary->counters);
}

static struct error *add_pause(struct runtime_summary *summary, struct gc_pause pause)
{
	summary->generations[pause.generation]++;
	summary->longest_pause = max_u64(summary->longest_pause, pause.duration);
	if (summary->pauses.count < MAX_KEPT_PAUSES)
		TRY_ALLOC(vector_push(&summary->pauses, pause));
	return NULL;
}

static struct error *set_counter(struct runtime_summary *summary, const struct runtime_event *event)
{
	struct runtime_counter counter = { .value = event->value };
	size_t count = summary->counters.count;

	if (event->detail_size < sizeof(counter.flags) ||
	    (count == MAX_RUNTIME_COUNTERS && intern_find(&summary->counter_names, event->name,
							  strlen(event->name)) == INTERN_FAILED))
		return NULL;
	memcpy(&counter.flags, event->detail, sizeof(counter.flags));
	TRY_ALLOC(vector_reserve(&summary->counters, count + 1));
	uint32_t id = intern_string(&summary->counter_names, event->name);

	TRY_ALLOC(id != INTERN_FAILED);
	summary->counters.items[id] = counter;
	summary->counters.count += id == count;
	return NULL;
}

struct error *runtime_summary_add(struct runtime_summary *summary, int pid, uint64_t time,
				  const struct runtime_event *event)
{
	if (event->kind >= RUNTIME_EVENT_KIND_COUNT || event->kind == RUNTIME_CODE ||
	    event->kind == RUNTIME_COMPILED_SAMPLE || event->kind == RUNTIME_SESSION)
		return NULL;
	summary->events++;
	summary->counts[event->kind]++;
	summary->durations[event->kind] += event->duration;
	if (event->kind == RUNTIME_GC)
		return add_pause(summary,
				 (struct gc_pause){ time, event->duration, pid,
						    min_u64(event->value, GC_GENERATIONS - 1) });
	if (event->kind == RUNTIME_COUNTER)
		return set_counter(summary, event);
	if (event->kind == RUNTIME_JIT)
		summary->compiled_bytes += event->value;
	if (event->kind == RUNTIME_HEAP_SIZE) {
		if (event->value >= summary->peak_heap_size) {
			summary->peak_heap_size = event->value;
			summary->heap_pid = pid;
		}
		if (pid == summary->heap_pid)
			summary->last_heap_size = event->value;
	}
	return NULL;
}

static int compare_durations(const void *a, const void *b)
{
	return compare_u64(*(const uint64_t *)a, *(const uint64_t *)b);
}

struct error *runtime_summary_percentiles(const struct runtime_summary *summary, uint64_t *median,
					  uint64_t *p99)
{
	size_t count = summary->pauses.count;

	*median = 0;
	*p99 = 0;
	if (!count)
		return NULL;
	cleanup_free uint64_t *sorted = calloc(count, sizeof(*sorted));

	TRY_ALLOC(sorted);
	for (size_t i = 0; i < count; i++)
		sorted[i] = summary->pauses.items[i].duration;
	qsort(sorted, count, sizeof(*sorted), compare_durations);
	*median = sorted[(count - 1) / 2] + (sorted[count / 2] - sorted[(count - 1) / 2]) / 2;
	*p99 = sorted[(count * 99 + 99) / 100 - 1];
	return NULL;
}

const char *runtime_event_kind_name(enum runtime_event_kind kind)
{
	static const char *const names[RUNTIME_EVENT_KIND_COUNT] = {
		[RUNTIME_GC] = "gc",
		[RUNTIME_JIT] = "jit",
		[RUNTIME_THREAD_START] = "thread_start",
		[RUNTIME_THREAD_END] = "thread_end",
		[RUNTIME_THREAD_NAME] = "thread_name",
		[RUNTIME_DOMAIN_LOAD] = "domain_load",
		[RUNTIME_DOMAIN_UNLOAD] = "domain_unload",
		[RUNTIME_CONTEXT_LOAD] = "context_load",
		[RUNTIME_CONTEXT_UNLOAD] = "context_unload",
		[RUNTIME_ASSEMBLY_LOAD] = "assembly_load",
		[RUNTIME_ASSEMBLY_UNLOAD] = "assembly_unload",
		[RUNTIME_IMAGE_LOAD] = "image_load",
		[RUNTIME_IMAGE_UNLOAD] = "image_unload",
		[RUNTIME_CLASS_LOAD] = "class_load",
		[RUNTIME_CLASS_UNLOAD] = "class_unload",
		[RUNTIME_HEAP_SIZE] = "heap_size",
		[RUNTIME_AOT_LOAD] = "aot_load",
		[RUNTIME_COUNTER] = "counter",
		[RUNTIME_LISTED] = "listed",
		[RUNTIME_CODE] = "code",
		[RUNTIME_COMPILED_SAMPLE] = "compiled_sample",
		[RUNTIME_SESSION] = "session",
	};

	return kind < RUNTIME_EVENT_KIND_COUNT && names[kind] ? names[kind] : "other";
}
