/*
 * The labels of each process that has been sampled lately: those of known_labels.h. They are worked
 * out at its first sample, and again only if it execs, is renamed or changes cgroup.
 */
#pragma once

#include "stream/event.h"
#include "target/target.h"

#define DEFAULT_CONTAINER_LOGS "/var/log/containers"

struct service_table;

/* What the pointers point at is borrowed. */
struct service_options {
	const char *service;        /* of every process, or NULL */
	const char *container_logs; /* or NULL for the default */
	/* Else only those of which an environment or the kubelet tells, since a replay cannot. */
	bool labels_every_process;

	const char *host;        /* or NULL for no such label */
	struct targets *targets; /* NULL in a replay */
	struct label_set fixed;  /* every sample gets these too, so their keys are left out */
};

struct process_labels {
	const char *service;
	struct label_set set; /* fits in one set with the fixed labels */
	bool is_settled; /* only an exec, a new name or another cgroup can change its service */
};

struct error *service_table_create(const struct service_options *options,
				   struct service_table **out);
void service_table_destroy(struct service_table *table);
DEFINE_OWNED(service_table)

/* For a sample from after the tracker. The result is valid until the next call. */
struct error *service_table_find(struct service_table *table, const struct event *event,
				 struct process_labels *out);
/* Takes each of the stream's other events. */
struct error *service_table_follow(struct service_table *table, const struct event *event);
