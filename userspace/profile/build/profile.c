#include "profile/build/profile.h"

#include "profile/build/locator.h"
#include "stream/wait.h"

#define MAX_STEPS_OF_A_WAIT 100000

struct builder {
	struct profile profile;
	struct sink sink;
	struct locator *locator;
	struct id_memo whole_stacks; /* our id plus 1, for each stack of the stream */
	struct id_memo cut_stacks;
	/* Most stacks have one entry. The newest is found at once, and the others by their key. */
	u32_vector newest_entries; /* for each stack */
	struct intern_table entry_keys;
	struct intern_table hosts;

	const struct stream_info *info;
	uint32_t events[MAX_COUNTERS]; /* for each counter of the stream */
};

static struct builder *builder_of(struct profile *profile)
{
	return container_of(profile, struct builder, profile);
}

static struct error *add_string(struct profile *profile, const char *text, uint32_t *id)
{
	*id = intern_string(&profile->strings, text ? text : "");
	return *id == INTERN_FAILED ? error_no_memory() : NULL;
}

/* An event that a stream lists twice, as in `-e cycles,cycles`, must stay two events. */
static bool is_taken(const struct builder *builder, uint32_t counter, uint32_t event)
{
	const struct counter_info *counters = builder->info->counters;

	for (uint32_t i = 0; i < counter; i++) {
		if (builder->events[i] == event &&
		    counters[i].attr.type == counters[counter].attr.type &&
		    counters[i].attr.config == counters[counter].attr.config)
			return true;
	}
	return false;
}

static struct error *add_event(struct builder *builder, uint32_t counter)
{
	struct profile *profile = &builder->profile;
	struct profile_event event = { .info = builder->info->counters[counter] };
	uint32_t *id = &builder->events[counter];

	event.info.name = intern_copy(&profile->strings, event.info.name ? event.info.name : "");
	TRY_ALLOC(event.info.name);
	for (*id = 0; *id < profile->events.count; ++*id) {
		const struct counter_info *known = &profile->events.items[*id].info;

		if (known->name == event.info.name && known->unit == event.info.unit &&
		    !is_taken(builder, counter, *id))
			return NULL;
	}
	if (*id == MAX_COUNTERS)
		return error_create("a profile holds at most %d events", MAX_COUNTERS);
	event.info.leader = event.info.leader < counter ? builder->events[event.info.leader] : *id;
	TRY_ALLOC(vector_push(&profile->events, event));
	return NULL;
}

static struct error *describe_origin(struct profile *profile, const struct stream_info *info)
{
	CLEANUP(buffer_deinit) struct buffer line = {};

	for (const char *const *word = info->command_line; word && *word; word++)
		buffer_printf(&line, "%s%s", line.size ? " " : "", *word);
	TRY_ALLOC(!line.failed);
	profile->has_wall_time = info->anchor_wall_time;
	TRY(add_string(profile, (const char *)line.data, &profile->command_line));
	return add_string(profile, info->machine, &profile->machine);
}

static struct error *add_host(struct builder *builder, const char *name)
{
	struct intern_table *hosts = &builder->hosts;
	char text[32];

	if (!name || !*name)
		return NULL;
	TRY_ALLOC(intern_copy(hosts, name));
	snprintf(text, sizeof(text), "%zu hosts", hosts->values.count);
	return add_string(&builder->profile, hosts->values.count == 1 ? name : text,
			  &builder->profile.hostname);
}

static uint64_t profile_time(const struct builder *builder, uint64_t time)
{
	const struct stream_info *info = builder->info;

	return builder->profile.has_wall_time ? time - info->anchor_time + info->anchor_wall_time
					      : time;
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct builder *builder = container_of(sink, struct builder, sink);
	struct profile *profile = &builder->profile;

	assert(info->counter_count <= MAX_COUNTERS);
	if (profile->options.filter)
		TRY(filter_check_stream(profile->options.filter, info));
	builder->info = info;
	for (uint32_t i = 0; i < info->counter_count; i++)
		TRY(add_event(builder, i));
	quality_next_stream(&profile->quality);
	paused_samples_next_stream(&profile->paused);
	TRY(add_host(builder, info->hostname));
	if (!profile->stream_count++) {
		TRY(describe_origin(profile, info));
		profile->clock_offset = profile_time(builder, 0);
	}
	profile->has_several_clocks |= profile_time(builder, 0) != profile->clock_offset;
	return NULL;
}

