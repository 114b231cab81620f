#include "events/names.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>

#define HARDWARE(id) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##id
#define SOFTWARE(id) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##id

/* PERF_COUNT_SW_CGROUP_SWITCHES, which headers have only from Linux 5.13. */
#define CGROUP_SWITCHES 11

const struct generic_event generic_events[] = {
	{ "cycles", "cpu-cycles", NULL, HARDWARE(CPU_CYCLES), "Core clock cycles" },
	{ "instructions", NULL, "instr", HARDWARE(INSTRUCTIONS), "Instructions retired" },
	{ "cache-references", NULL, "cacherefs", HARDWARE(CACHE_REFERENCES),
	  "Cache accesses; the CPU decides which level" },
	{ "cache-misses", NULL, "cachemiss", HARDWARE(CACHE_MISSES),
	  "Cache misses; the CPU decides which level" },
	{ "branches", "branch-instructions", NULL, HARDWARE(BRANCH_INSTRUCTIONS),
	  "Branches retired" },
	{ "branch-misses", NULL, "branchmiss", HARDWARE(BRANCH_MISSES), "Branches mispredicted" },
	{ "bus-cycles", NULL, NULL, HARDWARE(BUS_CYCLES), "Bus clock cycles" },
	{ "stalled-cycles-frontend", "idle-cycles-frontend", NULL,
	  HARDWARE(STALLED_CYCLES_FRONTEND), "Cycles spent waiting for instructions" },
	{ "stalled-cycles-backend", "idle-cycles-backend", NULL, HARDWARE(STALLED_CYCLES_BACKEND),
	  "Cycles spent waiting for data or an execution unit" },
	{ "ref-cycles", NULL, NULL, HARDWARE(REF_CPU_CYCLES),
	  "Cycles at a fixed rate, whatever the core's frequency" },
	{ "cpu-clock", NULL, NULL, SOFTWARE(CPU_CLOCK), "Nanoseconds on a CPU, by its timer" },
	{ "task-clock", NULL, NULL, SOFTWARE(TASK_CLOCK),
	  "Nanoseconds on a CPU, by the task's clock" },
	{ "page-faults", "faults", NULL, SOFTWARE(PAGE_FAULTS), "Page faults of any kind" },
	{ "minor-faults", NULL, NULL, SOFTWARE(PAGE_FAULTS_MIN), "Page faults served from memory" },
	{ "major-faults", NULL, NULL, SOFTWARE(PAGE_FAULTS_MAJ), "Page faults that needed I/O" },
	{ "context-switches", "cs", NULL, SOFTWARE(CONTEXT_SWITCHES), "Switches to another task" },
	{ "cpu-migrations", "migrations", NULL, SOFTWARE(CPU_MIGRATIONS), "Moves to another CPU" },
	{ "dummy", NULL, NULL, SOFTWARE(DUMMY),
	  "Nothing: only tasks, mappings and runtimes' events" },
	{ "cgroup-switches", NULL, NULL, PERF_TYPE_SOFTWARE, CGROUP_SWITCHES,
	  "Switches to a task of another cgroup" },
	{ "alignment-faults", NULL, NULL, SOFTWARE(ALIGNMENT_FAULTS),
	  "Unaligned accesses that the kernel fixed up" },
	{ "emulation-faults", NULL, NULL, SOFTWARE(EMULATION_FAULTS),
	  "Instructions that the kernel emulated" },
};
const size_t generic_event_count = ARRAY_SIZE(generic_events);

static bool is_spelled(const char *spelling, const char *name)
{
	return spelling && strcasecmp(spelling, name) == 0;
}

const struct call_event call_events[] = {
	{ "alloc", COUNTER_ALLOCATION, "allocated bytes and objects, by type" },
	{ "lock", COUNTER_LOCK, "time spent waiting for contended locks" },
	{ "exception", COUNTER_EXCEPTION, "exceptions thrown, by type" },
};
const size_t call_event_count = ARRAY_SIZE(call_events);

const struct call_event *call_event_find(const char *name)
{
	for (size_t i = 0; i < call_event_count; i++) {
		if (strcasecmp(call_events[i].name, name) == 0)
			return &call_events[i];
	}
	return NULL;
}

const struct generic_event *generic_event_find(const char *name)
{
	for (size_t i = 0; i < generic_event_count; i++) {
		const struct generic_event *event = &generic_events[i];

		if (is_spelled(event->name, name) || is_spelled(event->alias, name) ||
		    is_spelled(event->mono_name, name))
			return event;
	}
	return NULL;
}

