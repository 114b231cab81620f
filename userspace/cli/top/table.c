#include "cli/top/table.h"

#include "common/text.h"

void top_table_deinit(struct top_table *table)
{
	buffer_deinit(&table->focus.names);
	buffer_deinit(&table->selected.names);
	vector_deinit(&table->rows);
}

enum ranking_owner top_owner_of(const struct table_keys *keys)
{
	static const enum ranking_owner owners[KEY_COUNT] = {
		[KEY_COMM] = OWNER_COMMAND, [KEY_PID] = OWNER_PROCESS, [KEY_CGROUP] = OWNER_CGROUP
	};

	for (size_t i = 0; i < keys->count; i++) {
		if (owners[keys->items[i]])
			return owners[keys->items[i]];
	}
	return OWNER_NONE;
}

static struct error *set_mark(struct top_mark *mark, const struct top_row *row,
			      enum top_section section)
{
	mark->section = section;
	mark->names.size = 0;
	buffer_string(&mark->names, row->function->name);
	buffer_string(&mark->names, row->function->module);
	buffer_string(&mark->names, row->function->owner);
	return mark->names.failed ? error_no_memory() : NULL;
}

static bool is_marked(const struct top_mark *mark, const struct ranked_function *function)
{
	const char *name = (const char *)mark->names.data;

	if (!mark->names.size || strcmp(name, function->name) != 0)
		return false;
	const char *module = name + strlen(name) + 1;

	return strcmp(module, function->module) == 0 &&
	       strcmp(module + strlen(module) + 1, function->owner) == 0;
}

static bool passes_filter(const struct top_table *table, const struct ranked_function *function)
{
	return strcasestr(function->name, table->filter) ||
	       strcasestr(function->owner, table->filter) ||
	       strcasestr(text_base_name(function->module), table->filter);
}

static struct error *list_functions(struct top_table *table)
{
	vector_for_each(function, &top_table_ranking(table)->functions) {
		double total = function->total.weight;
		struct top_row row = { function, TOP_FUNCTIONS, total,
				       table->orders_by_total ? total : function->self };

		if (passes_filter(table, function))
			TRY_ALLOC(vector_push(&table->rows, row));
	}
	return NULL;
}

static struct error *add_neighbour(struct top_table *table, uint32_t id, enum top_section section,
				   double total)
{
	const struct ranked_function *function = &top_table_ranking(table)->functions.items[id];

	TRY_ALLOC(vector_push(&table->rows, (struct top_row){ function, section, total, total }));
	return NULL;
}

/* Lists nothing if the function has no recent samples of this event. */
static struct error *list_neighbours(struct top_table *table)
{
	const struct ranking *ranking = top_table_ranking(table);
	uint32_t id = 0;

	while (id < ranking->functions.count &&
	       !is_marked(&table->focus, &ranking->functions.items[id]))
		id++;
	if (id == ranking->functions.count)
		return NULL;
	vector_for_each(call, &ranking->calls) {
		if (call->callee == id)
			TRY(add_neighbour(table, call->caller, TOP_CALLERS, call->total.weight));
		if (call->caller == id)
			TRY(add_neighbour(table, call->callee, TOP_CALLEES, call->total.weight));
	}
	return add_neighbour(table, id, TOP_FOCUS, ranking->functions.items[id].total.weight);
}

static int compare_rows(const void *first, const void *second)
{
	const struct top_row *a = first;
	const struct top_row *b = second;

	if (a->section != b->section)
		return compare_u64(a->section, b->section);
	if (a->rank != b->rank)
		return a->rank > b->rank ? -1 : 1;
	if (a->total != b->total)
		return a->total > b->total ? -1 : 1;
	return strcmp(a->function->name, b->function->name);
}

struct error *top_table_update(struct top_table *table)
{
	table->rows.count = 0;
	TRY(table->focus.names.size ? list_neighbours(table) : list_functions(table));
	vector_sort(&table->rows, compare_rows);
	table->cursor = 0;
	vector_for_each(row, &table->rows) {
		if (row->section == table->selected.section &&
		    is_marked(&table->selected, row->function))
			table->cursor = row - table->rows.items;
	}
	return NULL;
}