/* As in perf, steps are aligned to the clock of the samples. */
static uint64_t time_step(const struct builder *builder, uint64_t time)
{
	uint64_t step = builder->profile.options.time_step;

	return step ? (profile_time(builder, time) - builder->profile.clock_offset) / step : 0;
}

static struct error *add_context(struct builder *builder, const struct event *event, uint32_t *id)
{
	struct profile *profile = &builder->profile;
	uint32_t detail = profile->options.detail;
	struct label_set labels = event->sample.labels;
	struct profile_context context = {
		.pid = detail & (DETAIL_PROCESS | DETAIL_THREAD) ? event->pid : -1,
		.tid = detail & DETAIL_THREAD ? event->tid : -1,
		.cpu = detail & DETAIL_CPU ? event->cpu : UNKNOWN_CPU,
		.time_step =
			time_step(builder, event->time - sample_duration(builder->info, event)),
	};

	TRY(add_string(profile, event->sample.thread_name, &context.thread_name));
	if (detail & (DETAIL_PROCESS | DETAIL_THREAD))
		TRY(add_string(profile, event->sample.process_name, &context.process_name));
	if (detail & DETAIL_CGROUP)
		TRY(add_string(profile, event->sample.cgroup, &context.cgroup));
	if (detail & DETAIL_LABELS && labels.size)
		context.labels = intern(&profile->strings, labels.bytes, labels.size);
	TRY_ALLOC(context.labels != INTERN_FAILED);
	*id = intern(&profile->contexts, &context, sizeof(context));
	return *id == INTERN_FAILED ? error_no_memory() : NULL;
}

static struct error *add_stack(struct builder *builder, const struct sample *sample, uint32_t *id)
{
	struct id_memo *memo = sample->truncation ? &builder->cut_stacks : &builder->whole_stacks;
	uint32_t *known = memo_for_stack(memo, &sample->stack, sample->depth);
	struct profile_stack stack;

	TRY_ALLOC(known);
	*id = *known - 1;
	if (*known)
		return NULL;
	TRY(locator_locate(builder->locator, sample, &stack));
	TRY_ALLOC(vector_reserve(&builder->newest_entries, builder->newest_entries.count + 1));
	*id = intern(&builder->profile.stacks, stack.locations, stack.depth * sizeof(uint32_t));
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id == builder->newest_entries.count)
		builder->newest_entries.items[builder->newest_entries.count++] = UINT32_MAX;
	*known = *id + 1;
	return NULL;
}

static struct error *find_entry(struct builder *builder, const struct profile_entry *wanted,
				uint32_t *id)
{
	struct profile *profile = &builder->profile;
	uint32_t key[] = { wanted->stack, wanted->context, wanted->event };

	*id = builder->newest_entries.items[wanted->stack];
	if (*id < profile->entries.count && profile->entries.items[*id].event == wanted->event &&
	    profile->entries.items[*id].context == wanted->context)
		return NULL;
	TRY_ALLOC(vector_reserve(&profile->entries, profile->entries.count + 1));
	*id = intern(&builder->entry_keys, key, sizeof(key));
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id == profile->entries.count)
		profile->entries.items[profile->entries.count++] = *wanted;
	builder->newest_entries.items[wanted->stack] = *id;
	return NULL;
}

/* A group's sample is one sample for each member that counted something, as in perf. */
static struct amount member_amount(const struct sample *sample, uint32_t member)
{
	if (!sample->group_size)
		return amount_of(sample_count(sample), sample->period);
	return amount_of(sample->group_periods[member] != 0, sample->group_periods[member]);
}

static uint32_t member_count(const struct builder *builder, const struct sample *sample)
{
	uint32_t counters = builder->info->counter_count;

	if (sample->counter >= counters)
		return 0;
	return min_u64(max_u64(sample->group_size, 1), counters - sample->counter);
}

