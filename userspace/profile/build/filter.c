#include "profile/build/filter.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#include "common/clock.h"
#include "common/text.h"
#include "profile/build/container.h"
#include "profile/fold/state_machine.h"
#include "stream/known_labels.h"
#include "stream/wait.h"
#include "target/resource.h"

void name_vector_deinit(name_vector *names)
{
	vector_for_each(name, names)
		free(*name);
	vector_deinit(names);
}

struct error *name_vector_add(name_vector *names, const char *text, size_t length)
{
	if (!length)
		return NULL;
	TRY_ALLOC(vector_reserve(names, names->count + 1));
	names->items[names->count] = strndup(text, length);
	TRY_ALLOC(names->items[names->count]);
	names->count++;
	return NULL;
}

void filter_deinit(struct filter *filter)
{
	name_vector_deinit(&filter->comms);
	name_vector_deinit(&filter->modules);
	name_vector_deinit(&filter->symbols);
	name_vector_deinit(&filter->cgroups);
	name_vector_deinit(&filter->containers);
	name_vector_deinit(&filter->processes);
	name_vector_deinit(&filter->services);
	name_vector_deinit(&filter->labels);
	vector_deinit(&filter->pids);
	vector_deinit(&filter->tids);
	vector_deinit(&filter->cpus);
	vector_deinit(&filter->times);
	if (filter->seen_keys)
		intern_table_deinit(filter->seen_keys);
	free(filter->seen_keys);
}

struct error *filter_add_label(struct filter *filter, const char *text)
{
	name_vector *names[BUILTIN_LABEL_COUNT + 1] = {
		[LABEL_COMM] = &filter->comms,           [LABEL_PROCESS] = &filter->processes,
		[LABEL_CGROUP] = &filter->cgroups,       [LABEL_CONTAINER] = &filter->containers,
		[BUILTIN_LABEL_COUNT] = &filter->labels,
	};
	interval_vector *ranges[BUILTIN_LABEL_COUNT + 1] = { [LABEL_PID] = &filter->pids,
							     [LABEL_TID] = &filter->tids,
							     [LABEL_CPU] = &filter->cpus };
	char key[LABEL_KEY_LIMIT + 1];
	struct label label;
	char *end;

	TRY(label_parse(text, key, &label));
	enum builtin_label builtin = builtin_label_find(key);
	bool is_stored = builtin == BUILTIN_LABEL_COUNT;
	uint64_t number = strtoull(label.text, &end, 10);

	if (!is_stored && !*label.text)
		return error_create("the label '%s' needs a value", key);
	if (ranges[builtin]) {
		if (!isdigit((unsigned char)*label.text) || *end || number > INT_MAX)
			return error_create("the label '%s' is a number, not '%s'", key,
					    label.text);
		TRY_ALLOC(vector_push(ranges[builtin], (struct interval){ number, number }));
		return NULL;
	}
	cleanup_free char *name = strdup(is_stored ? text : label.text);

	TRY_ALLOC(name && vector_push(names[builtin], name));
	if (is_stored)
		name[strlen(key)] = '\0';
	name = NULL;
	return NULL;
}

struct error *filter_add_services(struct filter *filter, const char *text)
{
	if (!*text)
		return error_create("--service needs a name");
	for (const char *part = text; *part; part += *part == ',') {
		size_t length = strcspn(part, ",");

		/* A longer one was stored cut. */
		TRY(name_vector_add(&filter->services, part,
				    min_u64(length, resource_kept_length(part))));
		part += length;
	}
	/* A process may have put commas in its name. */
	return strchr(text, ',')
		       ? name_vector_add(&filter->services, text, resource_kept_length(text))
		       : NULL;
}

static void start_flag(struct buffer *out, const char *flag)
{
	buffer_printf(out, "%s%s", out->size ? " " : "", flag);
}

static void describe_names(struct buffer *out, const char *flag, const name_vector *names)
{
	vector_for_each(name, names) {
		if (name == names->items)
			start_flag(out, flag);
		else
			buffer_printf(out, ",");
		text_append_printable(out, *name);
	}
}

