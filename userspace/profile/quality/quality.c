#include "profile/quality/quality.h"

#include "profile/quality/site_index.h"

#define MAX_NOTICES 64
#define MAX_UNNAMED_FILES 1024
/* Past these, a late name still names frames, but no longer lowers the counts. */
#define MAX_SITES (128 * 1024)
#define MAX_LINKS (512 * 1024)
#define MAX_WAITING_CALLERS 256

#define NO_LINK UINT32_MAX
#define NAMED UNNAMED_CAUSE_COUNT

/* What a stack lacks: the first cause that no late name can lift, and the JIT sites. */
struct gaps {
	uint32_t leaf_cause;
	uint32_t caller_cause;
	uint32_t leaf_site;
	uint32_t caller_count;
	uint32_t caller_sites[MAX_WAITING_CALLERS];
};

/* The samples that have the same gaps. */
struct waiting {
	uint64_t samples;
	uint32_t leaf_cause;
	uint32_t caller_cause;
	uint32_t caller_count; /* sites still unnamed */
};

struct link {
	uint32_t waiting;
	uint32_t next;
	bool is_leaf;
};

struct unnamed_jit {
	struct site_index sites;
	VECTOR(uint32_t) first_links; /* for each site */
	VECTOR(struct link) links;
	struct intern_table gaps;
	VECTOR(struct waiting) waiting; /* for each of the gaps */
};

void quality_next_stream(struct quality *quality)
{
	struct unnamed_jit *jit = take(quality->unnamed_jit);

	if (!jit)
		return;
	site_index_deinit(&jit->sites);
	vector_deinit(&jit->first_links);
	vector_deinit(&jit->links);
	intern_table_deinit(&jit->gaps);
	vector_deinit(&jit->waiting);
	free(jit);
}

void quality_deinit(struct quality *quality)
{
	quality_next_stream(quality);
	intern_table_deinit(&quality->notices);
	intern_table_deinit(&quality->unnamed_modules);
	vector_deinit(&quality->unnamed_files);
	*quality = (struct quality){};
}

/* The count that these samples belong in, or NULL if they are wholly named. */
static uint64_t *unnamed_count(struct quality *quality, const struct waiting *waiting)
{
	if (waiting->leaf_cause != NAMED)
		return &quality->unnamed[waiting->leaf_cause];
	if (waiting->caller_count)
		return &quality->unnamed_caller[UNNAMED_JIT];
	if (waiting->caller_cause != NAMED)
		return &quality->unnamed_caller[waiting->caller_cause];
	return NULL;
}

static void name_site(void *context, uint32_t site)
{
	struct quality *quality = context;
	struct unnamed_jit *jit = quality->unnamed_jit;

	for (uint32_t id = jit->first_links.items[site]; id != NO_LINK;
	     id = jit->links.items[id].next) {
		const struct link *link = &jit->links.items[id];
		struct waiting *waiting = &jit->waiting.items[link->waiting];
		uint64_t *count = unnamed_count(quality, waiting);

		if (count)
			*count -= waiting->samples;
		if (link->is_leaf)
			waiting->leaf_cause = NAMED;
		else
			waiting->caller_count--;
		count = unnamed_count(quality, waiting);
		if (count)
			*count += waiting->samples;
	}
	jit->first_links.items[site] = NO_LINK;
}

/* NO_SITE if no late name can come for the frame, or if there is no room to wait for one. */
static uint32_t site_of(struct quality *quality, const struct frame *frame)
{
	if (!frame->module || frame->module->kind != MODULE_JIT)
		return NO_SITE;
	if (!quality->unnamed_jit)
		quality->unnamed_jit = calloc(1, sizeof(*quality->unnamed_jit));
	struct unnamed_jit *jit = quality->unnamed_jit;

	if (!jit)
		return NO_SITE;
	size_t count = jit->first_links.count;

	if (count >= MAX_SITES || !vector_reserve(&jit->first_links, count + 1))
		return site_index_find(&jit->sites, frame);
	uint32_t site = site_index_add(&jit->sites, frame);

	if (site == count)
		jit->first_links.items[jit->first_links.count++] = NO_LINK;
	return site;
}

static void add_link(struct unnamed_jit *jit, uint32_t site, uint32_t waiting, bool is_leaf)
{
	jit->links.items[jit->links.count] =
		(struct link){ waiting, jit->first_links.items[site], is_leaf };
	jit->first_links.items[site] = jit->links.count++;
}

static struct error *wait_for_names(struct unnamed_jit *jit, struct gaps *gaps)
{
	size_t size = offsetof(struct gaps, caller_sites) + gaps->caller_count * sizeof(uint32_t);
	uint32_t id = intern_find(&jit->gaps, gaps, size);

	if (id == INTERN_FAILED && gaps->caller_count && jit->links.count >= MAX_LINKS) {
		/* Sites are fewer than stacks, so the leaf alone still fits. */
		gaps->caller_count = 0;
		gaps->caller_cause = UNNAMED_JIT;
		return wait_for_names(jit, gaps);
	}
	if (id == INTERN_FAILED) {
		TRY_ALLOC(vector_reserve(&jit->links, jit->links.count + gaps->caller_count + 1));
		TRY_ALLOC(vector_reserve(&jit->waiting, jit->waiting.count + 1));
		id = intern(&jit->gaps, gaps, size);
		TRY_ALLOC(id != INTERN_FAILED);
		jit->waiting.items[jit->waiting.count++] =
			(struct waiting){ 0, gaps->leaf_cause, gaps->caller_cause,
					  gaps->caller_count };
		if (gaps->leaf_site != NO_SITE)
			add_link(jit, gaps->leaf_site, id, true);
		for (uint32_t i = 0; i < gaps->caller_count; i++)
			add_link(jit, gaps->caller_sites[i], id, false);
	}
	jit->waiting.items[id].samples++;
	return NULL;
}