static struct error *move_cursor(struct top_table *table, ptrdiff_t distance)
{
	ptrdiff_t wanted = (ptrdiff_t)table->cursor + distance;

	if (!table->rows.count)
		return NULL;
	table->cursor = wanted < 0 ? 0 : min_u64(wanted, table->rows.count - 1);
	const struct top_row *row = &table->rows.items[table->cursor];

	return set_mark(&table->selected, row, row->section);
}

static struct error *focus(struct top_table *table)
{
	if (!table->rows.count)
		return NULL;
	TRY(set_mark(&table->focus, &table->rows.items[table->cursor], TOP_FOCUS));
	return set_mark(&table->selected, &table->rows.items[table->cursor], TOP_FOCUS);
}

static void go_back(struct top_table *table)
{
	if (table->shows_quality) {
		table->shows_quality = false;
	} else if (table->focus.names.size) {
		buffer_deinit(&table->selected.names);
		table->selected = (struct top_mark){ table->focus.names, TOP_FUNCTIONS };
		table->focus = (struct top_mark){};
	} else {
		table->filter[0] = '\0';
	}
}

static void edit_filter(struct top_table *table, int key)
{
	size_t length = strlen(table->filter);

	table->is_typing = key != TOP_KEY_ENTER && key != TOP_KEY_ESCAPE;
	if (key == TOP_KEY_ESCAPE) {
		length = 0;
	} else if (key == TOP_KEY_BACKSPACE) {
		while (length && (table->filter[--length] & 0xc0) == 0x80)
			continue; /* to the first byte of the character */
	} else if (key >= ' ' && key < TOP_KEY_UP && length + 1 < sizeof(table->filter)) {
		table->filter[length++] = (char)key;
	}
	table->filter[length] = '\0';
}

static struct error *navigate(struct top_table *table, int key)
{
	switch (key) {
	case TOP_KEY_UP:
	case 'k':
		return move_cursor(table, -1);
	case TOP_KEY_DOWN:
	case 'j':
		return move_cursor(table, 1);
	case TOP_KEY_PAGE_UP:
		return move_cursor(table, -(ptrdiff_t)table->page_rows);
	case TOP_KEY_PAGE_DOWN:
		return move_cursor(table, (ptrdiff_t)table->page_rows);
	case TOP_KEY_END:
		return move_cursor(table, (ptrdiff_t)table->rows.count);
	case TOP_KEY_HOME:
		table->selected.names.size = 0;
		return NULL;
	case TOP_KEY_ENTER:
	case TOP_KEY_RIGHT:
		return focus(table);
	case TOP_KEY_ESCAPE:
	case TOP_KEY_BACKSPACE:
	case TOP_KEY_LEFT:
		go_back(table);
		return NULL;
	default:
		return NULL;
	}
}

static struct error *run_key(struct top_table *table, int key)
{
	switch (key) {
	case '/':
		table->is_typing = true;
		table->shows_quality = false;
		table->focus.names.size = table->selected.names.size = 0;
		table->filter[0] = '\0';
		return NULL;
	case 'e':
	case '\t':
		table->column = (table->column + 1) % ranker_view(table->ranker)->column_count;
		return NULL;
	case 'i':
		table->shows_quality = !table->shows_quality;
		return NULL;
	case 'p':
	case ' ':
		table->is_paused = !table->is_paused && !table->title;
		return NULL;
	case 's':
		table->orders_by_total = !table->orders_by_total;
		return NULL;
	default:
		return navigate(table, key);
	}
}

struct error *top_table_press(struct top_table *table, int key, bool *quits)
{
	*quits = key == TOP_KEY_HANGUP || (key == 'q' && !table->is_typing);
	if (table->is_typing)
		edit_filter(table, key);
	else
		TRY(run_key(table, key));
	return top_table_update(table);
}
