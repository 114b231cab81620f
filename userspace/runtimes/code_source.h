/*
 * A time-ordered source of one process's code and runtime events: its jitdump, its perf map or its
 * adapter's queue. A source reports its own trouble through runtime_fault(), and so never fails.
 */
#pragma once

#include "stream/event.h"

struct code_source {
	const struct code_source_operations *operations;
};

struct code_source_operations {
	/* Finds out what has arrived since the last call. */
	void (*refresh)(struct code_source *source);
	/* The time of the next event. UINT64_MAX if there is none, or the process is behind. */
	uint64_t (*peek)(struct code_source *source);
	/* Takes the event that was peeked at, valid until the next call. NULL if it is useless. */
	struct event *(*pop)(struct code_source *source);
	/* The stream is about to forget the process's code, so announce it all again. */
	void (*restart)(struct code_source *source, uint64_t time);
};