static struct error *add_to_timeline(struct builder *builder, uint32_t entry, uint32_t event,
				     uint64_t time, struct amount amount)
{
	struct profile *profile = &builder->profile;

	return timeline_add(&profile->timeline, entry, event, profile_time(builder, time), amount,
			    profile->events.items[event].info.kind == COUNTER_OFF_CPU);
}

static struct error *hide_sample(struct builder *builder, const struct event *event)
{
	const struct sample *sample = &event->sample;

	for (uint32_t i = 0; i < member_count(builder, sample); i++) {
		struct amount amount = member_amount(sample, i);
		uint32_t id = builder->events[sample->counter + i];

		amount_add(&builder->profile.events.items[id].hidden, amount);
		if (amount.samples)
			TRY(add_to_timeline(builder, HIDDEN_ENTRY, id, event->time, amount));
	}
	return NULL;
}

static struct error *keep_for_origins(struct profile *profile, const struct event *event,
				      uint32_t entry, struct amount amount)
{
	if (profile->events.items[profile->entries.items[entry].event].info.kind == COUNTER_OFF_CPU)
		return waits_add(&profile->waits, event, entry);
	return paused_samples_add(&profile->paused, event, entry, amount);
}

static struct error *add_sample(struct builder *builder, const struct event *event)
{
	struct profile *profile = &builder->profile;
	const struct sample *sample = &event->sample;
	uint64_t time = profile_time(builder, event->time);
	uint64_t start = time - sample_duration(builder->info, event);
	struct profile_entry wanted = {};

	profile->first_time = profile->entries.count ? min_u64(profile->first_time, start) : start;
	profile->last_time = max_u64(profile->last_time, time);
	TRY(add_stack(builder, sample, &wanted.stack));
	TRY(add_context(builder, event, &wanted.context));
	for (uint32_t i = 0; i < member_count(builder, sample); i++) {
		struct amount amount = member_amount(sample, i);
		uint32_t id;

		if (!amount.samples)
			continue;
		wanted.event = builder->events[sample->counter + i];
		TRY(find_entry(builder, &wanted, &id));
		amount_add(&profile->entries.items[id].amount, amount);
		amount_add(&profile->events.items[wanted.event].shown, amount);
		if (profile->options.detail & DETAIL_ORIGINS)
			TRY(keep_for_origins(profile, event, id, amount));
		TRY(add_to_timeline(builder, id, wanted.event, event->time, amount));
	}
	return NULL;
}

/* Whole, a long wait would look like a spike in one step of time. */
static struct error *add_in_steps(struct builder *builder, const struct event *event)
{
	uint64_t step = builder->profile.options.time_step;
	uint64_t duration = step ? sample_duration(builder->info, event) : 0;
	struct event piece = *event;

	if (!duration)
		return add_sample(builder, event);
	if (duration / step > MAX_STEPS_OF_A_WAIT)
		return error_create("a wait spans more than %d rows; give a longer --time-quantum",
				    MAX_STEPS_OF_A_WAIT);
	for (piece.time -= duration; duration; duration -= piece.sample.period) {
		uint64_t start = profile_time(builder, piece.time) - builder->profile.clock_offset;

		piece.sample.period = min_u64(duration, step - start % step);
		piece.time += piece.sample.period;
		TRY(add_sample(builder, &piece));
		piece.sample.flags |= SAMPLE_CONTINUES_WAIT;
	}
	return NULL;
}

static struct error *add(struct builder *builder, struct event *event)
{
	struct profile *profile = &builder->profile;
	const struct filter *filter = profile->options.filter;

	if (event->kind == EVENT_RUNTIME && profile->options.detail & DETAIL_ORIGINS)
		TRY(paused_samples_note(&profile->paused, event));
	enum verdict verdict = filter ? filter_apply(filter, builder->info, event) : VERDICT_KEEP;

