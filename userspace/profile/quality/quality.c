#include "profile/quality/quality.h"

#define MAX_NOTICES 64
#define MAX_UNNAMED_FILES 1024
/* Past these, a late name still names frames, but no longer lowers the counts. */
#define MAX_AWAITED_SITES (128 * 1024)
#define MAX_AWAITED_CALLERS 256
#define MAX_GAPS_SIZE (8 << 20)

#define NONE INTERN_FAILED
#define NAMED UNNAMED_CAUSE_COUNT

/* What a stack lacks. Only the part of `awaited_callers` that is in use is stored. */
struct gaps {
	uint32_t leaf_cause;
	uint32_t awaited_leaf;
	uint32_t caller_cause; /* of the first unnamed caller that no late name can come for */
	uint32_t awaited_count;
	uint32_t awaited_callers[MAX_AWAITED_CALLERS];
};

static size_t gaps_size(const struct gaps *gaps)
{
	return offsetof(struct gaps, awaited_callers) + gaps->awaited_count * sizeof(uint32_t);
}

static void count_gaps(struct unnamed_counts *counts, const struct gaps *gaps, const bool *is_named,
		       uint64_t samples)
{
	const uint32_t *caller = gaps->awaited_callers;
	const uint32_t *end = caller + gaps->awaited_count;

	while (caller < end && is_named[*caller])
		caller++;
	if (gaps->awaited_leaf == NONE ? gaps->leaf_cause != NAMED : !is_named[gaps->awaited_leaf])
		counts->leaf[gaps->leaf_cause] += samples;
	else if (caller < end)
		counts->caller[UNNAMED_JIT] += samples;
	else if (gaps->caller_cause != NAMED)
		counts->caller[gaps->caller_cause] += samples;
}

struct unnamed_counts quality_unnamed_counts(const struct quality *quality)
{
	const struct unnamed_stacks *unnamed = &quality->unnamed;
	struct unnamed_counts counts = quality->final_unnamed;

	for (uint32_t id = 0; id < unnamed->samples.count; id++)
		count_gaps(&counts, intern_get(&unnamed->gaps, id), unnamed->is_named.items,
			   unnamed->samples.items[id]);
	return counts;
}

void quality_next_stream(struct quality *quality)
{
	struct unnamed_stacks *unnamed = &quality->unnamed;

	quality->final_unnamed = quality_unnamed_counts(quality);
	intern_table_deinit(&unnamed->sites);
	vector_deinit(&unnamed->is_named);
	intern_table_deinit(&unnamed->gaps);
	vector_deinit(&unnamed->samples);
	id_memo_deinit(&unnamed->numbers);
	unnamed->size = 0;
}

void quality_deinit(struct quality *quality)
{
	quality_next_stream(quality);
	intern_table_deinit(&quality->notices);
	intern_table_deinit(&quality->unnamed_modules);
	vector_deinit(&quality->unnamed_files);
	*quality = (struct quality){};
}

/* NONE if there is no room to wait for one. */
static uint32_t await_name(struct unnamed_stacks *unnamed, const struct site *site)
{
	uint64_t key[] = { site->module->id, site->offset };
	size_t count = unnamed->is_named.count;

	if (count >= MAX_AWAITED_SITES || !vector_reserve(&unnamed->is_named, count + 1))
		return intern_find(&unnamed->sites, key, sizeof(key));
	uint32_t id = intern(&unnamed->sites, key, sizeof(key));

	if (id == count)
		unnamed->is_named.items[unnamed->is_named.count++] = false;
	return id;
}

static void count_late_name(struct unnamed_stacks *unnamed, const struct site *site)
{
	uint64_t key[] = { site->module->id, site->offset };
	uint32_t id = intern_find(&unnamed->sites, key, sizeof(key));

	if (id != NONE)
		unnamed->is_named.items[id] = true;
}

