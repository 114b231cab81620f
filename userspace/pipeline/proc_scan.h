/*
 * The first stage after the rings. It drops the side-band records of processes that are not
 * selected, and sees to it that the stream has described a process and its cgroup before their
 * first sample, from /proc if need be. After side-band records are lost it trusts no description.
 * It also tells the table of targets of each fork, exec, exit and round.
 */
#pragma once

#include "sampler/options.h"
#include "stream/sink.h"
#include "target/target.h"

/* `selection` and `targets` are borrowed. */
struct error *proc_scan_create(const struct selection *selection, struct targets *targets,
			       struct sink *next, struct sink **out);
/* Describes the selected processes that are already running. */
struct error *proc_scan_start(struct sink *sink, uint64_t time);
