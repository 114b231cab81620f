/* The flame graph: the page in html/, then the profile as the JSON that html/profile.js reads. */
#include <inttypes.h>

#include "common/clock.h"
#include "formats/exporter.h"
#include "formats/html/stacks.h"
#include "formats/json.h"

#define TIME_BUCKETS 50000

static const unsigned char page[] = {
#include "page.inc"
};

struct html_writer {
	struct json_writer json;
	struct html_stacks stacks;
	struct buffer packed;
	bool compares; /* so the page has no time axis, and all is in one bucket */
};

static void writer_deinit(struct html_writer *writer)
{
	html_stacks_deinit(&writer->stacks);
	buffer_deinit(&writer->packed);
}

/*
 * Long lists of numbers are strings, which are half the size of arrays and load faster. A character
 * holds five bits, the lowest first, and is from the alphabet's second half if more follow.
 */
static void pack(struct html_writer *writer, uint64_t number)
{
	static const char alphabet[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	char digits[13];
	size_t count = 0;

	for (; number >= 32; number /= 32)
		digits[count++] = alphabet[32 + number % 32];
	digits[count++] = alphabet[number];
	buffer_append(&writer->packed, digits, count);
}

static void write_packed(struct html_writer *writer, const char *key)
{
	buffer_u8(&writer->packed, '\0');
	if (!writer->packed.failed)
		json_string(&writer->json, key, (const char *)writer->packed.data);
	writer->packed.size = 0;
}

static void write_functions(struct html_writer *writer)
{
	struct json_writer *json = &writer->json;

	json_open(json, "modules", '[');
	vector_for_each(path, &writer->stacks.modules.values)
		json_string(json, NULL, path->data);
	json_close(json, ']');
	json_open(json, "names", '[');
	vector_for_each(function, &writer->stacks.functions) {
		json_string(json, NULL, function->name);
		pack(writer, function->module);
		pack(writer, function->kind);
	}
	json_close(json, ']');
	write_packed(writer, "functions");
}

/* Each stack is how many frames it shares with the last, how many follow, and those. */
static void write_stacks(struct html_writer *writer)
{
	struct path last = {};
	uint64_t nodes = 0;

	vector_for_each(stack, &writer->stacks.stacks.paths) {
		uint32_t shared = 0;

		while (shared < last.length && last.words[shared] == stack->words[shared])
			shared++;
		pack(writer, shared);
		pack(writer, stack->length - shared);
		for (uint32_t i = shared; i < stack->length; i++)
			pack(writer, stack->words[i]);
		nodes += stack->length - shared;
		last = *stack;
	}
	json_number(&writer->json, "node_count", nodes);
	json_number(&writer->json, "stack_count", writer->stacks.stacks.paths.count);
	write_packed(writer, "stacks");
}

static void write_threads(struct json_writer *json, const struct profile *profile)
{
	json_open(json, "threads", '[');
	for (size_t id = 0; id < profile->contexts.values.count; id++) {
		const struct profile_context *context = profile_context(profile, id);

		json_open(json, NULL, '{');
		json_signed(json, "pid", context->pid);
		json_signed(json, "tid", context->tid);
		json_string(json, "name", profile_string(profile, context->thread_name));
		json_string(json, "process", profile_string(profile, context->process_name));
		json_close(json, '}');
	}
	json_close(json, ']');
}

/* Where the first bucket starts. */
static uint64_t origin_of(const struct timeline *timeline)
{
	return timeline->first_time - timeline->first_time % timeline->bucket_width;
}

static void write_window(struct json_writer *json, uint64_t origin, uint64_t first, uint64_t last)
{
	if (last < origin || last < first)
		return;
	json_open(json, NULL, '[');
	json_number(json, NULL, max_u64(first, origin) - origin);
	json_number(json, NULL, last - origin);
	json_close(json, ']');
}

/* A bucket may reach past the times that the filter allows, and the flags for a range must not. */
static void write_windows(struct json_writer *json, const struct profile *profile)
{
	const struct filter *filter = profile->options.filter ?: &(struct filter){};
	uint64_t origin = origin_of(&profile->timeline);
	uint64_t offset = profile->clock_offset;
	uint64_t last = filter->until - 1; /* no limit wraps to the largest */

	json_open(json, "windows", '[');
	if (!filter->times.count || profile->has_several_clocks) {
		write_window(json, origin, filter->since, last);
	} else {
		vector_for_each(times, &filter->times)
			write_window(
				json, origin,
				max_u64(times->first ? times->first + offset : 0, filter->since),
				min_u64(min_u64(times->last, INT64_MAX) + offset, last));
	}
	json_close(json, ']');
}

static void write_timeline(struct html_writer *writer, const struct profile *profile)
{
	const struct timeline *timeline = &profile->timeline;
	uint64_t origin = origin_of(timeline);
	char stream_origin[24];

	/* As text, since JavaScript's numbers would lose its nanoseconds. */
	snprintf(stream_origin, sizeof(stream_origin), "%" PRId64,
		 (int64_t)(origin - profile->clock_offset));
	json_string(&writer->json, "stream_origin",
		    profile->has_several_clocks ? NULL : stream_origin);
	json_number(&writer->json, "origin", origin / MILLISECOND);
	write_windows(&writer->json, profile);
	json_number(&writer->json, "bucket_width", timeline->bucket_width);
	json_number(&writer->json, "bucket_count",
		    writer->compares ? 1
				     : (timeline->last_time - origin) / timeline->bucket_width + 1);
	json_number(&writer->json, "duration", profile->last_time - profile->first_time);
	json_number(&writer->json, "date",
		    profile->has_wall_time ? profile->first_time / MILLISECOND : 0);
	vector_for_each(pause, &profile->runtime.pauses) {
		if (pause->end_time < origin)
			continue;
		pack(writer, pause->end_time - origin);
		pack(writer, pause->duration);
		pack(writer, (uint32_t)pause->pid);
		pack(writer, pause->generation);
	}
	write_packed(writer, "pauses");
}

static const char *clock_of(const struct view *view, const struct column *column)
{
	if (column->kind == COUNTER_PERF_EVENT)
		return events_of_kind(view->profile, COUNTER_OFF_CPU) ? "on-cpu" : "";
	if (column->kind == COUNTER_WALL_CLOCK)
		return "wall";
	return column->kind == COUNTER_OFF_CPU ? "off-cpu" : "";
}

/*
 * A slice is its stack, thread, bucket, samples, weight and `waits`. For waits, that is 1 more than
 * how many began, the samples are those that ended, and the weight is slice_edge_time().
 */
static void pack_slice(struct html_writer *writer, const struct view *view,
		       const struct column *column, const uint32_t *entry_stacks,
		       const struct profile_slice *slice)
{
	const struct profile *profile = view->profile;
	const struct timeline *timeline = &profile->timeline;
	struct amount amount = view_amount(view, column, slice->event, slice->amount);
	bool is_hidden = slice->entry == HIDDEN_ENTRY;
	bool has_waits = !writer->compares &&
			 profile->events.items[slice->event].info.kind == COUNTER_OFF_CPU;

	if (!(column->events >> slice->event & 1) || (!amount.samples && !slice->waits_begun))
		return;
	pack(writer, is_hidden ? 0 : entry_stacks[slice->entry]);
	pack(writer, is_hidden ? 0 : profile->entries.items[slice->entry].context);
	pack(writer,
	     writer->compares ? 0 : slice->bucket - timeline->first_time / timeline->bucket_width);
	pack(writer, amount.samples);
	pack(writer,
	     has_waits ? slice_edge_time(slice, timeline->bucket_width) : view_weigh(view, amount));
	pack(writer, has_waits ? slice->waits_begun + 1 : 0);
}

static void pack_slices(struct html_writer *writer, const struct view *view,
			const struct column *column, const uint32_t *entry_stacks, bool are_hidden)
{
	const struct profile *profile = view->profile;

	if (!writer->compares) {
		vector_for_each(slice, &profile->timeline.slices) {
			if ((slice->entry == HIDDEN_ENTRY) == are_hidden)
				pack_slice(writer, view, column, entry_stacks, slice);
		}
	} else if (are_hidden) {
		for (uint32_t id = 0; id < profile->events.count; id++)
			pack_slice(writer, view, column, entry_stacks,
				   &(struct profile_slice){
					   HIDDEN_ENTRY, id,
					   .amount = profile->events.items[id].hidden });
	} else {
		vector_for_each(entry, &profile->entries)
			pack_slice(writer, view, column, entry_stacks,
				   &(struct profile_slice){ entry - profile->entries.items,
							    entry->event,
							    .amount = entry->amount });
	}
}

static void write_measure(struct html_writer *writer, const struct view *view,
			  const struct column *column, const uint32_t *entry_stacks)
{
	struct json_writer *json = &writer->json;

	json_open(json, NULL, '{');
	json_string(json, "name", column->name);
	json_string(json, "clock", clock_of(view, column));
	json_string(json, "unit",
		    view->counts_samples ? "samples" : counter_unit_name(column->unit));
	pack_slices(writer, view, column, entry_stacks, false);
	write_packed(writer, "slices");
	if (column->whole != column->weight)
		pack_slices(writer, view, column, entry_stacks, true);
	write_packed(writer, "hidden");
	json_close(json, '}');
}

static bool has_column(const struct view *view, uint64_t events)
{
	for (size_t i = 0; i < view->column_count; i++) {
		if (view->columns[i].events == events)
			return true;
	}
	return false;
}

/* Adds the columns of another clock, if the recording allows it. */
static void add_clock(struct view *view, struct view_options options, enum time_view time)
{
	struct view other;

	options.time = time;
	OWNED(error) error = view_init(&other, view->profile, &options);

	for (size_t i = 0; !error && i < other.column_count; i++) {
		if (view->column_count < MAX_COUNTERS && !has_column(view, other.columns[i].events))
			view->columns[view->column_count++] = other.columns[i];
	}
}

static struct error *write_side(struct html_writer *writer, const struct view *view,
				const char *title, const uint32_t *entry_stacks)
{
	const struct profile *profile = view->profile;
	struct json_writer *json = &writer->json;
	CLEANUP(buffer_deinit) struct buffer filter = {};

	html_describe_filter(profile, writer->compares, &filter);
	TRY_ALLOC(!filter.failed);
	json_open(json, NULL, '{');
	json_string(json, "title", title ?: "");
	json_string(json, "filter", (const char *)filter.data);
	json_string(json, "command", profile_string(profile, profile->command_line));
	json_string(json, "host", profile_string(profile, profile->hostname));
	json_string(json, "machine", profile_string(profile, profile->machine));
	json_quality(json, &profile->quality);
	TRY(json_runtime(json, &profile->runtime));
	write_threads(json, profile);
	write_timeline(writer, profile);
	json_open(json, "measures", '[');
	for (size_t i = 0; i < view->column_count; i++)
		write_measure(writer, view, &view->columns[i], entry_stacks);
	json_close(json, ']');
	json_close(json, '}');
	return NULL;
}

static struct error *write_page(const struct view *const *views, const char *const *titles,
				size_t count, FILE *out)
{
	CLEANUP(writer_deinit)
	struct html_writer writer = { .json.out = out, .compares = count > 1 };

	TRY(html_stacks_init(&writer.stacks, views, count));
	fwrite(page, 1, sizeof(page), out);
	fputs("<script type=\"application/json\" id=\"profile\">", out);
	json_open(&writer.json, NULL, '{');
	write_functions(&writer);
	write_stacks(&writer);
	json_open(&writer.json, "sides", '[');
	for (size_t i = 0; i < count; i++)
		TRY(write_side(&writer, views[i], titles[i],
			       writer.stacks.stacks.entry_paths[i].items));
	json_close(&writer.json, ']');
	json_close(&writer.json, '}');
	fputs("</script>\n</body>\n</html>\n", out);
	TRY_ALLOC(!writer.packed.failed);
	return NULL;
}

static struct error *write_html(const struct view *view, const struct export_options *options,
				FILE *out)
{
	struct view widened = *view;

	if (events_of_kind(view->profile, COUNTER_OFF_CPU) && !options->view.events) {
		add_clock(&widened, options->view, VIEW_ON_CPU);
		add_clock(&widened, options->view, VIEW_OFF_CPU);
		add_clock(&widened, options->view, VIEW_WALL);
	}
	return write_page((const struct view *[]){ &widened }, &options->title, 1, out);
}

static struct error *write_html_difference(const struct view *baseline, const struct view *view,
					   const struct export_options *options, FILE *out)
{
	return write_page((const struct view *[]){ baseline, view },
			  (const char *[]){ options->baseline_title, options->title }, 2, out);
}

const struct exporter html_exporter = {
	.name = "html",
	.extensions = (const char *const[]){ ".html", ".htm", NULL },
	.detail = DETAIL_THREAD,
	.max_time_buckets = TIME_BUCKETS,
	.write = write_html,
	.write_difference = write_html_difference,
};