static enum unnamed_cause cause_of(const struct frame *frame)
{
	if (!frame->module || frame->module->unnamed_cause >= UNNAMED_CAUSE_COUNT)
		return UNNAMED_UNMAPPED;
	return frame->module->unnamed_cause;
}

static struct error *blame_file(struct quality *quality, const struct frame *frame, bool is_caller)
{
	enum unnamed_cause cause = cause_of(frame);

	if (cause != UNNAMED_STRIPPED && cause != UNNAMED_FILE_MISSING)
		return NULL;
	const char *path = frame->module->path;
	uint32_t id = intern_find(&quality->unnamed_modules, path, strlen(path));

	if (id == INTERN_FAILED) {
		size_t count = quality->unnamed_files.count;

		if (count >= MAX_UNNAMED_FILES)
			return NULL;
		TRY_ALLOC(vector_reserve(&quality->unnamed_files, count + 1));
		id = intern_string(&quality->unnamed_modules, path);
		TRY_ALLOC(id != INTERN_FAILED);
		quality->unnamed_files.items[quality->unnamed_files.count++] =
			(struct unnamed_module){ .cause = cause };
	}
	quality->unnamed_files.items[id].samples[is_caller]++;
	return NULL;
}

static struct error *count_names(struct quality *quality, const struct sample *sample)
{
	const struct frame *blamed = NULL;
	bool is_ambiguous = sample->flags & SAMPLE_AMBIGUOUS;
	struct gaps gaps; /* the sites are left uninitialised, as this runs for every sample */

	gaps.leaf_cause = sample->depth ? NAMED : UNNAMED_UNMAPPED;
	gaps.caller_cause = NAMED;
	gaps.leaf_site = NO_SITE;
	gaps.caller_count = 0;
	for (uint32_t i = 0; i < sample->depth; i++) {
		const struct frame *frame = &sample->frames[i];

		is_ambiguous |= frame->is_ambiguous;
		if (frame->symbol)
			continue;
		uint32_t site = site_of(quality, frame);

		if (!blamed)
			blamed = frame;
		if (i == 0) {
			gaps.leaf_cause = cause_of(frame);
			gaps.leaf_site = site;
		} else if (site != NO_SITE && gaps.caller_count < MAX_WAITING_CALLERS) {
			if (!gaps.caller_count || gaps.caller_sites[gaps.caller_count - 1] != site)
				gaps.caller_sites[gaps.caller_count++] = site;
		} else if (gaps.caller_cause == NAMED) {
			gaps.caller_cause = cause_of(frame);
		}
	}
	quality->ambiguous += is_ambiguous;
	uint64_t *count =
		unnamed_count(quality, &(struct waiting){ 1, gaps.leaf_cause, gaps.caller_cause,
							  gaps.caller_count });

	if (count)
		++*count;
	if (gaps.leaf_site != NO_SITE || gaps.caller_count)
		TRY(wait_for_names(quality->unnamed_jit, &gaps));
	return blamed ? blame_file(quality, blamed, blamed != sample->frames) : NULL;
}

static struct error *count_sample(struct quality *quality, const struct sample *sample)
{
	quality->samples++;
	quality->unwound_in_kernel += !!(sample->flags & SAMPLE_UNWOUND_IN_KERNEL);
	quality->guessed += !!(sample->flags & SAMPLE_GUESSED);
	if (sample->truncation >= TRUNCATION_COUNT)
		quality->truncated[TRUNCATION_BAD_FRAME]++;
	else if (sample->truncation != TRUNCATION_NONE)
		quality->truncated[sample->truncation]++;
	return sample->frames || !sample->depth ? count_names(quality, sample) : NULL;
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
		if (quality->unnamed_jit)
			site_index_visit(&quality->unnamed_jit->sites, event->late_name.module,
					 event->late_name.symbol, name_site, quality);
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

static void stage_destroy(struct sink *sink)
{
	free(container_of(sink, struct quality_stage, sink));
}

struct error *quality_stage_create(struct quality *quality, struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.begin = stage_begin,
		.consume = stage_consume,
		.destroy = stage_destroy,
	};
	struct quality_stage *stage = malloc(sizeof(*stage));

	TRY_ALLOC(stage);
	*stage = (struct quality_stage){ { &operations, next }, quality };
	*out = &stage->sink;
	return NULL;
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
	       quality->tallies[TALLY_LOST_UNWRITTEN];
}

uint64_t quality_truncated(const struct quality *quality)
{
	return sum(quality->truncated, TRUNCATION_COUNT);
}

uint64_t quality_unnamed(const struct quality *quality)
{
	return sum(quality->unnamed, UNNAMED_CAUSE_COUNT);
}

double quality_running_share(const struct quality *quality)
{
	uint64_t enabled = quality->tallies[TALLY_TIME_ENABLED];
	uint64_t running = quality->tallies[TALLY_TIME_RUNNING];

	/* The two times are read a moment apart, so they may differ slightly anyway. */
	return running < enabled - enabled / 1000 ? (double)running / (double)enabled : 1;
}