static void describe_numbers(struct buffer *out, const char *flag, const interval_vector *ranges)
{
	vector_for_each(range, ranges) {
		if (range == ranges->items)
			start_flag(out, flag);
		else
			buffer_printf(out, ",");
		buffer_printf(out, "%" PRIu64, range->first);
		if (range->last != range->first)
			buffer_printf(out, "-%" PRIu64, range->last);
	}
}

static void describe_label(struct buffer *out, const char *key, const char *value)
{
	start_flag(out, "--label ");
	text_append_printable(out, key);
	buffer_printf(out, "=");
	text_append_printable(out, value);
}

/* With as many decimals as it takes. */
static void describe_fraction(struct buffer *out, uint64_t time)
{
	uint64_t fraction = time % SECOND;
	int digits = 9;

	for (; fraction && fraction % 10 == 0; fraction /= 10)
		digits--;
	if (fraction)
		buffer_printf(out, ".%0*" PRIu64, digits, fraction);
}

static void describe_seconds(struct buffer *out, uint64_t time)
{
	if (!time || time == UINT64_MAX)
		return;
	buffer_printf(out, "%" PRIu64, (uint64_t)(time / SECOND));
	describe_fraction(out, time);
}

static void describe_moment(struct buffer *out, const char *flag, uint64_t wall_time)
{
	time_t seconds = wall_time / SECOND;
	struct tm local;
	char clock[32];

	if (!wall_time || !localtime_r(&seconds, &local))
		return;
	start_flag(out, flag);
	strftime(clock, sizeof(clock), "%FT%T", &local);
	buffer_printf(out, "%s", clock);
	describe_fraction(out, wall_time);
	strftime(clock, sizeof(clock), "%z", &local);
	buffer_printf(out, "%s", clock);
}

void filter_describe(const struct filter *filter, struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer text = {};

	describe_names(&text, "--service ", &filter->services);
	describe_names(&text, "--comms ", &filter->comms);
	describe_numbers(&text, "--pid ", &filter->pids);
	describe_numbers(&text, "--tid ", &filter->tids);
	describe_numbers(&text, "--cpu ", &filter->cpus);
	describe_names(&text, "--dsos ", &filter->modules);
	describe_names(&text, "--symbols ", &filter->symbols);
	describe_names(&text, "--cgroup ", &filter->cgroups);
	describe_names(&text, "--container ", &filter->containers);
	vector_for_each(name, &filter->processes)
		describe_label(&text, "process", *name);
	vector_for_each(key, &filter->labels)
		describe_label(&text, *key, *key + strlen(*key) + 1);
	vector_for_each(range, &filter->times) {
		start_flag(&text, range == filter->times.items ? "--time " : "");
		describe_seconds(&text, range->first);
		buffer_printf(&text, ",");
		describe_seconds(&text, range->last);
	}
	describe_moment(&text, "--since ", filter->since);
	describe_moment(&text, "--until ", filter->until);
	buffer_printf(out, "%s", text.size ? (const char *)text.data : "");
	out->failed |= text.failed;
}

static bool allows_number(const interval_vector *ranges, uint64_t number)
{
	vector_for_each(range, ranges) {
		if (number >= range->first && number <= range->last)
			return true;
	}
	return !ranges->count;
}

static bool allows_name(const name_vector *names, const char *name,
			bool (*matches)(const char *name, const char *wanted))
{
	vector_for_each(wanted, names) {
		if (name && matches(name, *wanted))
			return true;
	}
	return !names->count;
}

static bool is_equal(const char *name, const char *wanted)
{
	return strcmp(name, wanted) == 0;
}

static bool module_matches(const char *path, const char *wanted)
{
	return is_equal(path, wanted) || is_equal(text_base_name(path), wanted);
}

bool function_name_matches(const char *name, const char *wanted)
{
	/* Parameters, a tier, or the place of a JavaScript function. */
	static const char *const endings[] = { "(", " (", " [", " /", " file:", " node:" };
	bool is_python = text_starts_with(name, "py::");

	if (is_python && !text_starts_with(wanted, "py::"))
		name += strlen("py::");
	if (!text_starts_with(name, wanted))
		return state_machine_is_shown_as(wanted, name);
	const char *rest = name + strlen(wanted);

	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		if (text_starts_with(rest, endings[i]))
			return true;
	}
	return !*rest || (is_python && *rest == ':');
}

