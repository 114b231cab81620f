#include "profile/origin/own_rows.h"

#include "profile/fold/rules.h"

#define NO_ENTRY UINT32_MAX
#define LEAST_PART_OF_KIND 100 /* a lighter row does not stand for its kind */
#define DIGITS "0123456789"

static const struct profile *profile_of(const struct own_rows *rows)
{
	return rows->origins->view->profile;
}

bool keys_split_waits(const struct table_keys *keys)
{
	bool has_waker = false;

	for (size_t i = 0; i < keys->count; i++) {
		if (keys->items[i] >= KEY_MODULE)
			return false;
		has_waker |= strcmp(keys->labels[i], WAKER_LABEL) == 0 ||
			     strcmp(keys->labels[i], WAKER_TID_LABEL) == 0;
	}
	return has_waker;
}

static uint64_t weigh(const struct own_rows *rows, size_t index)
{
	const struct origins *origins = rows->origins;
	const struct entry_origin *judged = &origins->entries.items[index];
	const struct profile_entry *entry = &profile_of(rows)->entries.items[index];
	bool is_idle = judged->state == STATE_IDLE;

	if (rows->selection == OWN_SAMPLES)
		return is_idle || judged->own_position == NO_POSITION
			       ? 0
			       : view_entry_weight(origins->view, rows->column, entry);
	if (judged->state == STATE_RUNNING || is_idle != (rows->selection == OWN_IDLE_WAITS) ||
	    !view_amount(origins->view, rows->column, entry->event, entry->amount).samples)
		return 0;
	return origins->view->counts_samples ? origins->waits.items[index].count
					     : origins->waits.items[index].time;
}

void own_row_thread(const struct own_rows *rows, const struct own_row *row, struct buffer *out)
{
	const struct profile *profile = profile_of(rows);
	const char *name = profile_string(
		profile,
		profile_context(profile, profile->entries.items[row->entry].context)->thread_name);
	const struct entry_origin *judged = &rows->origins->entries.items[row->entry];
	size_t length = strlen(name);

	if (judged->origin == ORIGIN_MIXPROF)
		return buffer_printf(out, "mixprof");
	/* A lack of CPUs holds up all threads alike. */
	if (judged->state == STATE_RUNNABLE)
		return buffer_printf(out, "*");
	while (length && strchr(DIGITS, name[length - 1]))
		length--;
	/* The 3 of python3 is no thread's number. */
	if (length && name[length] && strchr("-_#:/ ", name[length - 1]))
		buffer_printf(out, "%.*s*", (int)length, name);
	else
		buffer_printf(out, "%s", name);
}

static void append_key(const struct own_rows *rows, const struct own_row *row,
		       const struct table_keys *keys, struct buffer *key)
{
	const struct profile *profile = profile_of(rows);
	const struct profile_context *context =
		profile_context(profile, profile->entries.items[row->entry].context);

	buffer_u32(key, context->process_name);
	buffer_u8(key, rows->selection == OWN_SAMPLES
			       ? WAIT_UNKNOWN
			       : rows->origins->entries.items[row->entry].wait);
	for (size_t i = 0; keys && i < keys->count; i++) {
		table_describe_context(rows->origins->view, keys,
				       profile->entries.items[row->entry].context, i, key);
		buffer_u8(key, 0);
	}
	buffer_u8(key, row->function == NO_FUNCTION);
	if (row->function == NO_FUNCTION)
		own_row_thread(rows, row, key);
	else
		buffer_u32(key, profile_function(profile, row->function)->name);
}

static int compare_rows(const void *first, const void *second)
{
	const struct own_row *a = first;
	const struct own_row *b = second;

	return compare_u64(b->weight, a->weight) ?: compare_u64(a->entry, b->entry);
}

struct error *own_rows_init(struct own_rows *rows, const struct origins *origins,
			    const struct column *column, enum own_selection selection,
			    const struct table_keys *keys)
{
	CLEANUP(intern_table_deinit) struct intern_table known = {};
	CLEANUP(buffer_deinit) struct buffer key = {};

	*rows = (struct own_rows){ origins, column, selection };
	for (uint32_t i = 0; i < origins->entries.count; i++) {
		const struct entry_origin *judged = &origins->entries.items[i];
		struct own_row added = { i, NO_FUNCTION };
		uint64_t weight = weigh(rows, i);

		TRY_ALLOC(vector_push(&rows->next_entries, NO_ENTRY));
		if (!weight)
			continue;
		if (judged->own_position != NO_POSITION)
			added.function = entry_function(profile_of(rows), i, judged->own_position);
		key.size = 0;
		append_key(rows, &added, keys, &key);
		TRY_ALLOC(!key.failed);
		uint32_t id = intern(&known, key.data, key.size);

		TRY_ALLOC(id != INTERN_FAILED);
		if (id == rows->rows.count)
			TRY_ALLOC(vector_push(&rows->rows, added));
		else
			rows->next_entries.items[i] = rows->rows.items[id].entry;
		struct own_row *row = &rows->rows.items[id];

		row->entry = i;
		row->weight += weight;
		row->self += judged->own_position ? 0 : weight;
		row->states[judged->state] += weight;
		if (selection != OWN_SAMPLES)
			wait_totals_add(&row->waits, &origins->waits.items[i]);
		rows->weight += weight;
	}
	vector_sort(&rows->rows, compare_rows);
	return NULL;
}