	if (verdict == VERDICT_HIDE)
		TRY(hide_sample(builder, event));
	if (verdict == VERDICT_HIDE || verdict == VERDICT_DROP)
		return NULL;
	TRY(quality_count(&profile->quality, event));
	switch (event->kind) {
	case EVENT_SAMPLE:
		return add_in_steps(builder, event);
	case EVENT_LATE_NAME:
		return locator_apply_late_name(builder->locator, event->late_name);
	case EVENT_RUNTIME:
		return runtime_summary_add(&profile->runtime, event->pid,
					   profile_time(builder, event->time), &event->runtime);
	default:
		return NULL;
	}
}

static struct error *consume(struct sink *sink, struct event *event)
{
	TRY(add(container_of(sink, struct builder, sink), event));
	return sink_consume(sink->next, event);
}

/* --symbols kept unnamed JIT samples in case a late name matched. This hides the rest. */
static void hide_unmatched(struct profile *profile)
{
	vector_for_each(entry, &profile->entries) {
		const struct profile_function *leaf = profile_function_at(
			profile, *profile_stack(profile, entry->stack).locations);
		struct profile_event *event = &profile->events.items[entry->event];

		if (profile->modules.items[leaf->module].kind != MODULE_JIT ||
		    filter_allows_symbol(profile->options.filter,
					 profile_string(profile, leaf->name)))
			continue;
		amount_add(&event->hidden, entry->amount);
		event->shown.samples -= entry->amount.samples;
		event->shown.period -= entry->amount.period;
		event->shown.squares -= entry->amount.squares;
		entry->amount = (struct amount){};
	}
	vector_for_each(slice, &profile->timeline.slices) {
		if (slice->entry != HIDDEN_ENTRY &&
		    !profile->entries.items[slice->entry].amount.samples)
			slice->entry = HIDDEN_ENTRY;
	}
}

static struct error *finish(struct sink *sink)
{
	struct builder *builder = container_of(sink, struct builder, sink);
	const struct filter *filter = builder->profile.options.filter;

	if (filter && filter->symbols.count)
		hide_unmatched(&builder->profile);
	profile_use_symbolizer(&builder->profile, NULL);
	builder->info = NULL;
	return NULL;
}

struct error *profile_create(const struct profile_options *options, struct profile **out)
{
	struct builder *builder = calloc(1, sizeof(*builder));

	TRY_ALLOC(builder);
	OWNED(profile) profile = &builder->profile;

	builder->sink = SINK(NULL, .begin = begin, .consume = consume, .finish = finish);
	profile->options = *options;
	timeline_init(&profile->timeline, options->max_time_buckets);
	TRY_ALLOC(intern_copy(&profile->strings, ""));
	TRY(locator_create(profile, &builder->locator));
	*out = take(profile);
	return NULL;
}

void profile_destroy(struct profile *profile)
{
	if (!profile)
		return;
	struct builder *builder = builder_of(profile);

	intern_table_deinit(&profile->strings);
	intern_table_deinit(&profile->stacks);
	intern_table_deinit(&profile->contexts);
	intern_table_deinit(&profile->functions);
	vector_deinit(&profile->modules);
	vector_deinit(&profile->locations);
	vector_deinit(&profile->events);
	vector_deinit(&profile->entries);
	timeline_deinit(&profile->timeline);
	quality_deinit(&profile->quality);
	runtime_summary_deinit(&profile->runtime);
	waits_deinit(&profile->waits);
	paused_samples_deinit(&profile->paused);
	locator_destroy(builder->locator);
	id_memo_deinit(&builder->whole_stacks);
	id_memo_deinit(&builder->cut_stacks);
	vector_deinit(&builder->newest_entries);
	intern_table_deinit(&builder->entry_keys);
	intern_table_deinit(&builder->hosts);
	free(builder);
}

struct sink *profile_sink(struct profile *profile)
{
	return &builder_of(profile)->sink;
}

void profile_use_symbolizer(struct profile *profile, struct symbolizer *symbolizer)
{
	locator_use_symbolizer(builder_of(profile)->locator, symbolizer);
	id_memo_deinit(&builder_of(profile)->whole_stacks);
	id_memo_deinit(&builder_of(profile)->cut_stacks);
}
