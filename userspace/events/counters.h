/* Turns perf's event syntax into attributes for perf_event_open(). */
#pragma once

#include "common/intern.h"
#include "events/open.h"

/* A zeroed list is empty. The members of a group follow their leader. */
struct counter_list {
	VECTOR(struct counter_request) requests;
	struct intern_table strings;
	const char *pmu_folder; /* where the kernel describes its PMUs; NULL for sysfs */
};

void counter_list_deinit(struct counter_list *list);
/*
 * Appends the events of one -e argument, or none of them if it fails. The error for a typo
 * suggests a name.
 */
struct error *counter_list_parse(struct counter_list *list, const char *text);
