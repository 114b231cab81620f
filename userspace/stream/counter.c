#include "stream/counter.h"

#include <string.h>

#include "common/hash.h"

/* A PMU's own events have no portable encoding, so only their names say what they count. */
static enum counter_role named_role(const char *name)
{
	static const struct {
		const char *word;
		enum counter_role role;
	} words[] = {
		{ "miss", ROLE_OTHER_MISSES },
		{ "refill", ROLE_OTHER_MISSES },
		{ "/instructions", ROLE_INSTRUCTIONS },
		{ "inst_retired", ROLE_INSTRUCTIONS },
		{ "instructions_retired", ROLE_INSTRUCTIONS },
		{ "retired_instructions", ROLE_INSTRUCTIONS },
		{ "/cycles", ROLE_CYCLES },
		{ "cpu-cycles", ROLE_CYCLES },
		{ "cpu_cycles", ROLE_CYCLES },
		{ "unhalted_core_cycles", ROLE_CYCLES },
		{ "cycles_not_in_halt", ROLE_CYCLES },
	};

	for (size_t i = 0; name && i < ARRAY_SIZE(words); i++) {
		const char *found = strcasestr(name, words[i].word);

		/* BR_INST_RETIRED and MEM_INST_RETIRED count only some instructions. */
		if (found &&
		    (words[i].role == ROLE_OTHER_MISSES || found == name || found[-1] != '_'))
			return words[i].role;
	}
	return ROLE_OTHER;
}

static enum counter_role role_of(const struct counter_info *counter)
{
	static const enum counter_role generic[PERF_COUNT_HW_MAX] = {
		[PERF_COUNT_HW_CPU_CYCLES] = ROLE_CYCLES,
		[PERF_COUNT_HW_INSTRUCTIONS] = ROLE_INSTRUCTIONS,
		[PERF_COUNT_HW_CACHE_REFERENCES] = ROLE_CACHE_REFERENCES,
		[PERF_COUNT_HW_CACHE_MISSES] = ROLE_CACHE_MISSES,
		[PERF_COUNT_HW_BRANCH_INSTRUCTIONS] = ROLE_BRANCHES,
		[PERF_COUNT_HW_BRANCH_MISSES] = ROLE_BRANCH_MISSES,
	};
	uint32_t config = counter->attr.config; /* the high half names a hybrid CPU's PMU */

	switch (counter->attr.type) {
	case PERF_TYPE_HARDWARE:
		return config < ARRAY_SIZE(generic) ? generic[config] : ROLE_OTHER;
	case PERF_TYPE_HW_CACHE:
		return (config >> 16 & 0xff) == PERF_COUNT_HW_CACHE_RESULT_MISS ? ROLE_OTHER_MISSES
										: ROLE_OTHER;
	case PERF_TYPE_SOFTWARE:
		return config == PERF_COUNT_SW_DUMMY ? ROLE_DUMMY : ROLE_OTHER;
	case PERF_TYPE_TRACEPOINT:
		return ROLE_OTHER;
	default:
		return named_role(counter->name);
	}
}

void counter_classify(struct counter_info *counter)
{
	uint32_t type = counter->attr.type;
	uint32_t config = counter->attr.config;

	assert(counter->kind == COUNTER_PERF_EVENT);
	counter->role = role_of(counter);
	counter->unit = counter->role == ROLE_CYCLES ? UNIT_CYCLES : UNIT_OCCURRENCES;
	/* The generic events from bus-cycles to ref-cycles all count cycles of some sort. */
	if (type == PERF_TYPE_HARDWARE && config >= PERF_COUNT_HW_BUS_CYCLES &&
	    config <= PERF_COUNT_HW_REF_CPU_CYCLES)
		counter->unit = UNIT_CYCLES;
	if (type == PERF_TYPE_SOFTWARE &&
	    (config == PERF_COUNT_SW_CPU_CLOCK || config == PERF_COUNT_SW_TASK_CLOCK))
		counter->unit = UNIT_NANOSECONDS;
}

