/* The flame graph: the page in html/, then the profile as the JSON that html/profile.js reads. */
#include "common/clock.h"
#include "formats/exporter.h"
#include "formats/html/stacks.h"
#include "formats/json.h"

#define TIME_BUCKETS 1000

static const unsigned char page[] = {
#include "page.inc"
};

struct html_writer {
	struct json_writer json;
	struct html_stacks stacks;
	struct buffer packed;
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

static uint64_t first_bucket(const struct profile *profile)
{
	return profile->timeline.first_time / profile->timeline.bucket_width;
}

static void write_timeline(struct html_writer *writer, const struct profile *profile)
{
	uint64_t origin = first_bucket(profile) * profile->timeline.bucket_width;

	json_number(&writer->json, "bucket_width", profile->timeline.bucket_width);
	json_number(&writer->json, "bucket_count",
		    profile->timeline.last_time / profile->timeline.bucket_width -
			    first_bucket(profile) + 1);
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

static void write_measure(struct html_writer *writer, const struct view *view,
			  const struct column *column, const uint32_t *entry_stacks)
{
	const struct profile *profile = view->profile;
	struct json_writer *json = &writer->json;
	uint64_t off_cpu = events_of_kind(profile, COUNTER_OFF_CPU);

	json_open(json, NULL, '{');
	json_string(json, "name", column->name);
	json_string(json, "clock", clock_of(view, column));
	json_string(json, "unit",
		    view->counts_samples ? "samples" : counter_unit_name(column->unit));
	vector_for_each(slice, &profile->timeline.slices) {
		if (slice->entry == HIDDEN_ENTRY)
			continue;
		const struct profile_entry *entry = &profile->entries.items[slice->entry];
		struct amount amount = view_amount(view, column, entry->event, slice->amount);

		if (!amount.samples)
			continue;
		pack(writer, entry_stacks[slice->entry]);
		pack(writer, entry->context);
		pack(writer, slice->bucket - first_bucket(profile));
		pack(writer, amount.samples);
		pack(writer, view_weigh(view, amount));
		pack(writer, off_cpu >> entry->event & 1 ? amount.period : 0);
	}
	write_packed(writer, "slices");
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
static void add_clock(struct view *view, enum time_view time)
{
	struct view_options options = { .time = time, .counts_samples = view->counts_samples };
	struct view other;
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

	json_open(json, NULL, '{');
	json_string(json, "title", title ?: "");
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
	CLEANUP(writer_deinit) struct html_writer writer = { .json.out = out };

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
		add_clock(&widened, VIEW_ON_CPU);
		add_clock(&widened, VIEW_OFF_CPU);
		add_clock(&widened, VIEW_WALL);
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
