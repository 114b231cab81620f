#include "cli/diff/side.h"

#include <errno.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "common/directory.h"
#include "common/text.h"
#include "formats/reader.h"
#include "formats/text/page.h"
#include "profile/build/thread_roots.h"

void side_deinit(struct side *side)
{
	buffer_deinit(&side->title);
	name_vector_deinit(&side->paths);
	vector_for_each(profile, &side->profiles)
		profile_destroy(*profile);
	vector_deinit(&side->profiles);
	vector_deinit(&side->views);
	intern_table_deinit(&side->thread_names);
	profile_destroy(side->merged);
}

static bool has_run_extension(const char *name)
{
	static const char pattern[] =
		"[!.]*.@(data|folded|collapsed|pprof|prof|pb|nettrace|mlpd)?(.gz)";

	return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Lists nothing for an agent's folder. */
static struct error *list_files(const char *folder, name_vector *paths)
{
	CLEANUP(directory_close) DIR *directory = opendir(folder);
	CLEANUP(buffer_deinit) struct buffer path = {};

	if (!directory)
		return error_from_errno(errno, "cannot read %s", folder);
	directory_for_each(name, directory) {
		struct stat status;

		if (fnmatch("mixprof-[0-9]*Z.data", name, 0) == 0) {
			name_vector_deinit(paths);
			return NULL;
		}
		if (!has_run_extension(name) || fstatat(dirfd(directory), name, &status, 0) != 0 ||
		    !S_ISREG(status.st_mode))
			continue;
		path.size = 0;
		buffer_printf(&path, "%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/",
			      name);
		TRY_ALLOC(!path.failed);
		TRY(name_vector_add(paths, (const char *)path.data, path.size));
	}
	vector_sort(paths, compare_names);
	return NULL;
}

/* As in a report, a file that is no recording is skipped, and any other failure ends the run. */
static struct error *add_if_recording(struct side *side, const char *path)
{
	struct reader_input input = {};
	const struct reader *reader;
	struct error *error = reader_open(path, &input, &reader);

	close_pointer(&input.fd);
	/* Any text opens as folded stacks. */
	if (!error && reader == &folded_reader && text_ends_with(path, ".data"))
		error = error_create("%s is not a recording", path);
	if (!error || error->code)
		return error ?: name_vector_add(&side->paths, path, strlen(path));
	log_error(&cli_logger, error_wrap(error, "skipping %s", text_base_name(path)));
	return NULL;
}

static struct error *add_runs(struct side *side, const char *operand)
{
	CLEANUP(name_vector_deinit) name_vector files = {};
	size_t count = side->paths.count;

	if (!*operand)
		return error_create("an empty name is no recording");
	if (report_is_folder(operand))
		TRY(list_files(operand, &files));
	if (!files.count)
		return name_vector_add(&side->paths, operand, strlen(operand));
	vector_for_each(path, &files)
		TRY(add_if_recording(side, *path));
	return side->paths.count > count
		       ? NULL
		       : error_create("no recording in %s could be read", operand);
}

struct error *side_find_runs(struct side *side)
{
	for (size_t i = 0; i < side->operand_count; i++)
		TRY(add_runs(side, side->operands[i]));
	if (side->paths.count > MAX_RUNS)
		return error_create("a side has at most %d runs, not %zu", MAX_RUNS,
				    side->paths.count);
	return NULL;
}

static void append_moment(struct buffer *title, const char *word, uint64_t moment)
{
	if (moment)
		buffer_printf(title, " %s %.19s", word, format_wall_time(moment).text);
}

static struct error *set_title(struct side *side)
{
	buffer_printf(&side->title, "%s", side->operands[0]);
	if (side->operand_count > 1)
		buffer_printf(&side->title, " and %zu more", side->operand_count - 1);
	append_moment(&side->title, "from", side->window.since);
	append_moment(&side->title, "until", side->window.until);
	return side->title.failed ? error_no_memory() : NULL;
}

static bool is_folded(const struct profile *profile)
{
	return profile->events.count == 1 && profile->events.items[0].info.lacks_unit;
}

/* Folded stacks are of whichever event they were exported for, so -e and --off-cpu skip them. */
static struct error *init_view(struct view *view, const struct profile *profile,
			       struct view_options options)
{
	if (is_folded(profile)) {
		options.events = NULL;
		options.time = VIEW_ALL_EVENTS;
	}
	return view_init(view, profile, &options);
}

/* A stored baseline has no times, so --since and --until are meant for the other side alone. */
static struct error *load_run(struct side *side, struct report_request *request, const char *path,
			      struct profile **out)
{
	request->filter.since = side->window.since;
	request->filter.until = side->window.until;

	struct error *error = report_load_profile(request, path, out);

	if (!error || error->code != ENOTSUP || !side->borrows_window)
		return error;
	error_destroy(error);
	side->window = (struct time_span){};
	side->borrows_window = false;
	return load_run(side, request, path, out);
}

/* Beside a recording, what folded stacks lack would look like a change. */
static struct error *check_folded(const struct report_request *request, const char *path)
{
	const struct table_keys *keys = &request->options.text.keys;

	for (size_t i = 0; i < keys->count; i++) {
		if (keys->items[i] != KEY_FUNCTION && keys->items[i] != KEY_COMM)
			return error_create("%s holds folded stacks, which cannot be sorted by %s; "
					    "export a .pprof file instead",
					    path, table_key_name(keys, i));
	}
	if (request->filter.comms.count)
		log_warning(&cli_logger,
			    "%s holds folded stacks, so there --comms matches only the "
			    "names of threads, not of processes",
			    path);
	return NULL;
}

struct error *side_load(struct side *side, struct report_request *request)
{
	TRY_ALLOC(vector_reserve(&side->profiles, side->paths.count) &&
		  vector_reserve(&side->views, side->paths.count));
	vector_for_each(path, &side->paths) {
		struct profile **profile = &side->profiles.items[side->profiles.count];
		struct view *view = &side->views.items[side->views.count++];

		TRY(load_run(side, request, *path, profile));
		side->profiles.count++;
		struct error *error = init_view(view, *profile, request->options.view);

		if (error)
			return error_wrap(error, "%s", *path);
		if (is_folded(*profile))
			TRY(check_folded(request, *path));
		/* A window is bound to miss some of the runs. */
		if (side->paths.count == 1 || !(side->window.since || side->window.until))
			TRY(report_explain_view(request, *path, view, NULL));
	}
	return set_title(side);
}

static struct error *match_threads(struct side *side, const struct side sides[SIDE_COUNT])
{
	for (size_t i = 0; i < SIDE_COUNT; i++) {
		vector_for_each(profile, &sides[i].profiles)
			TRY(thread_roots_learn(*profile, &side->thread_names));
	}
	vector_for_each(profile, &side->profiles)
		TRY(thread_roots_apply(*profile, &side->thread_names));
	return NULL;
}

struct error *sides_match_threads(struct side sides[SIDE_COUNT])
{
	return match_threads(&sides[BEFORE], sides) ?: match_threads(&sides[AFTER], sides);
}

/* Modifiers aside: "cycles" and "cycles:u" compare. */
static bool are_one_event(const struct column *a, const struct column *b)
{
	size_t length = strcspn(a->name, ":");

	if (a->first->info.attr.type == PERF_TYPE_TRACEPOINT ||
	    b->first->info.attr.type == PERF_TYPE_TRACEPOINT)
		return strcmp(a->name, b->name) == 0;
	return strcspn(b->name, ":") == length && strncmp(a->name, b->name, length) == 0;
}

static bool is_of_any_event(const struct view *view)
{
	return view->columns->first->info.lacks_unit;
}

static const struct column *find_column(const struct view *view, const struct column *wanted)
{
	for (size_t i = 0; i < view->column_count; i++) {
		if (are_one_event(&view->columns[i], wanted))
			return &view->columns[i];
	}
	return is_of_any_event(view) ? view->columns : NULL;
}

static bool do_all_have(const struct side sides[SIDE_COUNT], const struct column *wanted)
{
	for (size_t side = 0; side < SIDE_COUNT; side++) {
		vector_for_each(view, &sides[side].views) {
			if (!find_column(view, wanted))
				return false;
		}
	}
	return true;
}

static void keep_only_column(struct view *view, const struct column *column)
{
	view->columns[0] = *column;
	view->column_count = 1;
	view->ratio_count = 0;
}

/* The first run that names its events, or else the last of all. */
static const struct view *find_model(const struct side sides[SIDE_COUNT], const char **path)
{
	const struct view *model = NULL;

	for (size_t side = 0; side < SIDE_COUNT; side++) {
		for (size_t i = 0; i < sides[side].views.count; i++) {
			if (model && !is_of_any_event(model))
				return model;
			model = &sides[side].views.items[i];
			*path = sides[side].paths.items[i];
		}
	}
	return model;
}

/* Different events will do if both count time, or both bytes. */
static bool can_stand_for(const struct view *view, const struct column *wanted)
{
	return view->counts_samples ||
	       (view->columns->unit == wanted->unit && counter_unit_name_or(wanted->unit, NULL));
}

struct error *sides_match_events(struct side sides[SIDE_COUNT])
{
	const char *model_path = NULL;
	const struct view *model = find_model(sides, &model_path);
	size_t index = 0;

	assert(model);
	while (index < model->column_count && !do_all_have(sides, &model->columns[index]))
		index++;
	const struct column wanted = model->columns[index < model->column_count ? index : 0];

	for (size_t side = 0; side < SIDE_COUNT; side++) {
		for (size_t i = 0; i < sides[side].views.count; i++) {
			struct view *view = &sides[side].views.items[i];
			const struct column *column = find_column(view, &wanted);

			if (!column && !can_stand_for(view, &wanted))
				return error_create("cannot compare %s in %s with %s in %s; record "
						    "the same event, or give --weight samples",
						    wanted.name, model_path, view->columns->name,
						    sides[side].paths.items[i]);
			keep_only_column(view, column ?: view->columns);
		}
	}
	return NULL;
}

struct error *side_merge(struct side *side, struct report_request *request, const struct view **out)
{
	const struct column *wanted = side->views.items->columns;

	*out = side->paths.count == 1 ? side->views.items : &side->merged_view;
	if (side->paths.count == 1)
		return NULL;
	for (size_t i = 1; i < side->views.count; i++) {
		const char *name = side->views.items[i].columns->name;

		if (strcmp(name, wanted->name) != 0)
			return error_create("the %s format cannot add up runs of %s and of %s",
					    request->exporter->name, wanted->name, name);
	}
	TRY(load_run(side, request, side->paths.items[0], &side->merged));
	for (size_t i = 1; i < side->paths.count; i++)
		TRY(report_extend_profile(request, side->paths.items[i], side->merged));
	TRY(thread_roots_apply(side->merged, &side->thread_names));
	TRY(init_view(&side->merged_view, side->merged, request->options.view));
	keep_only_column(&side->merged_view,
			 find_column(&side->merged_view, wanted) ?: side->merged_view.columns);
	return NULL;
}
