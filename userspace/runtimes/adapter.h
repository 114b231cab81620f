/*
 * What one managed runtime needs beyond the jitdumps and perf maps that are read for every process.
 * An adapter is a row in adapters.c. All of its operations are optional, run on the stream's thread
 * and must not block. An error from an operation on a process does not end the run: the process
 * gets a warning, and its adapter is closed.
 *
 * The calls for a process: recognize(), open(), poll() many times, stop(), poll() at least once,
 * close(). The stream runs behind real time, so the process may be gone at any of these.
 */
#pragma once

#include "runtimes/runtime_process.h"

/* One adapter's part in one recording. */
struct adapter_session {
	const struct runtimes_options *options;
	uint64_t start_time; /* of the recording, when live */
	void *state;         /* the adapter's */
	bool is_configured;  /* the launched command has the adapter's settings */
};

struct elf_file;

/* Where a command names several builds of a runtime, the last in this order decides. */
enum launched_build {
	BUILD_OF_ANOTHER, /* the program does not start this runtime */
	BUILD_IGNORES_SETTINGS,
	BUILD_READABLE,
	BUILD_UNKNOWN, /* to the reader */
};

struct adapter {
	const char *name;                      /* for process_traits and `mixprof env`: "mono" */
	const char *alias;                     /* another name for `mixprof env`, or NULL */
	enum frame_pointer_use frame_pointers; /* what each recognised process starts with */
	size_t state_size;      /* of each live process's `state`, which starts zeroed */
	bool survives_fork;     /* the runtime goes on, with files of its own, in a forked child */
	bool may_be_replaced;   /* by any other runtime that the process loads later */
	bool rewrites_perf_map; /* each time whole, so a method that is left out is gone */
	bool has_events;        /* which its settings turn on, and its memory does not hold */
	const struct stack_reader *reader; /* if its stacks can be read from its memory */

	/*
	 * Adds the settings that make the runtime announce its code. No session means `env`.
	 * launch_policy.h says when a launch gets them.
	 */
	struct error *(*configure)(struct adapter_session *session, struct launch *launch);
	/* Judges a program that a command names. Without it, recognize() is asked of the path. */
	enum launched_build (*inspect)(const char *real_path, const struct elf_file *file);
	/* Once a round when live, before the processes are polled. */
	void (*poll_session)(struct adapter_session *session);
	/* The time that the stream should not pass until more names arrive, or UINT64_MAX. */
	uint64_t (*horizon)(struct adapter_session *session);
	/* After the last close(), and before the launch's folder is removed. Frees `state`. */
	void (*close_session)(struct adapter_session *session);

	/* Asked for each executable mapping of a process until some adapter says yes. */
	bool (*recognize)(const struct mapping_info *mapping);
	/* Asked of a live process's executable, but only in a recording that may attach. */
	bool (*recognize_program)(const struct elf_file *file);
	/* Edits a method from a jitdump or a map. New text goes in `scratch`, which starts empty.
	 */
	void (*rewrite)(struct runtime_process *process, struct code_info *code,
			struct buffer *scratch);

	/* The rest are called only when live. */

	struct error *(*open)(struct runtime_process *process);
	/* Each executable mapping from the recognised one on. */
	struct error *(*observe)(struct runtime_process *process,
				 const struct mapping_info *mapping);
	/*
	 * Once a round: before the process's first sample in it, or else at its end. Called again
	 * in the same round if the queue was full and has half drained since.
	 */
	struct error *(*poll)(struct runtime_process *process);
	/* The machine code of a queued load that has none, as it is delivered, or NULL. */
	const void *(*read_code)(struct runtime_process *process, const struct code_info *code);
	/* The process has exited or execed, or the recording is ending: ask for the last names. */
	struct error *(*stop)(struct runtime_process *process);
	/* Frees what `state` owns. Always follows open(), also after a failure. */
	void (*close)(struct runtime_process *process);
};

extern const struct adapter *const adapters[];
extern const size_t adapter_count;

/* By name or alias, in any case. The error lists the names. */
struct error *adapters_find(const char *name, const struct adapter **out);
/* The runtime whose reader has a marker that the file exports. */
enum runtime_id adapters_runtime_of_file(const struct elf_file *file);
/* The first runtime with events that the remaining mappings belong to, or none. */
enum runtime_id adapters_runtime_with_events(struct procfs_maps *maps);