/* One part of a cache event's name. Its index in its table is the kernel's number for it. */
struct cache_word {
	const char *spellings[6]; /* the usual one first; for an operation, then its plural */
	const char *meaning;
	unsigned operations; /* for a cache, a bit for each operation that it has */
};

#define LOAD (1U << PERF_COUNT_HW_CACHE_OP_READ)
#define STORE (1U << PERF_COUNT_HW_CACHE_OP_WRITE)
#define PREFETCH (1U << PERF_COUNT_HW_CACHE_OP_PREFETCH)
#define ANY (LOAD | STORE | PREFETCH)

static const struct cache_word caches[] = {
	{ { "L1-dcache", "l1-d", "l1d", "L1-data" }, "level 1 data cache", ANY },
	{ { "L1-icache", "l1-i", "l1i", "L1-instruction" },
	  "level 1 instruction cache",
	  LOAD | PREFETCH },
	{ { "LLC", "L2" }, "last-level cache", ANY },
	{ { "dTLB", "d-tlb", "Data-TLB" }, "data TLB", ANY },
	{ { "iTLB", "i-tlb", "Instruction-TLB" }, "instruction TLB", LOAD },
	{ { "branch", "bpu", "btb", "bpc" }, "branch predictor", LOAD },
	{ { "node" }, "local NUMA node", ANY },
};

static const struct cache_word operations[] = {
	{ { "load", "loads", "read" }, "Loads", 0 },
	{ { "store", "stores", "write" }, "Stores", 0 },
	{ { "prefetch", "prefetches", "speculative-read", "speculative-load" }, "Prefetches", 0 },
};

static const struct cache_word results[] = {
	{ { "refs", "Reference", "ops", "access" }, "reach", 0 },
	{ { "misses", "miss" }, "miss", 0 },
};

static uint64_t cache_config(unsigned cache, unsigned operation, unsigned result)
{
	return cache | operation << 8 | result << 16;
}

bool cache_event_next(unsigned *position, struct cache_event *event)
{
	for (;;) {
		unsigned result = *position % ARRAY_SIZE(results);
		unsigned operation = *position / ARRAY_SIZE(results) % ARRAY_SIZE(operations);
		unsigned cache = *position / ARRAY_SIZE(results) / ARRAY_SIZE(operations);
		bool is_miss = result == PERF_COUNT_HW_CACHE_RESULT_MISS;

		if (cache >= ARRAY_SIZE(caches))
			return false;
		++*position;
		if (!(caches[cache].operations & 1U << operation))
			continue;
		snprintf(event->name, sizeof(event->name), "%s-%s%s", caches[cache].spellings[0],
			 operations[operation].spellings[is_miss ? 0 : 1],
			 is_miss ? "-misses" : "");
		snprintf(event->description, sizeof(event->description), "%s that %s the %s",
			 operations[operation].meaning, results[result].meaning,
			 caches[cache].meaning);
		event->config = cache_config(cache, operation, result);
		return true;
	}
}

/* Steps over one of `words` and a dash after it. Gives the word's index, or -1. */
static int take_word(const char **text, const struct cache_word *words, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		for (const char *const *spelling = words[i].spellings; *spelling; spelling++) {
			size_t length = strlen(*spelling);

			if (strncasecmp(*text, *spelling, length) != 0)
				continue;
			const char *rest = *text + length;

			if (!rest[0] || (rest[0] == '-' && rest[1])) {
				*text = rest[0] ? rest + 1 : rest;
				return i;
			}
		}
	}
	return -1;
}

bool cache_event_parse(const char *name, uint64_t *config)
{
	int cache = take_word(&name, caches, ARRAY_SIZE(caches));
	int operation = take_word(&name, operations, ARRAY_SIZE(operations));
	int result = take_word(&name, results, ARRAY_SIZE(results));

	/* As in perf, these two come in either order, and either may be left out. */
	if (operation < 0)
		operation = take_word(&name, operations, ARRAY_SIZE(operations));
	if (operation < 0)
		operation = PERF_COUNT_HW_CACHE_OP_READ;
	if (result < 0)
		result = PERF_COUNT_HW_CACHE_RESULT_ACCESS;
	if (cache < 0 || *name || !(caches[cache].operations & 1U << operation))
		return false;
	*config = cache_config(cache, operation, result);
	return true;
}
