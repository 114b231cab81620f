#include "formats/text/answers.h"

#include "common/text.h"
#include "formats/text/grid.h"
#include "profile/origin/breakdown.h"
#include "profile/origin/own_rows.h"

/* Hot paths and waits share the first ten rows. */
#define PATH_ROWS 6
#define WAIT_ROWS 4
#define PROCESS_ROWS 6
#define THREAD_ROWS 10
#define SHOWN_CALLERS 3

static const char *const state_titles[] = { "Running", "CPU wait", "Blocked", "Idle" };

static struct short_text format_in(const struct view *view, const struct column *column,
				   uint64_t weight)
{
	return format_period(view->counts_samples ? UNIT_OCCURRENCES : column->unit, weight);
}

static const char *amount_title(const struct view *view, const struct column *column)
{
	static const char *const titles[] = { [UNIT_OCCURRENCES] = "Count",
					      [UNIT_CYCLES] = "Cycles",
					      [UNIT_NANOSECONDS] = "Time",
					      [UNIT_BYTES] = "Bytes" };

	return view->counts_samples ? "Samples" : titles[column->unit];
}

/* Whether the column has both the time on a CPU and the time off it. */
static bool has_states(const struct view *view, const struct column *column)
{
	return column->kind == COUNTER_WALL_CLOCK &&
	       column->events & events_of_kind(view->profile, COUNTER_OFF_CPU);
}

/* Without parameters and file, so that a path fits on a line. */
static void append_short_name(struct buffer *out, const char *joint, struct function_text function)
{
	const char *name = function.name;
	const char *end = NULL;

	if (function.runtime == RUNTIME_ID_JAVA)
		end = strchr(name, '(');
	else if (function.runtime == RUNTIME_ID_DOTNET || function.runtime == RUNTIME_ID_MONO)
		end = strstr(name, " (");
	else if (function.runtime == RUNTIME_ID_NODE && *name != '(')
		end = strstr(name, " /");
	else if (text_starts_with(name, "py::"))
		end = strchr(name += strlen("py::"), ':');
	/* A C++ template's arguments may run to thousands of bytes. */
	else if (function.kind == MODULE_NATIVE && *name != '<')
		end = strchr(name, '<');
	buffer_printf(out, "%s%.*s%s", joint, (int)(end ? (size_t)(end - name) : strlen(name)),
		      name, end && *end == '<' ? "<...>" : "");
}

/* The rows of one program need not name it. */
static bool needs_process_column(const struct own_rows *rows, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		if (origins_process_of(rows->origins, rows->rows.items[i].entry)->name !=
		    origins_process_of(rows->origins, rows->rows.items[0].entry)->name)
			return true;
	}
	return false;
}

static void add_path_columns(struct grid *grid, bool has_process)
{
	if (has_process)
		grid_add_names(grid, "Process");
	grid_add_names(grid, "Function");
	grid_add_names(grid, "");
}

static struct error *put_path(struct grid *grid, const struct own_rows *rows,
			      const struct own_row *row, bool has_process)
{
	const struct origins *origins = rows->origins;
	const struct profile *profile = origins->view->profile;
	CLEANUP(buffer_deinit) struct buffer text = {};
	struct own_path path;

	if (has_process)
		grid_put(grid, STYLE_PLAIN, "%s",
			 profile_string(profile, origins_process_of(origins, row->entry)->name));
	if (row->function == NO_FUNCTION) {
		own_row_thread(rows, row, &text);
		TRY_ALLOC(!text.failed);
		grid_put(grid, STYLE_PLAIN, "[threads: %s]", (const char *)text.data);
	} else {
		grid_put(grid, function_style(profile, row->function), "%s",
			 profile_function_text(profile, row->function).name);
	}
	TRY(own_row_path(rows, row, &path));
	text.size = 0;
	buffer_printf(&text, "%s", "");
	if (path.callee != NO_FUNCTION)
		append_short_name(&text, "in ", profile_function_text(profile, path.callee));
	for (size_t i = 0; i < min_u64(path.caller_count, SHOWN_CALLERS); i++)
		append_short_name(&text,
				  i           ? " < "
				  : text.size ? ", from "
					      : "from ",
				  profile_function_text(profile, path.callers[i]));
	TRY_ALLOC(!text.failed);
	grid_put(grid, STYLE_FAINT, "%s", (const char *)text.data);
	return NULL;
}

/* How many of the first `limit` rows reach --percent-limit. */
static size_t count_shown(const struct page *page, const struct own_rows *rows, size_t limit)
{
	size_t count = 0;

	while (count < min_u64(rows->rows.count, limit) &&
	       100 * (double)rows->rows.items[count].weight >=
		       page->options->percent_limit * (double)rows->weight)
		count++;
	return count;
}

struct error *text_write_own_code(struct page *page, const struct origins *origins)
{
	const struct view *view = origins->view;
	const struct column *column = view->columns;
	CLEANUP(own_rows_deinit) struct own_rows rows = {};
	CLEANUP(grid_deinit) struct grid grid = { page };
	bool is_wall = has_states(view, column);

