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
/*
 * For a recording: adds whichever of its process's labels a sample lacks, as far as its cgroup, its
 * name and the recording's host tell. Sets `*has_derived` if a sample had no service.
 */
struct error *replay_labeller_create(bool *has_derived, struct sink *next, struct sink **out);