size_t counters_of_kind(enum counter_kind kind, uint32_t index, struct counter_info *out)
{
	static const struct counter_info all[] = {
		{ "alloc",
		  { .sample_type = PERF_SAMPLE_ADDR },
		  .is_read = true,
		  .kind = COUNTER_ALLOCATION,
		  .unit = UNIT_BYTES },
		{ "alloc-objects", .is_read = true, .kind = COUNTER_ALLOCATION },
		{ "lock", .kind = COUNTER_LOCK, .unit = UNIT_NANOSECONDS },
		{ "exception", .kind = COUNTER_EXCEPTION },
	};
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		if (all[i].kind != kind)
			continue;
		out[count] = all[i];
		out[count].attr.type = PERF_TYPE_SOFTWARE;
		out[count].attr.config = PERF_COUNT_SW_BPF_OUTPUT;
		out[count++].leader = index;
	}
	return count;
}

uint32_t counter_find(const struct counter_info *counters, uint32_t count, enum counter_kind kind)
{
	uint32_t index = 0;

	while (index < count && counters[index].kind != kind)
		index++;
	return index;
}

uint64_t allocation_objects(uint64_t bytes, uint64_t size, uint64_t time)
{
	if (!size || size >= bytes)
		return 1;
	return bytes / size + (hash_unseeded(time, size) % size < bytes % size);
}

const char *counter_kind_name(enum counter_kind kind)
{
	static const char *const names[COUNTER_UNKNOWN + 1] = {
		"perf_event", "off_cpu", "wall_clock", "allocation", "lock", "exception", "unknown",
	};

	return names[kind];
}

const char *counter_unit_name(enum counter_unit unit)
{
	static const char *const names[UNIT_COUNT] = { "occurrences", "cycles", "nanoseconds",
						       "bytes" };

	return names[unit];
}

const char *counter_unit_name_or(enum counter_unit unit, const char *otherwise)
{
	return unit == UNIT_NANOSECONDS || unit == UNIT_BYTES ? counter_unit_name(unit) : otherwise;
}

size_t counter_ratios(const enum counter_role *roles, size_t count, struct ratio out[MAX_RATIOS])
{
	static const char per_thousand[] = " per 1000 instructions";
	static const struct {
		enum counter_role numerator;
		enum counter_role denominator;
		struct ratio ratio;
	} rules[] = {
		{ ROLE_INSTRUCTIONS, ROLE_CYCLES, { "ipc", " IPC", 0, 0, 1, true } },
		{ ROLE_CACHE_MISSES, ROLE_INSTRUCTIONS, { "mpki", per_thousand, 0, 0, 1e3, true } },
		{ ROLE_BRANCH_MISSES,
		  ROLE_INSTRUCTIONS,
		  { "mpki", per_thousand, 0, 0, 1e3, true } },
		{ ROLE_OTHER_MISSES, ROLE_INSTRUCTIONS, { "mpki", per_thousand, 0, 0, 1e3, true } },
		{ ROLE_CACHE_MISSES,
		  ROLE_CACHE_REFERENCES,
		  { "miss_percent", "% of cache references", 0, 0, 100, false } },
		{ ROLE_BRANCH_MISSES,
		  ROLE_BRANCHES,
		  { "miss_percent", "% of branches", 0, 0, 100, false } },
	};
	size_t found = 0;

	for (size_t rule = 0; rule < ARRAY_SIZE(rules); rule++) {
		size_t denominator = 0;

		while (denominator < count && roles[denominator] != rules[rule].denominator)
			denominator++;
		for (size_t i = 0; denominator < count && i < count && found < MAX_RATIOS; i++) {
			if (roles[i] != rules[rule].numerator)
				continue;
			out[found] = rules[rule].ratio;
			out[found].numerator = i;
			out[found++].denominator = denominator;
		}
	}
	return found;
}
