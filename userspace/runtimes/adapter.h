/*
 * What one managed runtime needs beyond the jitdumps and perf maps that are read for every process.
 * An adapter is a row in adapters.c. All of its operations are optional, run on the stream's thread
 * and must not block. An error from one ends the recording, so trouble with a target is a notice.
 *
 * A target's life: recognize(), open(), poll() many times, stop(), poll() at least once, close().
 * The stream runs up to 250 ms behind real time, so the process may be gone at any of these.
 */
#pragma once

#include "common/clock.h"
#include "runtimes/launch.h"
#include "runtimes/stage/runtimes.h"

/* One adapter's part in one recording. */
struct adapter_session {
	const struct runtimes_options *options;
	/* Where the files that we cause go; NULL until launch_folder() has made it. */
	const char *folder;
	uint64_t start_time; /* of the recording, when live */
	void *state;         /* the adapter's */
};

/* One process from one exec to the next. The adapter writes only the fields from `state` on. */
struct runtime_process {
	struct adapter_session *session;
	int pid;
	int inner_pid; /* as the process knows itself, inside its pid namespace */
	struct file_owner owner;
	bool is_identified; /* the two above were read from /proc, not assumed */
	char name[16];
	enum arch arch;
	char *working_folder; /* when it was recognised, or NULL */
	int64_t clock_offset; /* what its time namespace adds to CLOCK_MONOTONIC */
	uint64_t start_time;  /* of the fork or exec, or 0 if that came before the recording */
	uint64_t time;        /* how far the stream has come */
	bool is_launched;     /* it descends from the command that we launched with our settings */
	bool is_fork;         /* it has not execed since its parent made it */
	bool may_attach;      /* the recording may, and its limit allows this process */
	bool is_sampled;
	uint64_t sample_time; /* of its latest sample */
	bool has_exited;
	bool is_stopping;
	/* As the process sees it; NULL until found. Looked for before each poll() once sampled. */
	const char *jitdump_path;
	bool has_perf_map;

	void *state;
	bool ignores_files; /* the adapter's own source is better than the jitdump and the map */
	bool is_busy;       /* more is to come: after stop(), keep polling for a bounded time */
	bool owns_perf_map; /* we caused it, so its space can be freed once it has been read */
};

/* How long a target may stay busy after its exit, in stream time, and at the end of a recording. */
#define EXIT_PATIENCE (750 * MILLISECOND)
#define FINISH_PATIENCE (5 * SECOND)

struct adapter {
	const char *name;                      /* for process_traits and `mixprof env`: "mono" */
	const char *alias;                     /* another name for `mixprof env`, or NULL */
	enum frame_pointer_use frame_pointers; /* sent as the traits of each recognised process */
	bool survives_fork; /* the runtime goes on, with files of its own, in a forked child */
	size_t state_size;
	bool may_be_replaced;   /* to any other runtime that the process loads later */
	bool rewrites_perf_map; /* each time whole, so a method that is left out is gone */

	/*
	 * Adds the settings that make the runtime announce its code. `session` is NULL
	 * for `env`.
	 */
	struct error *(*configure)(struct adapter_session *session, struct launch *launch);
	/* Once a round when live, before the targets are polled. */
	struct error *(*poll_session)(struct adapter_session *session);
	/*
	 * The time that the stream should not pass yet, as names are on their way, or
	 * UINT64_MAX.
	 */
	uint64_t (*horizon)(struct adapter_session *session);
	/* After the last close(), and before the folder is removed. Frees `state`. */
	void (*close_session)(struct adapter_session *session);

	/* Asked for each executable mapping of a process until some adapter says yes. */
	bool (*recognize)(const struct mapping_info *mapping);
	/*
	 * Changes a method from a jitdump or a map, live or not; false drops it. New text goes in
	 * `scratch`, which starts empty and outlives the event.
	 */
	bool (*rewrite)(struct runtime_process *process, struct code_info *code,
			struct buffer *scratch);

	/* The rest are called only when live. */

