/*
 * What a sample of off-CPU time says. It covers the `period` nanoseconds that end at its time. Its
 * kind and its waker are labels, which older recordings and other tools' files lack.
 *
 * A wait may be recorded in pieces. Each but the first has SAMPLE_CONTINUES_WAIT, and continues its
 * thread's previous off-CPU sample. The first piece may be missing, as it is before a window of
 * time or in an earlier file. Time spent waiting for a CPU after a wake-up is a wait of its own.
 */
#pragma once

#include "stream/event.h"

#define WAIT_LABEL "wait"
/* A thread's name, or a cause in brackets such as "[timer]". Absent until the wait has ended. */
#define WAKER_LABEL "waker"
#define WAKER_TID_LABEL "waker_tid"

enum wait_kind {
	WAIT_UNKNOWN, /* the sample does not say, or names a kind of a later version */
	WAIT_LOCK,
	WAIT_CONDITION, /* for another thread's signal: a condition, a semaphore, a join, a queue */
	WAIT_DISK,
	WAIT_NETWORK,
	WAIT_PIPE,    /* or a terminal, or another file that is neither on a disk nor a socket */
	WAIT_POLL,    /* for any of several files, when nothing tells which kind */
	WAIT_SLEEP,   /* also a wait for a condition or a poll that timed out */
	WAIT_CHILD,   /* for a process to exit */
	WAIT_SIGNAL,  /* for one to arrive */
	WAIT_STOPPED, /* by a signal, a debugger or a freezer */
	WAIT_OTHER,
	WAIT_CPU,       /* ready to run */
	WAIT_THROTTLED, /* ready to run, but its cgroup has used up its quota */
	WAIT_KIND_COUNT,
};

/* The value of WAIT_LABEL, which recordings store. Empty for WAIT_UNKNOWN. */
const char *wait_kind_name(enum wait_kind kind);
enum wait_kind wait_kind_of(struct label_set labels);

static inline bool wait_kind_is_runnable(enum wait_kind kind)
{
	return kind == WAIT_CPU || kind == WAIT_THROTTLED;
}

static inline bool sample_continues_wait(const struct sample *sample)
{
	return sample->flags & SAMPLE_CONTINUES_WAIT;
}

/* The time that a sample covers, up to its own. It is 0 except for off-CPU time and for locks. */
uint64_t sample_duration(const struct stream_info *info, const struct event *event);
