#include "formats/profile_types.h"

#include <ctype.h>

void view_use_profile_types(struct view *view)
{
	bool has_cpu = false;

	for (struct column *column = view->columns; column < view->columns + view->column_count;
	     column++) {
		bool is_cpu =
			column->kind == COUNTER_PERF_EVENT && column->unit == UNIT_NANOSECONDS;

		if (column->kind == COUNTER_OFF_CPU || (is_cpu && !has_cpu))
			snprintf(column->name, sizeof(column->name), is_cpu ? "cpu" : "off_cpu");
		if (column->kind == COUNTER_ALLOCATION && column->unit == UNIT_BYTES)
			snprintf(column->name, sizeof(column->name), "alloc_space");
		has_cpu |= is_cpu;
		for (char *letter = column->name; *letter; letter++)
			*letter = isalnum((unsigned char)*letter) ? *letter : '_';
	}
}
