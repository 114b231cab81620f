#include "profile/build/census.h"

#include "common/suggestion.h"
#include "common/text.h"
#include "profile/build/container.h"
#include "profile/fold/state_machine.h"
#include "stream/known_labels.h"
#include "stream/wait.h"

#define MAX_COUNTED_VALUES 65536 /* for each flag */
#define MAX_LISTED_VALUES 20

enum criterion {
	BY_SERVICE,
	BY_COMM,
	BY_PROCESS,
	BY_PID,
	BY_TID,
	BY_CPU,
	BY_CGROUP,
	BY_CONTAINER,
	BY_LABEL,
	BY_MODULE,
	BY_SYMBOL,
	BY_TIME,
	BY_WALL_TIME,
	CRITERION_COUNT,
};

struct tally_of_values {
	struct filter alone;      /* this criterion, borrowed from the whole filter */
	const name_vector *names; /* its list, if that is of names */
	bool is_unmet;
	struct intern_table values;
	u64_vector samples; /* for each of those */
};

struct census {
	struct sink sink;
	const struct filter *filter;
	const struct stream_info *info;
	struct tally_of_values criteria[CRITERION_COUNT];
	bool has_samples;
	bool has_match;
	bool lacks_cpus;
	struct interval times;
	struct interval wall_times;
	struct buffer text;
};

static struct error *count_value(struct tally_of_values *tally, const char *value, uint64_t samples)
{
	size_t count = tally->samples.count;

	if (!value || !*value)
		return NULL;
	if (count == MAX_COUNTED_VALUES &&
	    intern_find(&tally->values, value, strlen(value)) == INTERN_FAILED)
		return NULL;
	uint32_t id = intern_string(&tally->values, value);

	TRY_ALLOC(id != INTERN_FAILED && (id < count || vector_push(&tally->samples, 0)));
	tally->samples.items[id] += samples;
	return NULL;
}

/* The sample's value for the criterion, or NULL. It holds until `text` changes. */
static const char *value_of(const struct event *event, enum criterion criterion,
			    struct buffer *text)
{
	const struct sample *sample = &event->sample;
	const struct site *leaf = sample_leaf(sample);
	char id[CONTAINER_ID_LENGTH + 1];

	text->size = 0;
	switch (criterion) {
	case BY_SERVICE:
		return label_set_find(sample->labels, SERVICE_LABEL).text;
	case BY_COMM:
		return sample->thread_name;
	case BY_PROCESS:
		return sample->process_name;
	case BY_PID:
		buffer_printf(text, "%d (%s)", event->pid, sample->process_name);
		break;
	case BY_TID:
		buffer_printf(text, "%d (%s)", event->tid, sample->thread_name);
		break;
	case BY_CPU:
		if (event->cpu != UNKNOWN_CPU)
			buffer_printf(text, "%d", event->cpu);
		break;
	case BY_CGROUP:
		return sample->cgroup;
	case BY_CONTAINER:
		if (sample->cgroup && container_id_from_cgroup(sample->cgroup, id))
			buffer_printf(text, "%.*s", CONTAINER_SHORT_ID_LENGTH, id);
		break;
	case BY_MODULE:
		return leaf->module ? text_base_name(leaf->module->path) : "[unknown]";
	case BY_SYMBOL:
		return leaf->symbol ? site_source_name(leaf, text) : NULL;
	default:
		break;
	}
	return text->size && !text->failed ? (const char *)text->data : NULL;
}

static struct error *count_labels(struct census *census, const struct sample *sample)
{
	struct label_set labels = sample->labels;

	for (struct label label; label_set_next(&labels, &label);) {
		vector_for_each(key, &census->filter->labels) {
			if (strcmp(*key, label.key) != 0)
				continue;
			census->text.size = 0;
			buffer_printf(&census->text, "%s=%s", label.key, label.text);
			TRY_ALLOC(!census->text.failed);
			TRY(count_value(&census->criteria[BY_LABEL], (char *)census->text.data,
					sample_count(sample)));
			break;
		}
	}
	return NULL;
}

/* On a copy, since a filter may cut the sample. */
static bool keeps(const struct census *census, const struct filter *filter, struct event event)
{
	return filter_apply(filter, census->info, &event) == VERDICT_KEEP;
}

