/* The stages that give samples their labels. What they are given is borrowed. */
#pragma once

#include "pipeline/services/table.h"
#include "stream/sink.h"

/*
 * Every sample gets `labels`, and those of its process unless `services` is NULL. Its own take
 * precedence, but a target may have chosen those, so one that would say where the process runs gets
 * "exported_" before its key.
 */
struct error *labeller_create(struct label_set labels, struct service_table *services,
			      struct sink *next, struct sink **out);

struct replay_labels {
	const char *folder;  /* the value of the label of that name, or NULL */
	bool lacked_service; /* set if a sample had none */
};

/*
 * For a recording: adds whichever of its process's labels a sample lacks, as far as its cgroup, its
 * name and the recording's host tell.
 */
struct error *replay_labeller_create(struct replay_labels *replay, struct sink *next,
				     struct sink **out);
