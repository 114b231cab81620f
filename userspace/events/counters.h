/* Turns perf's event syntax into attributes for perf_event_open(). */
#pragma once

#include "common/intern.h"
#include "events/traced.h"

/* A zeroed list is empty. The members of a group follow their leader. */
struct counter_list {
	counter_request_vector requests;
	struct intern_table strings;
	const char *pmu_folder; /* where the kernel describes its PMUs; NULL for sysfs */
};

void counter_list_deinit(struct counter_list *list);
/*
 * Appends the events of one -e argument, or none of them if it fails. The error for a typo
 * suggests a name.
 */
struct error *counter_list_parse(struct counter_list *list, const char *text);

/* Adds "u" to the name of one of its events. */
struct error *counter_list_mark_user_only(struct counter_list *list, struct counter_info *info);

/* In such a text, this joins several arguments. */
#define LIST_MARK "\x1e"
/* And this starts and ends a filter, for the trace events of the argument before it. */
#define FILTER_MARK "\x1f"