void own_rows_favour_kinds(struct own_rows *rows, size_t count)
{
	struct own_row *items = rows->rows.items;
	size_t chosen = 0;

	if (rows->rows.count <= count)
		return;
	for (enum wait_kind kind = 0; kind < WAIT_KIND_COUNT && chosen < count; kind++) {
		for (size_t i = chosen;
		     i < rows->rows.count && items[i].weight >= rows->weight / LEAST_PART_OF_KIND;
		     i++) {
			struct own_row row = items[i];

			if (rows->origins->entries.items[row.entry].wait != kind ||
			    (row.function == NO_FUNCTION && !wait_kind_is_runnable(kind)))
				continue;
			memmove(&items[chosen + 1], &items[chosen], (i - chosen) * sizeof(row));
			items[chosen++] = row;
			break;
		}
	}
	qsort(items, count, sizeof(*items), compare_rows);
}

void own_rows_deinit(struct own_rows *rows)
{
	vector_deinit(&rows->rows);
	vector_deinit(&rows->next_entries);
}

/* An entry, and the frame of its stack that it puts forward. */
struct vote {
	uint32_t entry;
	uint32_t position;
};

typedef VECTOR(struct vote) vote_vector;

static uint32_t name_of(const struct own_rows *rows, struct vote vote)
{
	return profile_function(profile_of(rows),
				entry_function(profile_of(rows), vote.entry, vote.position))
		->name;
}

/*
 * The function that has over half of the row's weight, or NO_FUNCTION. Only its votes are kept.
 * Boyer and Moore's majority vote finds the one name that can have that much.
 */
static uint32_t elect(const struct own_rows *rows, const struct own_row *row, vote_vector *votes)
{
	uint32_t name = 0;
	uint64_t lead = 0;
	uint64_t total = 0;
	size_t kept = 0;

	vector_for_each(vote, votes) {
		if (vote->position == NO_POSITION)
			continue;
		uint64_t weight = weigh(rows, vote->entry);

		if (name_of(rows, *vote) == name) {
			lead += weight;
		} else if (weight <= lead) {
			lead -= weight;
		} else {
			name = name_of(rows, *vote);
			lead = weight - lead;
		}
	}
	vector_for_each(vote, votes) {
		if (vote->position != NO_POSITION && name_of(rows, *vote) == name) {
			total += weigh(rows, vote->entry);
			votes->items[kept++] = *vote;
		}
	}
	votes->count = kept;
	return kept && total > row->weight / 2
		       ? entry_function(profile_of(rows), votes->items->entry,
					votes->items->position)
		       : NO_FUNCTION;
}

/* Passes over the stubs that stand between a script and a built-in function. */
static bool is_telling(const struct profile *profile, uint32_t function)
{
	struct function_text text = profile_function_text(profile, function);

	return profile_function(profile, function)->is_named && text.kind != MODULE_KERNEL &&
	       *text.module &&
	       !fold_patterns_match((const char *const[]){ "Builtins_CEntry*", "java.lang.invoke.*",
							   "(runtime stub)", "__futex_*",
							   "start_thread", "clone*", NULL },
				    text.name);
}

/* What own code has called. Without own code, the innermost managed frame, or else native one. */
static uint32_t find_callee(const struct own_rows *rows, uint32_t entry)
{
	const struct profile *profile = profile_of(rows);
	uint32_t position = rows->origins->entries.items[entry].own_position;
	size_t depth = profile_stack(profile, profile->entries.items[entry].stack).depth;
	uint32_t native = NO_POSITION;

	if (position != NO_POSITION) {
		while (position--) {
			if (is_telling(profile, entry_function(profile, entry, position)))
				break;
		}
		return position;
	}
	for (uint32_t i = 0; i < depth; i++) {
		uint32_t function = entry_function(profile, entry, i);

		if (!is_telling(profile, function))
			continue;
		if (profile_function_text(profile, function).kind == MODULE_JIT)
			return i;
		native = min_u64(native, i);
	}
	return native;
}

static bool is_wrapper(const struct own_rows *rows, struct vote vote)
{
	uint32_t function = entry_function(profile_of(rows), vote.entry, vote.position);

	return rows->origins->functions.items[function].traits & TRAIT_WRAPPER;
}

/* Recursion shows once. */
static uint32_t find_caller(const struct own_rows *rows, struct vote vote)
{
	uint32_t name = name_of(rows, vote);

	do
		vote.position = origins_find_own(rows->origins, vote.entry, vote.position + 1);
	while (vote.position != NO_POSITION &&
	       (name_of(rows, vote) == name || is_wrapper(rows, vote)));
	return vote.position;
}

struct error *own_row_path(const struct own_rows *rows, const struct own_row *row,
			   struct own_path *path)
{
	CLEANUP(vector_deinit) vote_vector callees = {};
	CLEANUP(vector_deinit) vote_vector callers = {};

	for (uint32_t i = row->entry; i != NO_ENTRY; i = rows->next_entries.items[i]) {
		TRY_ALLOC(vector_push(&callees, (struct vote){ i, find_callee(rows, i) }));
		TRY_ALLOC(vector_push(
			&callers,
			(struct vote){ i, rows->origins->entries.items[i].own_position }));
	}
	*path = (struct own_path){ .callee = elect(rows, row, &callees) };
	while (row->function != NO_FUNCTION && path->caller_count < MAX_OWN_CALLERS) {
		vector_for_each(vote, &callers)
			vote->position = find_caller(rows, *vote);
		path->callers[path->caller_count] = elect(rows, row, &callers);
		if (path->callers[path->caller_count] == NO_FUNCTION)
			break;
		path->caller_count++;
	}
	return NULL;
}
