#include "profile/view/difference.h"

#include <math.h>

static struct error *add_side(struct difference *difference, const struct view *view,
			      const struct table_keys *keys, size_t side)
{
	CLEANUP(table_deinit) struct table table = {};
	CLEANUP(buffer_deinit) struct buffer name = {};

	TRY(table_init(&table, view, keys, false));
	vector_for_each(row, &table.rows) {
		if (!row->cells[0].total.samples)
			continue;
		name.size = 0;
		for (size_t i = 0; i < keys->count; i++) {
			buffer_printf(&name, "%s", i ? "  " : "");
			table_describe(&table, row, i, &name);
		}
		uint32_t id = name.failed ? INTERN_FAILED
					  : intern(&difference->names, name.data, name.size);

		TRY_ALLOC(id != INTERN_FAILED);
		struct difference_row added = { .name = intern_get(&difference->names, id) };

		if (id == difference->rows.count)
			TRY_ALLOC(vector_push(&difference->rows, added));
		difference->rows.items[id].self[side] += view_weigh(view, row->cells[0].self);
		difference->rows.items[id].total[side] += view_weigh(view, row->cells[0].total);
	}
	return NULL;
}

static int compare_changes(double a, double b)
{
	return (fabs(b) > fabs(a)) - (fabs(b) < fabs(a));
}

static int compare_rows(const void *first, const void *second, void *by_total)
{
	const struct difference_row *a = first;
	const struct difference_row *b = second;
	int self = compare_changes(a->self_change, b->self_change);
	int total = compare_changes(a->total_change, b->total_change);

	if (total && (*(bool *)by_total || !self))
		return total;
	return self ?: compare_u64(b->self[1], a->self[1]) ?: strcmp(a->name, b->name);
}

struct error *difference_init(struct difference *difference, const struct view *baseline,
			      const struct view *view, const struct table_keys *keys, bool by_total)
{
	static const struct table_keys by_function = { { KEY_FUNCTION }, .count = 1 };

	*difference = (struct difference){};
	TRY(add_side(difference, baseline, keys->count ? keys : &by_function, 0));
	TRY(add_side(difference, view, keys->count ? keys : &by_function, 1));
	vector_for_each(row, &difference->rows) {
		row->self_change = column_percent(view->columns, row->self[1]) -
				   column_percent(baseline->columns, row->self[0]);
		row->total_change = column_percent(view->columns, row->total[1]) -
				    column_percent(baseline->columns, row->total[0]);
	}
	vector_sort_with(&difference->rows, compare_rows, &by_total);
	return NULL;
}

void difference_deinit(struct difference *difference)
{
	vector_deinit(&difference->rows);
	intern_table_deinit(&difference->names);
}
