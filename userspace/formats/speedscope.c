/* speedscope's sampled profiles: one for each thread and column, the heaviest first. */
#include "common/version.h"
#include "formats/exporter.h"
#include "formats/json_writer.h"

struct thread {
	const struct profile_entry *const *entries;
	size_t count;
	uint64_t weight;
};

/* A frame is a function, so that speedscope sums its lines. The file is the function's module. */
static void write_frames(struct json_writer *json, const struct profile *profile)
{
	json_open(json, "shared", '{');
	json_open(json, "frames", '[');
	for (size_t id = 0; id < profile->functions.values.count; id++) {
		const struct profile_function *function = profile_function(profile, id);
		uint32_t path = profile->modules.items[function->module].path;

		json_open(json, NULL, '{');
		json_string(json, "name", profile_string(profile, function->name));
		if (path)
			json_string(json, "file", profile_string(profile, path));
		json_close(json, '}');
	}
	json_close(json, ']');
	json_close(json, '}');
}

static void write_thread(struct json_writer *json, const struct view *view,
			 const struct column *column, const struct thread *thread)
{
	const struct profile *profile = view->profile;
	const struct profile_context *context =
		profile_context(profile, thread->entries[0]->context);
	char name[512];

	snprintf(name, sizeof(name), "%s %d/%d, %s%s",
		 profile_string(profile, context->thread_name), context->pid, context->tid,
		 column->name, column->kind == COUNTER_WALL_CLOCK ? " (wall-clock time)" : "");
	json_open(json, NULL, '{');
	json_string(json, "type", "sampled");
	json_string(json, "name", name);
	json_string(json, "unit",
		    view->counts_samples ? "none" : counter_unit_name_or(column->unit, "none"));
	json_number(json, "startValue", 0);
	json_number(json, "endValue", thread->weight);
	json_open(json, "samples", '[');
	for (size_t i = 0; i < thread->count; i++) {
		struct profile_stack stack = profile_stack(profile, thread->entries[i]->stack);

		json_open(json, NULL, '[');
		while (stack.depth--)
			json_number(
				json, NULL,
				profile->locations.items[stack.locations[stack.depth]].function);
		json_close(json, ']');
	}
	json_close(json, ']');
	json_open(json, "weights", '[');
	for (size_t i = 0; i < thread->count; i++)
		json_number(json, NULL, view_entry_weight(view, column, thread->entries[i]));
	json_close(json, ']');
	json_close(json, '}');
}

static int compare_entries(const void *first, const void *second)
{
	const struct profile_entry *a = *(const struct profile_entry *const *)first;
	const struct profile_entry *b = *(const struct profile_entry *const *)second;

	return a->context != b->context ? compare_u64(a->context, b->context) : (a > b) - (a < b);
}

static int compare_threads(const void *first, const void *second)
{
	const struct thread *a = first;
	const struct thread *b = second;

	return a->weight != b->weight ? compare_u64(b->weight, a->weight)
				      : compare_entries(a->entries, b->entries);
}

static struct error *write_column(struct json_writer *json, const struct view *view,
				  const struct column *column)
{
	CLEANUP(vector_deinit) VECTOR(const struct profile_entry *) entries = {};
	CLEANUP(vector_deinit) VECTOR(struct thread) threads = {};

	vector_for_each(entry, &view->profile->entries) {
		if (view_entry_weight(view, column, entry))
			TRY_ALLOC(vector_push(&entries, entry));
	}
	if (!entries.count)
		return NULL;
	qsort(entries.items, entries.count, sizeof(*entries.items), compare_entries);
	vector_for_each(entry, &entries) {
		if (!threads.count || entry[-1]->context != entry[0]->context)
			TRY_ALLOC(vector_push(&threads, (struct thread){ .entries = entry }));
		threads.items[threads.count - 1].count++;
		threads.items[threads.count - 1].weight += view_entry_weight(view, column, *entry);
	}
	if (threads.count)
		qsort(threads.items, threads.count, sizeof(*threads.items), compare_threads);
	vector_for_each(thread, &threads)
		write_thread(json, view, column, thread);
	return NULL;
}

static struct error *write_speedscope(const struct view *view, const struct export_options *options,
				      FILE *out)
{
	struct json_writer json = { .out = out };

	json_open(&json, NULL, '{');
	json_string(&json, "$schema", "https://www.speedscope.app/file-format-schema.json");
	json_string(&json, "exporter", "mixprof@" MIXPROF_VERSION_TEXT);
	json_string(&json, "name", options->title);
	json_number(&json, "activeProfileIndex", 0);
	write_frames(&json, view->profile);
	json_open(&json, "profiles", '[');
	for (size_t i = 0; i < view->column_count; i++)
		TRY(write_column(&json, view, &view->columns[i]));
	json_close(&json, ']');
	json_close(&json, '}');
	return NULL;
}

const struct exporter speedscope_exporter = {
	.name = "speedscope",
	.extensions = (const char *const[]){ ".speedscope.json", ".speedscope", NULL },
	.detail = DETAIL_THREAD,
	.write = write_speedscope,
};