static enum unnamed_cause cause_of(const struct site *site)
{
	if (!site->module || site->module->unnamed_cause >= UNNAMED_CAUSE_COUNT)
		return UNNAMED_UNMAPPED;
	return site->module->unnamed_cause;
}

/* NONE if the file is not to blame, or if there is no room for it. */
static uint32_t blame_file(struct quality *quality, const struct site *site)
{
	enum unnamed_cause cause = cause_of(site);
	size_t count = quality->unnamed_files.count;

	if (cause != UNNAMED_STRIPPED && cause != UNNAMED_FILE_MISSING)
		return NONE;
	const char *path = site->module->path;

	if (count >= MAX_UNNAMED_FILES || !vector_reserve(&quality->unnamed_files, count + 1))
		return intern_find(&quality->unnamed_modules, path, strlen(path));
	uint32_t id = intern_string(&quality->unnamed_modules, path);

	if (id == count)
		quality->unnamed_files.items[quality->unnamed_files.count++] =
			(struct unnamed_module){ .cause = cause };
	return id;
}

/* What await_name() gives for a site that awaits a name, and what blame_file() gives for another.
 */
static uint32_t number_of(struct quality *quality, const struct stack *stack, uint32_t index)
{
	uint32_t *known = memo_for_site(&quality->unnamed.numbers, stack, index);
	const struct site *site = stack_site(stack, index);

	if (known && !*known)
		*known = 1 + (site_awaits_name(site) ? await_name(&quality->unnamed, site)
						     : blame_file(quality, site));
	return known ? *known - 1 : NONE;
}

static struct error *add_gaps(struct unnamed_stacks *unnamed, const struct gaps *gaps)
{
	TRY_ALLOC(vector_reserve(&unnamed->samples, unnamed->samples.count + 1));
	uint32_t id = intern(&unnamed->gaps, gaps, gaps_size(gaps));

	TRY_ALLOC(id != INTERN_FAILED);
	if (id == unnamed->samples.count) {
		unnamed->samples.items[unnamed->samples.count++] = 0;
		unnamed->size += gaps_size(gaps) + 2 * sizeof(struct interned);
	}
	unnamed->samples.items[id]++;
	return NULL;
}

static struct error *count_unnamed(struct quality *quality, const struct sample *sample)
{
	/* With the table full, track only the leaf, and count the callers as unnamed for good. */
	uint32_t room = quality->unnamed.size < MAX_GAPS_SIZE ? MAX_AWAITED_CALLERS : 0;
	bool is_first = true;
	struct gaps gaps; /* zeroing its callers would take longer than the rest */

	gaps.leaf_cause = sample->depth ? NAMED : UNNAMED_UNMAPPED;
	gaps.awaited_leaf = NONE;
	gaps.caller_cause = NAMED;
	gaps.awaited_count = 0;
	for (uint32_t i = 0; i < sample->depth; i++) {
		const struct site *site = stack_site(&sample->stack, i);

		if (site->symbol)
			continue;
		uint32_t number = number_of(quality, &sample->stack, i);
		uint32_t awaited = site_awaits_name(site) ? number : NONE;
		uint32_t count = gaps.awaited_count;

		if (is_first && number != awaited)
			quality->unnamed_files.items[number].samples[i > 0]++;
		is_first = false;
		if (i == 0) {
			gaps.leaf_cause = cause_of(site);
			gaps.awaited_leaf = awaited;
		} else if (awaited != NONE && count < room) {
			if (!count || gaps.awaited_callers[count - 1] != awaited)
				gaps.awaited_callers[gaps.awaited_count++] = awaited;
		} else if (gaps.caller_cause == NAMED) {
			gaps.caller_cause = cause_of(site);
		}
	}
	if (gaps.awaited_leaf != NONE || gaps.awaited_count)
		return add_gaps(&quality->unnamed, &gaps);
	count_gaps(&quality->final_unnamed, &gaps, NULL, sample_count(sample));
	return NULL;
}

