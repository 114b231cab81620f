/*
 * The first stage after the rings. It drops the side-band records of processes that are not
 * selected, and sees to it that the stream has described a process and its cgroup before their
 * first sample, from /proc if need be. After side-band records are lost it trusts no description.
 */
#pragma once

#include "sampler/options.h"
#include "stream/sink.h"

/* `selection` is borrowed. */
struct error *census_create(const struct selection *selection, struct sink *next,
			    struct sink **out);
/* Describes the selected processes that are already running. */
struct error *census_take(struct sink *sink, uint64_t time);
