#include "stream/wait.h"

#include <string.h>

static const char *const names[WAIT_KIND_COUNT] = {
	[WAIT_UNKNOWN] = "",      [WAIT_LOCK] = "lock",           [WAIT_CONDITION] = "condition",
	[WAIT_DISK] = "disk",     [WAIT_NETWORK] = "network",     [WAIT_PIPE] = "pipe",
	[WAIT_POLL] = "poll",     [WAIT_SLEEP] = "sleep",         [WAIT_CHILD] = "child",
	[WAIT_SIGNAL] = "signal", [WAIT_STOPPED] = "stopped",     [WAIT_OTHER] = "other",
	[WAIT_CPU] = "cpu",       [WAIT_THROTTLED] = "throttled",
};

const char *wait_kind_name(enum wait_kind kind)
{
	return names[kind];
}

enum wait_kind wait_kind_of(struct label_set labels)
{
	const char *name = label_set_find(labels, WAIT_LABEL).text;
	enum wait_kind kind = WAIT_KIND_COUNT - 1;

	while (kind != WAIT_UNKNOWN && strcmp(names[kind], name) != 0)
		kind--;
	return kind;
}

uint64_t sample_duration(const struct stream_info *info, const struct event *event)
{
	const struct sample *sample = &event->sample;

	if (sample->counter >= info->counter_count || sample->group_size)
		return 0;
	enum counter_kind kind = info->counters[sample->counter].kind;

	return kind == COUNTER_OFF_CPU || kind == COUNTER_LOCK
		       ? min_u64(sample->period, event->time)
		       : 0;
}
