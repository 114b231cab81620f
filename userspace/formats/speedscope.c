/* speedscope's sampled profiles: one for each thread and column, the heaviest first. */
#include "common/version.h"
#include "formats/exporter.h"
#include "formats/json_writer.h"

/* A frame is a function, so that speedscope sums its lines. The file is the function's module. */
static void write_frames(struct json_writer *json, const struct profile *profile)
{
	json_open(json, "shared", '{');
	json_open(json, "frames", '[');
	for (size_t id = 0; id < profile->functions.values.count; id++) {
		struct function_text function = profile_function_text(profile, id);

		json_open(json, NULL, '{');
		json_string(json, "name", function.name);
		if (*function.module)
			json_string(json, "file", function.module);
		json_close(json, '}');
	}
	json_close(json, ']');
	json_close(json, '}');
}

static void write_thread(struct json_writer *json, const struct view *view,
			 const struct column *column, const struct entry_group *thread)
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
			json_number(json, NULL,
				    profile_stack_function(profile, stack, stack.depth));
		json_close(json, ']');
	}
	json_close(json, ']');
	json_open(json, "weights", '[');
	for (size_t i = 0; i < thread->count; i++)
		json_number(json, NULL, view_entry_weight(view, column, thread->entries[i]));
	json_close(json, ']');
	json_close(json, '}');
}

static int compare_threads(const void *first, const void *second)
{
	const struct entry_group *a = first;
	const struct entry_group *b = second;

	return compare_u64(b->weight, a->weight)
		       ?: (a->entries > b->entries) - (a->entries < b->entries);
}

static struct error *write_column(struct json_writer *json, const struct view *view,
				  const struct column *column)
{
	CLEANUP(entry_groups_deinit) struct entry_groups threads = {};

	TRY(entry_groups_init(&threads, view, column, 1, false));
	vector_sort(&threads.groups, compare_threads);
	vector_for_each(thread, &threads.groups)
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