static void widen(struct interval *span, uint64_t time)
{
	*span = (struct interval){ min_u64(span->first, time), max_u64(span->last, time) };
}

static void widen_times(struct census *census, uint64_t time)
{
	widen(&census->times, time);
	widen(&census->wall_times,
	      time - census->info->anchor_time + census->info->anchor_wall_time);
}

static struct error *count_sample(struct census *census, const struct event *event)
{
	const struct stream_info *info = census->info;
	const struct sample *sample = &event->sample;

	census->has_samples = true;
	census->has_match = keeps(census, census->filter, *event);
	census->lacks_cpus |= event->cpu == UNKNOWN_CPU;
	widen_times(census, event->time - sample_duration(info, event));
	widen_times(census, event->time);
	for (enum criterion i = 0; i < CRITERION_COUNT; i++) {
		struct tally_of_values *tally = &census->criteria[i];

		tally->is_unmet = tally->is_unmet && !keeps(census, &tally->alone, *event);
		if (!tally->is_unmet)
			continue;
		TRY(count_value(tally, value_of(event, i, &census->text), sample_count(sample)));
		if (i == BY_COMM && strcmp(sample->process_name, sample->thread_name) != 0)
			TRY(count_value(tally, sample->process_name, sample_count(sample)));
		if (i == BY_LABEL)
			TRY(count_labels(census, sample));
	}
	return NULL;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct census *census = container_of(sink, struct census, sink);

	if (!census->has_match && event->kind == EVENT_SAMPLE)
		TRY(count_sample(census, event));
	if (event->kind == EVENT_LATE_NAME && census->filter->symbols.count)
		census->has_match |=
			filter_allows_symbol(census->filter, event->late_name->symbol->name);
	return sink_consume(sink->next, event);
}

#define TAKE_CRITERION(index, list)                                                                \
	(census->criteria[index].alone.list = filter->list,                                        \
	 census->criteria[index].is_unmet = filter->list.count)
#define TAKE_NAMES(index, list)                                                                    \
	(TAKE_CRITERION(index, list), census->criteria[index].names = &filter->list)

static void split_filter(struct census *census)
{
	const struct filter *filter = census->filter;

	TAKE_NAMES(BY_SERVICE, services);
	TAKE_NAMES(BY_COMM, comms);
	TAKE_NAMES(BY_PROCESS, processes);
	TAKE_NAMES(BY_CGROUP, cgroups);
	TAKE_NAMES(BY_CONTAINER, containers);
	TAKE_NAMES(BY_MODULE, modules);
	TAKE_NAMES(BY_SYMBOL, symbols);
	TAKE_CRITERION(BY_PID, pids);
	TAKE_CRITERION(BY_TID, tids);
	TAKE_CRITERION(BY_CPU, cpus);
	TAKE_CRITERION(BY_LABEL, labels);
	TAKE_CRITERION(BY_TIME, times);
	census->criteria[BY_WALL_TIME].alone =
		(struct filter){ .since = filter->since, .until = filter->until };
	census->criteria[BY_WALL_TIME].is_unmet = filter->since || filter->until;
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	container_of(sink, struct census, sink)->info = info;
	return NULL;
}

struct error *census_create(const struct filter *filter, struct census **out)
{
	struct census *census = calloc(1, sizeof(*census));

	TRY_ALLOC(census);
	census->filter = filter;
	census->times.first = census->wall_times.first = UINT64_MAX;
	split_filter(census);
	*out = census;
	return NULL;
}

void census_destroy(struct census *census)
{
	if (!census)
		return;
	for (enum criterion i = 0; i < CRITERION_COUNT; i++) {
		intern_table_deinit(&census->criteria[i].values);
		vector_deinit(&census->criteria[i].samples);
	}
	buffer_deinit(&census->text);
	free(census);
}

struct sink *census_stage(struct census *census, struct sink *next)
{
	census->sink = SINK(next, .begin = begin, .consume = consume);
	return &census->sink;
}

struct error *census_count_frames(struct census *census, const struct profile *profile)
{
	struct tally_of_values *modules = &census->criteria[BY_MODULE];
	struct tally_of_values *symbols = &census->criteria[BY_SYMBOL];