static bool cgroup_matches(const char *path, const char *wanted)
{
	static const char mount[] = "/sys/fs/cgroup";

	if (text_starts_with(wanted, mount))
		wanted += strlen(mount);
	path += strspn(path, "/");
	wanted += strspn(wanted, "/");
	size_t length = strlen(wanted);

	while (length && wanted[length - 1] == '/')
		length--;
	return !length ||
	       (strncmp(path, wanted, length) == 0 && (!path[length] || path[length] == '/'));
}

static bool container_matches(const char *cgroup, const char *wanted)
{
	char id[CONTAINER_ID_LENGTH + 1];

	return container_id_from_cgroup(cgroup, id) && text_starts_with(id, wanted);
}

static bool allows_labels(const name_vector *wanted, struct label_set labels)
{
	vector_for_each(key, wanted) {
		const char *value = label_set_find(labels, *key).text;
		bool is_met = false;

		vector_for_each(other, wanted)
			is_met |= is_equal(*other, *key) &&
				  is_equal(value, *other + strlen(*other) + 1);
		if (!is_met)
			return false;
	}
	return true;
}

static void note_keys(struct intern_table *keys, struct label_set labels)
{
	for (struct label label; label_set_next(&labels, &label);)
		intern_string(keys, label.key);
}

bool filter_chooses_tasks(const struct filter *filter)
{
	return filter->pids.count || filter->tids.count || filter->comms.count ||
	       filter->processes.count || filter->labels.count || filter->cgroups.count ||
	       filter->containers.count || filter->services.count;
}

static bool allows_service(const struct filter *filter, const struct sample *sample)
{
	return !filter->services.count ||
	       allows_name(&filter->services, label_set_find(sample->labels, SERVICE_LABEL).text,
			   is_equal);
}

bool filter_allows_task(const struct filter *filter, const struct event *event)
{
	const struct sample *sample = &event->sample;

	return allows_number(&filter->pids, event->pid) &&
	       allows_number(&filter->tids, event->tid) &&
	       (allows_name(&filter->comms, sample->thread_name, is_equal) ||
		allows_name(&filter->comms, sample->process_name, is_equal)) &&
	       allows_name(&filter->processes, sample->process_name, is_equal) &&
	       allows_labels(&filter->labels, sample->labels) && allows_service(filter, sample) &&
	       allows_name(&filter->cgroups, sample->cgroup, cgroup_matches) &&
	       allows_name(&filter->containers, sample->cgroup, container_matches);
}

bool filter_allows_module(const struct filter *filter, const char *path)
{
	return allows_name(&filter->modules, path, module_matches);
}

bool filter_allows_symbol(const struct filter *filter, const char *name)
{
	return allows_name(&filter->symbols, name, function_name_matches);
}

struct error *filter_check_stream(const struct filter *filter, const struct stream_info *info)
{
	if ((filter->since || filter->until || filter->times.count) && info->counter_count &&
	    info->counters[0].is_summed)
		return error_from_errno(
			ENOTSUP,
			"cannot choose a time in folded stacks or pprof, which hold only sums");
	if ((filter->since || filter->until) && !info->anchor_wall_time)
		return error_create("the recording has no wall-clock time for --since and --until; "
				    "use --time");
	return NULL;
}

static bool allows_time(const struct filter *filter, const struct stream_info *info, uint64_t time)
{
	uint64_t wall_time = time - info->anchor_time + info->anchor_wall_time;

	return allows_number(&filter->times, time) && wall_time >= filter->since &&
	       (!filter->until || wall_time < filter->until);
}

/* The first range that has time after `start`. They may overlap, and come in any order. */
static struct interval next_range(const interval_vector *ranges, uint64_t start)
{
	struct interval next = { ranges->count ? UINT64_MAX : 0, UINT64_MAX };

	vector_for_each(range, ranges) {
		if (range->last > start && range->first < next.first)
			next = *range;
	}
	return next;
}

/* Leaves a wait the part that the filter allows, and moves it to that part's end. */
static bool cut_to_time(const struct filter *filter, const struct stream_info *info,
			struct event *event)
{
	uint64_t duration = sample_duration(info, event);