	TRY(own_rows_init(&rows, origins, column, OWN_SAMPLES, NULL));
	size_t count = count_shown(page, &rows, is_wall ? PATH_ROWS + WAIT_ROWS : PATH_ROWS);
	bool has_process = needs_process_column(&rows, count);

	if (!column->weight)
		return NULL;
	page_end_line(page);
	if (!rows.rows.count) {
		page_line(page, STYLE_FAINT, "# No sample is in the program's own code; see --own");
		return NULL;
	}
	page_line(page, STYLE_HEADING,
		  "# Own code, with what it calls in libraries and the kernel");
	grid_add_figures(&grid, amount_title(view, column));
	grid_add_figures(&grid, "Share");
	for (size_t state = 0; state < (is_wall ? STATE_IDLE : 1); state++)
		grid_add_figures(&grid, is_wall ? state_titles[state] : "Self");
	add_path_columns(&grid, has_process);
	for (const struct own_row *row = rows.rows.items; row < rows.rows.items + count; row++) {
		grid_put(&grid, STYLE_PLAIN, "%s", format_in(view, column, row->weight).text);
		grid_put_share(&grid, row->weight, column->whole);
		for (size_t state = 0; is_wall && state < STATE_IDLE; state++)
			grid_put_share(&grid, row->states[state], row->weight);
		if (!is_wall)
			grid_put_share(&grid, row->self, column->whole);
		TRY(put_path(&grid, &rows, row, has_process));
	}
	return grid_write(&grid);
}

static struct error *put_wait(struct grid *grid, const struct own_rows *rows,
			      const struct own_row *row, const struct table_keys *keys)
{
	const struct origins *origins = rows->origins;
	CLEANUP(buffer_deinit) struct buffer value = {};

	grid_put(grid, STYLE_PLAIN, "%s", format_duration(row->waits.time).text);
	grid_put_share(grid, row->weight, rows->weight);
	grid_put(grid, STYLE_PLAIN, "%s", format_count(row->waits.count).text);
	grid_put(grid, STYLE_PLAIN, "%s", format_duration(row->waits.longest).text);
	enum wait_kind kind = origins->entries.items[row->entry].wait;

	grid_put(grid, STYLE_PLAIN, "%s", kind ? wait_kind_name(kind) : "-");
	for (size_t i = 0; i < keys->count; i++, value.size = 0) {
		table_describe_context(origins->view, keys,
				       origins->view->profile->entries.items[row->entry].context, i,
				       &value);
		TRY_ALLOC(!value.failed);
		grid_put(grid, STYLE_PLAIN, "%s", value.size ? (const char *)value.data : "-");
	}
	return NULL;
}

static struct error *write_wait_table(struct page *page, const struct origins *origins,
				      const struct column *column, enum own_selection selection,
				      size_t limit)
{
	const struct table_keys *keys = &page->options->keys;
	CLEANUP(own_rows_deinit) struct own_rows rows = {};
	CLEANUP(grid_deinit) struct grid grid = { page };

	TRY(own_rows_init(&rows, origins, column, selection, keys));
	own_rows_favour_kinds(&rows, limit);
	size_t count = count_shown(page, &rows, limit);
	bool has_process = needs_process_column(&rows, count);

	if (!rows.rows.count && selection == OWN_IDLE_WAITS)
		return NULL;
	page_end_line(page);
	page_print(page, STYLE_HEADING, "# %s",
		   selection == OWN_IDLE_WAITS ? "Idle threads, waiting for work"
					       : "Waits in the middle of work");
	if (!rows.rows.count) {
		page_line(page, STYLE_PLAIN, ": none");
		return NULL;
	}
	page_line(page, STYLE_PLAIN, ": %s, %.2f%% of the time off the CPU",
		  format_in(origins->view, column, rows.weight).text,
		  column_percent(column, rows.weight));
	grid_add_figures(&grid, "Time");
	grid_add_figures(&grid, "Share");
	grid_add_figures(&grid, "Count");
	grid_add_figures(&grid, "Longest");
	grid_add_names(&grid, "Kind");
	for (size_t i = 0; i < keys->count; i++)
		grid_add_names(&grid, table_key_title(keys, i));
	add_path_columns(&grid, has_process);
	for (const struct own_row *row = rows.rows.items; row < rows.rows.items + count; row++) {
		TRY(put_wait(&grid, &rows, row, keys));
		TRY(put_path(&grid, &rows, row, has_process));
	}
	TRY(grid_write(&grid));
	if (count < rows.rows.count)
		page_line(page, STYLE_FAINT, "# %s more; see %s",
			  format_count(rows.rows.count - count).text,
			  limit == SIZE_MAX ? "--percent-limit" : "--off-cpu");
	return NULL;
}

struct error *text_write_waits(struct page *page, const struct origins *origins)
{
	const struct column *column = origins->view->columns;
	cleanup_free bool *is_idle = calloc(origins->entries.count + 1, sizeof(*is_idle));
	bool has_work = false;