	vector_for_each(entry, &profile->entries) {
		struct profile_stack stack = profile_stack(profile, entry->stack);

		census->has_samples = true;
		for (size_t i = 0; i < stack.depth && !census->has_match; i++) {
			const struct profile_function *function =
				profile_function_at(profile, stack.locations[i]);
			const char *name = profile_string(profile, function->name);
			const char *path = profile_string(
				profile, profile->modules.items[function->module].path);
			bool has_module = filter_allows_module(census->filter, path);
			bool has_symbol = filter_allows_symbol(census->filter, name);
			uint64_t own_samples = i ? 0 : entry->amount.samples;

			census->has_match = has_module && has_symbol;
			modules->is_unmet &= !has_module;
			symbols->is_unmet &= !has_symbol;
			TRY(count_value(modules, text_base_name(path), own_samples));
			TRY(count_value(symbols, name, own_samples));
		}
	}
	return NULL;
}

static int compare_by_samples(const void *first, const void *second, void *context)
{
	const u64_vector *samples = context;
	uint32_t a = *(const uint32_t *)first;
	uint32_t b = *(const uint32_t *)second;

	return compare_u64(samples->items[b], samples->items[a]) ?: compare_u64(a, b);
}

/* The most sampled first. */
static struct error *list_values(const struct tally_of_values *tally, struct buffer *out)
{
	struct suggestion suggestion = { .word = tally->names ? tally->names->items[0] : "" };
	CLEANUP(vector_deinit) u32_vector order = {};

	for (uint32_t id = 0; id < tally->samples.count; id++) {
		TRY_ALLOC(vector_push(&order, id));
		suggestion_consider(&suggestion, intern_get(&tally->values, id));
	}
	vector_sort_with(&order, compare_by_samples, (void *)&tally->samples);
	buffer_printf(out, "it has %s", order.count ? "" : "none");
	for (size_t i = 0; i < min_u64(order.count, MAX_LISTED_VALUES); i++)
		buffer_printf(out, "%s%s", i ? ", " : "",
			      (const char *)intern_get(&tally->values, order.items[i]));
	if (order.count > MAX_LISTED_VALUES)
		buffer_printf(out, " and %zu more", order.count - MAX_LISTED_VALUES);
	if (*suggestion.best)
		buffer_printf(out, "; did you mean '%s'?", suggestion.best);
	return NULL;
}

static struct error *describe_choices(const struct census *census, enum criterion criterion,
				      struct buffer *out)
{
	struct interval times = census->times;

	if (criterion == BY_CPU && census->lacks_cpus) {
		buffer_printf(out, "they have no CPU numbers; use perf record --sample-cpu");
	} else if (criterion == BY_TIME) {
		buffer_printf(out, "it spans ");
		filter_describe(&(struct filter){ .times = { &times, 1, 1 } }, out);
	} else if (criterion == BY_WALL_TIME) {
		buffer_printf(out, "it spans ");
		filter_describe(&(struct filter){ .since = census->wall_times.first,
						  .until = census->wall_times.last + 1 },
				out);
	} else {
		TRY(list_values(&census->criteria[criterion], out));
	}
	/* An agent's files that lack the service were not read. */
	if (criterion == BY_SERVICE)
		buffer_printf(out, " (--sort service lists all)");
	return NULL;
}

struct error *census_explain(const struct census *census, const char *title,
			     const struct logger *logger)
{
	CLEANUP(buffer_deinit) struct buffer line = {};

	if (!census->has_samples || census->has_match)
		return NULL;
	for (enum criterion i = 0; i < CRITERION_COUNT; i++) {
		if (!census->criteria[i].is_unmet)
			continue;
		line.size = 0;
		filter_describe(&census->criteria[i].alone, &line);
		buffer_printf(&line, " matches none of the samples in %s; ", title);
		TRY(describe_choices(census, i, &line));
		TRY_ALLOC(!line.failed);
		log_warning(logger, "%s", (const char *)line.data);
	}
	if (line.size)
		return NULL;
	filter_describe(census->filter, &line);
	TRY_ALLOC(!line.failed);
	log_warning(logger, "each of %s matches samples in %s, but none matches them all",
		    (const char *)line.data, title);
	return NULL;
}
