/*
 * What the runtimes know of one process, from one exec to the next, beyond what its target says,
 * and the services that adapters and code sources call. Strings and events are copied.
 */
#pragma once

#include "runtimes/event_queue.h"
#include "runtimes/launch.h"
#include "runtimes/leftovers.h"
#include "runtimes/options.h"
#include "target/open.h"

/* File times come from a clock that advances once a tick. */
#define FILE_CLOCK_LAG (12 * MILLISECOND)

/* What all processes of one stream share. */
struct runtime_context {
	struct runtimes_options options;
	const struct stream_info *info;
	bool has_monotonic_times;
	uint64_t round_time; /* of the last round that went down the stream */
	struct launch launch;
	struct hash_map advice_counts; /* by cause */
	struct hash_map advice_given;  /* by the process's name and the text */
};

struct runtime_process {
	struct runtime_context *context;
	struct target *target; /* in a replay, only its pid and name are known */
	const struct adapter *adapter;
	struct adapter_session *session;
	int inner_pid;       /* the target's, or if that is gone, the one in its jitdump's name */
	uint64_t start_time; /* of the fork or exec, or 0 if that came before the recording */
	uint64_t birth_time; /* files older than this are not its own; 0 if unknown */
	uint64_t time;       /* how far the stream has come */
	uint64_t first_sample_time;
	uint64_t sample_time;  /* of its latest sample */
	bool is_launched;      /* it descends from the command that we launched with our settings */
	bool is_fork;          /* it has not execed since its parent made it */
	bool may_attach;       /* the recording may, and its limit allows this process */
	bool is_ahead_of_time; /* its program is the runtime, and no code is generated */
	bool is_sampled;
	bool has_exited;
	bool is_stopping;
	/* As the process sees it; NULL until found. Looked for before each poll() once sampled. */
	const char *jitdump_path;
	bool has_perf_map;

	/* The adapter writes these. */
	void *state;
	size_t state_memory; /* an estimate of the bytes that the process has made it hold */
	enum frame_pointer_use frame_pointers;
	uint64_t lost_count; /* events that are missing and have yet to be tallied */
	bool ignores_files;  /* the adapter's own source is better than the jitdump and the map */
	bool is_busy;        /* more is to come: after stop(), keep polling for a bounded time */
	bool owns_perf_map;  /* we caused it, so its space can be freed once it has been read */

	/* The rest is not for adapters. */
	struct share *share;
	uint64_t delivered_time;    /* of the last sample that went down the stream */
	uint64_t newest_event_time; /* of the runtime events emitted */
	uint64_t repeat_time;       /* that, when the adapter last started afresh */
	bool has_sought_cgroup;
	uint64_t cgroup_id; /* for the samples that it emits */
	size_t files_memory;
	size_t charged_memory;
	uint32_t step_count;
	bool is_behind; /* its work for this round was cut short */
	bool has_fault;
	struct event_queue queue;
	size_t full_queue_size; /* what the queue held when the last poll was refused room, or 0 */
	struct leftovers leftovers;
};

/*
 * Queues a code load without lines or unwind data, a code unload, a runtime event or a sample with
 * its whole stack, in any order. Each is delivered when the stream reaches its time, or next if it
 * already has. Ties go to the jitdump and the map, and then in order of queueing. `pid` and `cpu`
 * are filled in, and `tid` if it is 0. rewrite() does not see these. An event that does not fit in
 * memory is counted as lost.
 */
void runtime_emit(struct runtime_process *process, const struct event *event);
/* Call this before each small step of work. If it is false, leave the rest for the next round. */
bool runtime_may_work(struct runtime_process *process);
/* The same for a step that emits: also false while the queue is full. */
bool runtime_has_room(struct runtime_process *process);
/* Brings the process's share up to date with the memory that it holds. False if that is too much.
 */
bool runtime_charge_memory(struct runtime_process *process);

/* Both of these consume `error`, which may be NULL. */

/* Warns that the process's data is unsound or excessive. Only its first fault is shown. */
void runtime_fault(struct runtime_process *process, struct target_error *error);
/* Names a shortfall and its remedy. Only the first few processes that share it are shown. */
void runtime_advise(struct runtime_process *process, struct target_error *error);

/* False once the process has exited, in real time, and always in a replay. */
bool runtime_is_alive(struct runtime_process *process);
/* As target_open(), but refuses links, and files of anyone but the process's user and root. */
struct target_error *runtime_open_file(struct runtime_process *process, const char *path,
				       struct target_file *out);
/* The number of a descriptor of `pid` whose file's base name starts with `name`, or -1. Any thread.
 */
int find_held_file(int pid, const char *name);
/* Where the process would write its perf map. */
void runtime_perf_map_path(const struct runtime_process *process, char path[static 32]);
/* Whether the process has been sampled for long enough to say that it has no jitdump or map. */
bool runtime_lacks_files(const struct runtime_process *process);
/* The wall time before which a process born then cannot have made a file. 0 gives 0. */
uint64_t oldest_wall_time_since(uint64_t birth_time);
/* The wall time before which a live process cannot have made a file, or 0 if that is unknown. */
uint64_t runtime_oldest_wall_time(const struct runtime_process *process);
/*
 * Removes a file that we caused when the process is closed; see leftovers_add(). Those in the
 * launch's folder go by themselves if their names hold "-INNER_PID.".
 */
struct error *runtime_remove_later(struct runtime_process *process, const char *path,
				   bool (*is_ours)(const char *head));

/* A copy of a variable from the process's initial environment. NULL if unset or unreadable. */
char *runtime_getenv(struct runtime_process *process, const char *name);
/* Whether its command line, or the one that launched it, holds `text` once joined by spaces. */
bool runtime_has_argument(struct runtime_process *process, const char *text);
/*
 * Whether the process has a setting only because we launched it: MIXPROF_SETTINGS lists `ours` for
 * `variable`, the variable still holds it, and neither the rest of the variable nor the command
 * line holds any of `theirs`, which is NULL or ends in NULL.
 */
bool runtime_has_only_our_setting(struct runtime_process *process, const char *variable,
				  const char *ours, const char *const *theirs);
