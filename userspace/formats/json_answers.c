#include "formats/json_answers.h"

#include "profile/origin/breakdown.h"
#include "profile/origin/own_rows.h"

static const char *function_name(const struct profile *profile, uint32_t function)
{
	return function == NO_FUNCTION ? NULL : profile_function_text(profile, function).name;
}

static void write_states(struct json_writer *json, const uint64_t *states)
{
	json_open(json, "states", '{');
	for (enum thread_state state = 0; state < STATE_COUNT; state++)
		json_number(json, thread_state_name(state), states[state]);
	json_close(json, '}');
}

static struct error *write_path(struct json_writer *json, const struct own_rows *rows,
				const struct own_row *row)
{
	const struct profile *profile = rows->origins->view->profile;
	struct own_path path;

	TRY(own_row_path(rows, row, &path));
	json_string(json, "name", function_name(profile, row->function));
	json_string(json, "process",
		    profile_string(profile, origins_process_of(rows->origins, row->entry)->name));
	json_string(json, "callee", function_name(profile, path.callee));
	json_open(json, "callers", '[');
	for (size_t i = 0; i < path.caller_count; i++)
		json_string(json, NULL, function_name(profile, path.callers[i]));
	json_close(json, ']');
	return NULL;
}

static struct error *write_own_code(struct json_writer *json, const struct origins *origins)
{
	CLEANUP(own_rows_deinit) struct own_rows rows = {};

	TRY(own_rows_init(&rows, origins, origins->view->columns, OWN_SAMPLES, NULL));
	json_open(json, "own_code", '[');
	vector_for_each(row, &rows.rows) {
		json_open(json, NULL, '{');
		TRY(write_path(json, &rows, row));
		json_number(json, "weight", row->weight);
		json_number(json, "self", row->self);
		write_states(json, row->states);
		json_close(json, '}');
	}
	json_close(json, ']');
	return NULL;
}

static struct error *write_wait(struct json_writer *json, const struct own_rows *rows,
				const struct own_row *row, const struct table_keys *keys)
{
	const struct view *view = rows->origins->view;
	enum wait_kind kind = rows->origins->entries.items[row->entry].wait;
	CLEANUP(buffer_deinit) struct buffer text = {};

	TRY(write_path(json, rows, row));
	json_string(json, "kind", kind ? wait_kind_name(kind) : NULL);
	json_bool(json, "idle", rows->selection == OWN_IDLE_WAITS);
	json_number(json, "total_ns", row->waits.time);
	json_number(json, "count", row->waits.count);
	json_number(json, "max_ns", row->waits.longest);
	if (row->function == NO_FUNCTION) {
		own_row_thread(rows, row, &text);
		TRY_ALLOC(!text.failed);
		json_string(json, "thread", (const char *)text.data);
	}
	if (!keys->count)
		return NULL;
	json_open(json, "labels", '{');
	for (size_t i = 0; i < keys->count; i++) {
		text.size = 0;
		table_describe_context(view, keys, view->profile->entries.items[row->entry].context,
				       i, &text);
		TRY_ALLOC(!text.failed);
		json_string(json, table_key_name(keys, i), text.size ? (char *)text.data : NULL);
	}
	json_close(json, '}');
	return NULL;
}

static struct error *write_waits(struct json_writer *json, const struct origins *origins,
				 const struct column *column, const struct table_keys *keys)
{
	json_open(json, "waits", '[');
	for (enum own_selection which = OWN_BUSY_WAITS; which <= OWN_IDLE_WAITS; which++) {
		CLEANUP(own_rows_deinit) struct own_rows rows = {};

		TRY(own_rows_init(&rows, origins, column, which, keys));
		vector_for_each(row, &rows.rows) {
			json_open(json, NULL, '{');
			TRY(write_wait(json, &rows, row, keys));
			json_close(json, '}');
		}
	}
	json_close(json, ']');
	return NULL;
}

static struct error *write_breakdown(struct json_writer *json, const struct origins *origins,
				     bool by_thread)
{
	const struct profile *profile = origins->view->profile;
	CLEANUP(vector_deinit) breakdown_vector rows = {};

	TRY(breakdown(origins, origins->view->columns, by_thread, &rows));
	json_open(json, by_thread ? "threads" : "processes", '[');
	vector_for_each(row, &rows) {
		json_open(json, NULL, '{');
		json_signed(json, "pid", row->process->pid);
		json_string(json, "process", profile_string(profile, row->process->name));
		if (by_thread) {
			json_signed(json, "tid", row->tid);
			json_string(json, "thread", profile_string(profile, row->thread_name));
		}
		json_number(json, "weight", row->weight);
		json_open(json, "kinds", '{');
		for (enum origin origin = 0; origin < ORIGIN_COUNT; origin++)
			json_number(json, origin_name(origin), row->origins[origin]);
		json_close(json, '}');
		write_states(json, row->states);
		json_bool(json, "packages_are_own", process_has_stand_in(row->process));
		json_bool(json, "gc_is_incomplete", row->process->has_unseen_gc);
		json_close(json, '}');
	}
	json_close(json, ']');
	return NULL;
}

struct error *json_answers(struct json_writer *json, const struct view *view,
			   const struct table_keys *keys)
{
	const struct column *off_cpu = view_find_column(view, COUNTER_OFF_CPU);
	CLEANUP(origins_deinit) struct origins origins = {};

	TRY(origins_init(&origins, view));
	TRY(write_own_code(json, &origins));
	TRY(write_breakdown(json, &origins, false));
	if (view->columns[0].kind == COUNTER_WALL_CLOCK &&
	    view->profile->options.detail & DETAIL_THREAD)
		TRY(write_breakdown(json, &origins, true));
	if (!off_cpu)
		return NULL;
	return write_waits(json, &origins, off_cpu,
			   keys_split_waits(keys) ? keys : &(struct table_keys){});
}