static struct error *count_sample(struct quality *quality, const struct sample *sample)
{
	quality->samples += sample_count(sample);
	quality->unwound_in_kernel += !!(sample->flags & SAMPLE_UNWOUND_IN_KERNEL);
	quality->guessed += !!(sample->flags & SAMPLE_GUESSED);
	quality->runtime_samples[sample->runtime]++;
	quality->lacking_managed[sample->runtime][sample->lack] +=
		!!(sample->flags & SAMPLE_LACKS_MANAGED);
	quality->ambiguous += !!(sample->flags & SAMPLE_AMBIGUOUS);
	if (sample->truncation >= TRUNCATION_COUNT)
		quality->truncated[TRUNCATION_BAD_FRAME]++;
	else if (sample->truncation != TRUNCATION_NONE)
		quality->truncated[sample->truncation] += sample_count(sample);
	return sample->stack.is_named ? NULL : count_unnamed(quality, sample);
}

static struct error *count_notice(struct quality *quality, const char *notice)
{
	if (quality->notices.values.count < MAX_NOTICES)
		TRY_ALLOC(intern_copy(&quality->notices, notice));
	else if (intern_find(&quality->notices, notice, strlen(notice)) == INTERN_FAILED)
		quality->omitted_notices++;
	return NULL;
}

struct error *quality_count(struct quality *quality, const struct event *event)
{
	switch (event->kind) {
	case EVENT_SAMPLE:
		return count_sample(quality, &event->sample);
	case EVENT_NOTICE:
		return count_notice(quality, event->notice);
	case EVENT_TALLY:
		if (event->tally.kind < TALLY_KIND_COUNT)
			quality->tallies[event->tally.kind] += event->tally.amount;
		return NULL;
	case EVENT_LATE_NAME:
		count_late_name(&quality->unnamed, event->late_name);
		return NULL;
	default:
		return NULL;
	}
}

struct quality_stage {
	struct sink sink;
	struct quality *quality;
};

static struct error *stage_begin(struct sink *sink, const struct stream_info *info)
{
	(void)info;
	quality_next_stream(container_of(sink, struct quality_stage, sink)->quality);
	return NULL;
}

static struct error *stage_consume(struct sink *sink, struct event *event)
{
	TRY(quality_count(container_of(sink, struct quality_stage, sink)->quality, event));
	return sink_consume(sink->next, event);
}

struct error *quality_stage_create(struct quality *quality, struct sink *next, struct sink **out)
{
	struct quality_stage stage = {
		SINK(next, .begin = stage_begin, .consume = stage_consume, .destroy = sink_free),
		quality,
	};

	return sink_create(&stage, sizeof(stage), out);
}

static uint64_t sum(const uint64_t *counts, size_t size)
{
	uint64_t total = 0;

	for (size_t i = 0; i < size; i++)
		total += counts[i];
	return total;
}

uint64_t quality_lost(const struct quality *quality)
{
	return quality->tallies[TALLY_LOST_IN_RING] + quality->tallies[TALLY_LOST_IN_QUEUE] +
	       quality->tallies[TALLY_LOST_UNWRITTEN] + quality->tallies[TALLY_LOST_MALFORMED] +
	       quality->tallies[TALLY_LOST_BYPASSED];
}

uint64_t quality_truncated(const struct quality *quality)
{
	return sum(quality->truncated, TRUNCATION_COUNT);
}

uint64_t quality_unnamed(const struct quality *quality)
{
	struct unnamed_counts counts = quality_unnamed_counts(quality);

	return sum(counts.leaf, UNNAMED_CAUSE_COUNT);
}

double quality_running_share(const struct quality *quality)
{
	uint64_t enabled = quality->tallies[TALLY_TIME_ENABLED];
	uint64_t running = quality->tallies[TALLY_TIME_RUNNING];

	/* The two times are read a moment apart, so they may differ slightly anyway. */
	return running < enabled - enabled / 1000 ? (double)running / (double)enabled : 1;
}