	if (!duration)
		return allows_time(filter, info, event->time);
	uint64_t wall_end = event->time - info->anchor_time + info->anchor_wall_time;
	uint64_t after_until = filter->until ? wall_end - min_u64(wall_end, filter->until) : 0;
	uint64_t after_since =
		filter->since ? wall_end - min_u64(wall_end, filter->since) : duration;
	uint64_t start = event->time - min_u64(duration, after_since);
	uint64_t end = event->time - min_u64(duration, after_until);
	uint64_t kept = 0;
	uint64_t kept_end = 0;

	for (struct interval range; start < end; start = range.last) {
		range = next_range(&filter->times, start);
		if (range.first >= end)
			break;
		kept_end = min_u64(range.last, end);
		kept += kept_end - min_u64(max_u64(range.first, start), kept_end);
	}
	if (kept && kept < duration) {
		event->sample.period = kept;
		event->time = kept_end;
	}
	return kept;
}

static enum verdict judge_leaf(const struct filter *filter, const struct sample *sample)
{
	const struct site *leaf = sample_leaf(sample);
	CLEANUP(buffer_deinit) struct buffer name = {};

	if (!filter_allows_module(filter, leaf->module ? leaf->module->path : "[unknown]"))
		return VERDICT_HIDE;
	if (filter_allows_symbol(filter, leaf->symbol ? leaf->symbol->name : NULL) ||
	    (leaf->symbol && filter_allows_symbol(filter, site_source_name(leaf, &name))))
		return VERDICT_KEEP;
	return !leaf->symbol && leaf->module && leaf->module->kind == MODULE_JIT ? VERDICT_IF_NAMED
										 : VERDICT_HIDE;
}

static enum verdict judge_sample(const struct filter *filter, struct event *event)
{
	struct sample *sample = &event->sample;

	if (!allows_number(&filter->cpus, event->cpu))
		return VERDICT_DROP;
	if (!filter_allows_task(filter, event))
		return filter->drops_other_tasks || !allows_service(filter, sample) ? VERDICT_DROP
										    : VERDICT_HIDE;
	if (filter->max_stack && sample->depth > filter->max_stack) {
		sample->depth = filter->max_stack;
		sample->kernel_depth = min_u64(sample->kernel_depth, sample->depth);
		sample->truncation = TRUNCATION_DEPTH;
	}
	return filter->modules.count || filter->symbols.count ? judge_leaf(filter, sample)
							      : VERDICT_KEEP;
}

enum verdict filter_apply(const struct filter *filter, const struct stream_info *info,
			  struct event *event)
{
	switch (event->kind) {
	case EVENT_SAMPLE:
		if (filter->seen_keys)
			note_keys(filter->seen_keys, event->sample.labels);
		return cut_to_time(filter, info, event) ? judge_sample(filter, event)
							: VERDICT_DROP;
	case EVENT_RUNTIME:
		return allows_time(filter, info, event->time) &&
				       allows_number(&filter->pids, event->pid)
			       ? VERDICT_KEEP
			       : VERDICT_DROP;
	default:
		/* A tally has the time when a loss was noticed, not when it happened, so keep all.
		 */
		return VERDICT_KEEP;
	}
}

struct filter_stage {
	struct sink sink;
	const struct filter *filter;
	const struct stream_info *info;
};

static struct error *stage_begin(struct sink *sink, const struct stream_info *info)
{
	struct filter_stage *stage = container_of(sink, struct filter_stage, sink);

	stage->info = info;
	return filter_check_stream(stage->filter, info);
}

static struct error *stage_consume(struct sink *sink, struct event *event)
{
	struct filter_stage *stage = container_of(sink, struct filter_stage, sink);

	if (filter_apply(stage->filter, stage->info, event) != VERDICT_KEEP)
		return NULL;
	return sink_consume(sink->next, event);
}

struct error *filter_stage_create(const struct filter *filter, struct sink *next, struct sink **out)
{
	struct filter_stage stage = { SINK(next, .begin = stage_begin, .consume = stage_consume,
					   .destroy = sink_free),
				      filter };

	return sink_create(&stage, sizeof(stage), out);
}
