/* SPDX-License-Identifier: MIT */
/*
 * libmixprof: symbolized samples with whole stacks, live or from a recording.
 *
 * A program built against this header works with every later libmixprof.so.1. A struct that the
 * caller fills starts with its own size, zero is the default for each other field, and structs only
 * grow at the end.
 *
 * The library never prints, exits or installs a signal handler. One thread uses a session at a
 * time, and callbacks run on that thread.
 */
#ifndef MIXPROF_H
#define MIXPROF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Goes up with each addition to this header. */
#define MIXPROF_API_VERSION 2

#define MIXPROF_API __attribute__((visibility("default")))

/* The release of the library that is loaded, such as "0.1.0". */
MIXPROF_API const char *mixprof_version(void);

/* A function that can fail returns NULL on success, and otherwise an error that the caller owns. */
struct mixprof_error;

/* One line that names the thing, the cause and the remedy. It lives as long as the error. */
MIXPROF_API const char *mixprof_error_message(const struct mixprof_error *error);
/* Accepts NULL. */
MIXPROF_API void mixprof_error_destroy(struct mixprof_error *error);

enum mixprof_frame_kind {
	MIXPROF_FRAME_NATIVE = 0,
	MIXPROF_FRAME_KERNEL = 1,
	MIXPROF_FRAME_MANAGED = 2,
};

struct mixprof_frame {
	uint64_t address;     /* for a caller, its return address minus 1 */
	uint64_t offset;      /* in the module */
	const char *function; /* NULL if it has no name */
	const char *module;   /* NULL if nothing was mapped there */
	enum mixprof_frame_kind kind;
};

/* What a period counts. A later library may give other numbers. */
enum mixprof_unit {
	MIXPROF_UNIT_OCCURRENCES = 0,
	MIXPROF_UNIT_CYCLES = 1,
	MIXPROF_UNIT_NANOSECONDS = 2,
	MIXPROF_UNIT_BYTES = 3,
};

struct mixprof_label {
	const char *key;
	const char *value;
	bool is_number; /* the value is an int64_t, in decimal */
};

/* Strings come from the target. They may hold any bytes, so escape them for where they go. */
struct mixprof_sample {
	const char *event; /* as perf spells it */
	uint64_t period;   /* what this sample stands for, in `unit`: its weight */
	uint64_t time;     /* nanoseconds; CLOCK_MONOTONIC, unless another tool recorded it */
	int pid;
	int tid;
	int cpu; /* -1 if unknown */
	const char *process_name;
	const char *thread_name;
	const char *cgroup;                        /* NULL if unknown */
	const struct mixprof_frame *const *frames; /* leaf first */
	size_t depth;
	bool is_truncated; /* the last frame is not the stack's root */
	/* Since API version 2. */
	const struct mixprof_label *const *labels;
	size_t label_count;
	enum mixprof_unit unit;
};

struct mixprof_callbacks {
	size_t size;
	void *context;
	/*
	 * The sample and all that it points at are borrowed for the call. A group that is read
	 * together gives one call for each of its events. Returning false ends the samples.
	 */
	bool (*on_sample)(void *context, const struct mixprof_sample *sample);
	/* A line that the user should see. */
	void (*on_warning)(void *context, const char *message);
};

/* How far the samples can be trusted. The caller sets `size`. */
struct mixprof_summary {
	size_t size;
	uint64_t samples;
	uint64_t lost;
	uint64_t truncated;
	uint64_t unnamed;
	uint64_t throttled; /* times that the kernel paused an event */
	int exit_status;    /* the command's, as a shell would give it */
};

/* Reads a perf.data, .nettrace or .mlpd file to its end. `summary` may be NULL. */
MIXPROF_API struct mixprof_error *mixprof_read(const char *path,
					       const struct mixprof_callbacks *callbacks,
					       struct mixprof_summary *summary);

/* With no command, process or cgroup, a session samples the whole machine. */
struct mixprof_options {
	size_t size;
	/* Ends in NULL. Runs as a child, with the runtimes' hooks, and the session ends with it. */
	char *const *command;
	const int *pids; /* these processes, and those that they fork */
	size_t pid_count;
	const char *cgroup;
	const char *events;   /* perf's -e syntax; by default cycles, or cpu-clock without a PMU */
	uint64_t frequency;   /* samples a second; by default 999 */
	uint64_t period;      /* or one sample for this many events */
	uint64_t duration_ms; /* by default no limit */
	uint32_t max_stack;   /* user frames: at most 4096, which is the default */
	bool off_cpu;         /* also deliver blocked time, as the event "offcpu-time" */
	/* Since API version 2. KEY=VALUE for every sample, ending in NULL. */
	const char *const *labels;
};

/*
 *	mixprof_session_open()
 *	while (!mixprof_session_is_over())
 *		mixprof_session_poll()
 *	mixprof_session_finish()
 *	mixprof_session_close()
 */
struct mixprof_session;

/* Starts sampling, and the command. The strings in `options` must outlive the session. */
MIXPROF_API struct mixprof_error *mixprof_session_open(const struct mixprof_options *options,
						       const struct mixprof_callbacks *callbacks,
						       struct mixprof_session **session);
/* Waits at most 250 ms, or for a signal, and delivers the samples that are ready, in time order. */
MIXPROF_API struct mixprof_error *mixprof_session_poll(struct mixprof_session *session);
/* Whether the targets have exited, the duration has passed, or on_sample() has returned false. */
MIXPROF_API bool mixprof_session_is_over(struct mixprof_session *session);
/*
 * Stops sampling, sends SIGTERM to a command that still runs, and delivers the rest. Only closing
 * is left after it. `summary` may be NULL.
 */
MIXPROF_API struct mixprof_error *mixprof_session_finish(struct mixprof_session *session,
							 struct mixprof_summary *summary);
/* Accepts NULL. Without a finish, pending samples are dropped and the command runs on. */
MIXPROF_API void mixprof_session_close(struct mixprof_session *session);

#ifdef __cplusplus
}
#endif

#endif