	TRY_ALLOC(is_idle);
	for (size_t i = 0; i < origins->entries.count; i++) {
		is_idle[i] = origins->entries.items[i].state == STATE_IDLE;
		has_work |= origins->entries.items[i].state == STATE_BLOCKED;
	}
	TRY(write_wait_table(page, origins, column, OWN_BUSY_WAITS, SIZE_MAX));
	TRY(write_wait_table(page, origins, column, OWN_IDLE_WAITS, SIZE_MAX));
	return text_write_hot_stacks(page, origins->view,
				     has_work && !page->options->has_stack_count ? is_idle : NULL);
}

/* Sums the rows past `limit` into the one after it, and returns how many those were. */
static size_t merge_rest(breakdown_vector *rows, size_t limit)
{
	size_t rest = rows->count > limit + 1 ? rows->count - limit : 0;

	for (size_t i = 1; i < rest; i++)
		breakdown_row_add(&rows->items[limit], &rows->items[limit + i]);
	rows->count -= rest ? rest - 1 : 0;
	return rest;
}

static void write_process_notes(struct page *page, const breakdown_vector *rows, size_t count)
{
	bool has_stand_in = false;
	bool has_unseen_gc = false;

	for (const struct breakdown_row *row = rows->items; row < rows->items + count; row++) {
		has_stand_in |= process_has_stand_in(row->process);
		has_unseen_gc |= row->process->has_unseen_gc;
	}
	if (has_stand_in)
		page_line(page, STYLE_FAINT,
			  "# * Only installed packages ran, and count as own code");
	if (has_unseen_gc)
		page_line(page, STYLE_FAINT,
			  "# ? Its collector has no symbols, so GC time may be in other columns");
}

static struct error *write_processes(struct page *page, const struct origins *origins)
{
	static const char *const titles[] = {
		"Own", "Libraries", "GC", "JIT", "Kernel", "mixprof"
	};
	const struct view *view = origins->view;
	CLEANUP(vector_deinit) breakdown_vector rows = {};
	CLEANUP(grid_deinit) struct grid grid = { page };

	TRY(breakdown(origins, view->columns, false, &rows));
	size_t rest = merge_rest(&rows, PROCESS_ROWS);

	if (!rows.count)
		return NULL;
	page_end_line(page);
	page_line(page, STYLE_HEADING, "# Each process, by the kind of code that ran");
	grid_add_figures(&grid, amount_title(view, view->columns));
	for (size_t i = 0; i < ORIGIN_COUNT; i++)
		grid_add_figures(&grid, titles[i]);
	grid_add_names(&grid, "Process");
	vector_for_each(row, &rows) {
		const struct process_origin *process = row->process;

		grid_put(&grid, STYLE_PLAIN, "%s", format_weight(view, row->weight).text);
		for (size_t i = 0; i < ORIGIN_COUNT; i++)
			grid_put_share(&grid, row->origins[i], row->weight);
		if (rest && row == &rows.items[PROCESS_ROWS])
			grid_put(&grid, STYLE_FAINT, "%s more", format_count(rest).text);
		else
			grid_put(&grid, STYLE_PLAIN, "%d:%s%s%s", process->pid,
				 profile_string(view->profile, process->name),
				 process_has_stand_in(process) ? " *" : "",
				 process->has_unseen_gc ? " ?" : "");
	}
	TRY(grid_write(&grid));
	write_process_notes(page, &rows, rows.count - !!rest);
	return NULL;
}

static struct error *write_threads(struct page *page, const struct origins *origins)
{
	const struct view *view = origins->view;
	CLEANUP(vector_deinit) breakdown_vector rows = {};
	CLEANUP(grid_deinit) struct grid grid = { page };

	TRY(breakdown(origins, view->columns, true, &rows));
	size_t rest = merge_rest(&rows, THREAD_ROWS);

	if (!rows.count)
		return NULL;
	page_end_line(page);
	page_line(page, STYLE_HEADING, "# Each thread, the least idle first");
	grid_add_figures(&grid, amount_title(view, view->columns));
	for (size_t i = 0; i < STATE_COUNT; i++)
		grid_add_figures(&grid, state_titles[i]);
	grid_add_names(&grid, "Thread");
	vector_for_each(row, &rows) {
		grid_put(&grid, STYLE_PLAIN, "%s", format_weight(view, row->weight).text);
		for (size_t i = 0; i < STATE_COUNT; i++)
			grid_put_share(&grid, row->states[i], row->weight);
		if (rest && row == &rows.items[THREAD_ROWS])
			grid_put(&grid, STYLE_FAINT, "%s more", format_count(rest).text);
		else
			grid_put(&grid, STYLE_PLAIN, "%d:%s", row->tid,
				 profile_string(view->profile, row->thread_name));
	}
	return grid_write(&grid);
}

struct error *text_write_summary(struct page *page, const struct origins *origins)
{
	const struct view *view = origins->view;
	const struct column *off_cpu = view_find_column(view, COUNTER_OFF_CPU);

	TRY(text_write_own_code(page, origins));
	if (off_cpu)
		TRY(write_wait_table(page, origins, off_cpu, OWN_BUSY_WAITS, WAIT_ROWS));
	return has_states(view, view->columns) ? write_threads(page, origins)
					       : write_processes(page, origins);
}