	struct error *(*open)(struct runtime_process *process);
	/* Each executable mapping from the recognised one on. */
	struct error *(*observe)(struct runtime_process *process,
				 const struct mapping_info *mapping);
	/*
	 * Once a round: before the process's first sample in it, or else at its end. Called again
	 * in the same round if runtime_has_room() said no and the queue has half drained since.
	 */
	struct error *(*poll)(struct runtime_process *process);
	/* The machine code of a queued load that has none, as it is delivered, or NULL. */
	const void *(*read_code)(struct runtime_process *process, const struct code_info *code);
	/* The process has exited or execed, or the recording is ending: ask for the last names. */
	struct error *(*stop)(struct runtime_process *process);
	/*
	 * Frees `state`. Always follows open(), also after a failure, when stop() may be
	 * skipped.
	 */
	void (*close)(struct runtime_process *process);
};

extern const struct adapter *const adapters[];
extern const size_t adapter_count;

/* What an adapter can ask for. Strings and events are copied. */

/*
 * Queues a code load, a code unload or a runtime event, in any order. Each is merged with the
 * jitdump's by time, ties going to the jitdump and then in order of queueing, and is delivered when
 * the stream reaches it, or next if it already has. `pid` and `cpu` are filled in, and `tid` if it
 * is 0. rewrite() does not see these. Far past the point where runtime_has_room() says no, events
 * are dropped and counted as lost.
 */
struct error *runtime_emit(struct runtime_process *process, const struct event *event);
/* False when the queue is full: leave the rest of the source for the next poll(). */
bool runtime_has_room(struct runtime_process *process);

/* These three are sent at once. */

struct error *runtime_set_frame_pointers(struct runtime_process *process,
					 enum frame_pointer_use use);
struct error *runtime_count_lost(struct runtime_process *process, uint64_t amount);
/*
 * A shortfall, its cause and its remedy. "NAME (pid N): " is put before it. A target sends each
 * `format` once, and only the first few targets that share one, and differ in name or text, are
 * heard.
 */
struct error *runtime_notice(struct runtime_process *process, const char *format, ...)
	printf_like(2);

/*
 * Opens a regular file for reading by the path that the process knows, inside its root, also after
 * it has exited. Refuses links, and files of anyone but the process's user and root. The code of
 * the error is ENOENT if there is no such file.
 */
struct error *runtime_open_file(struct runtime_process *process, const char *path, int *fd);
/*
 * An O_PATH descriptor for a folder inside the process's root, which the caller closes. A socket in
 * it is reached as /proc/self/fd/FD/NAME.
 */
struct error *runtime_open_folder(struct runtime_process *process, const char *path, int *fd);
/*
 * Opens for reading a regular file that a process has open, by the start of its base name, or gives
 * -1. It may be unlinked, and unlike map_files this takes no privileges. Any thread may call it.
 */
int open_held_file(int pid, const char *name);
/* Copies a variable from the process's initial environment. False if it is unset or unreadable. */
bool runtime_getenv(struct runtime_process *process, const char *name, char *value, size_t size);
/* False once the pid has exited or belongs to another process, in real time. */
bool runtime_is_alive(struct runtime_process *process);
/*
 * Removes a file when the target is closed. For those that we caused outside the session's folder;
 * inside it, a process's files go by themselves if their names hold "-INNER_PID.".
 */
struct error *runtime_remove_later(struct runtime_process *process, const char *path);
/* The same, if `is_ours` then agrees after seeing the file's first few kilobytes. */
struct error *runtime_remove_later_if(struct runtime_process *process, const char *path,
				      bool (*is_ours)(const char *head));

/* Whether its command line, or the one that launched it, holds `text` once joined by spaces. */
bool runtime_has_argument(struct runtime_process *process, const char *text);
/*
 * Whether the process has a setting only because we launched it: `variable` holds `ours`, and
 * neither it nor the command line holds any of `theirs`, which ends in NULL.
 */
bool runtime_has_only_our_setting(struct runtime_process *process, const char *variable,
				  const char *ours, const char *const *theirs);
/* Whether the process has been sampled for long enough to say that it has no jitdump or map. */
bool runtime_lacks_files(struct runtime_process *process);
/* Where the process would write its perf map. */
void runtime_perf_map_path(const struct runtime_process *process, char path[static 32]);
