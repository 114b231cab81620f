/*
 * One handle for each live process, shared by every stage. A handle stands for one pid from a fork
 * or exec to the next exec or the exit, as the stream tells it. The stream runs behind real time,
 * so the process may be gone and its pid reused: nothing here then answers for the new owner.
 *
 * Only the stream's thread uses the table and its targets.
 */
#pragma once

#include "common/hash_map.h"
#include "target/allowance.h"
#include "target/copier.h"
#include "target/error.h"
#include "target/procfs.h"
#include "target/resource.h"
#include "target/root.h"

/* The owner of a process of which nothing is known. No file belongs to it. */
#define UNKNOWN_OWNER ((struct file_owner){ (uid_t)-1, (gid_t)-1 })

/* Whether the functions of a process's runtime come from its memory. */
enum target_reading {
	READING_NONE, /* no reader has recognised it */
	READING_STARTING,
	READING_WORKS,
	READING_FAILED,
};

/* Read these fields freely. Only target/ writes them. */
struct target {
	struct targets *targets;
	int pid;
	char name[16];
	uint64_t first_time; /* of the stream's first event about it */
	bool is_replaced;    /* by an exec, or by the pid's next owner */
	struct share share;
	enum target_reading reading; /* but the managed stage writes this one */

	/* Set by target_identify(). */
	bool is_identified; /* the rest was read from the process itself, not from an ancestor */
	int inner_pid;      /* as it knows itself, inside its pid namespace */
	struct file_owner owner;
	uint64_t birth_time;  /* of the process, never later than the truth; 0 if unknown */
	char *working_folder; /* inside its root, or NULL */
	int64_t clock_offset; /* what its time namespace adds to CLOCK_MONOTONIC */

	/* Private. */
	size_t references;
	struct target *ancestor; /* the image before its exec, or else its parent; may be NULL */
	bool is_running;         /* the table holds a reference until the stream tells of its end */
	bool has_sought_root;
	bool has_sought_identity;
	bool has_sought_resource;
	bool has_read_environment;
	struct stated_resource *resource; /* NULL if it states nothing */
	struct root *root;
	uint64_t latest_birth; /* a process that was born after this is the pid's next owner */
	uint64_t start_ticks;
	uint64_t stack_start;      /* when its memory was opened */
	uint64_t seen_stack_start; /* when it was first seen, or last found to have execed */
	int memory_tid;            /* the thread through which these were opened */
	int memory_fd;
	int page_map_fd;
	uint64_t memory_round;  /* when they were last used */
	u64_vector slow_ranges; /* starts and ends of the mappings of files that are not local */
	uint64_t slow_ranges_round;
	VECTOR(const char *) reported_causes;
};

struct targets {
	struct allowance allowance;
	struct roots roots;
	struct copier copier;
	/* When a process last exited so young that some of its code may have gone unread, or 0. */
	uint64_t early_exit_time;

	/* Private. */
	struct hash_map by_pid;
	VECTOR(struct target *) with_open_memory;
	uint64_t sweep_time;
	struct hash_map cause_counts;
	struct buffer notices; /* a pid and a string for each */
	uint64_t unreported_count;
};

/* `memory_limit` is that of the allowance, or 0 for the default. */
struct error *targets_create(size_t memory_limit, struct targets **out);
/* Every reference must have been released. */
void targets_destroy(struct targets *targets);
DEFINE_OWNED(targets)

/* A new reference to the target that has `pid` at the stream's `time`. NULL if memory ran out. */
struct target *targets_acquire(struct targets *targets, int pid, uint64_t time);
/* Both accept NULL. */
struct target *target_hold(struct target *target);
void target_release(struct target *target);

/* The stream's first stage calls these, so later stages see a table that is up to date. */

/* `pid` is selected now, so the target is its present owner even if that was born after `time`. */
struct error *targets_note_listed(struct targets *targets, int pid, uint64_t time);
/*
 * /proc describes `pid` afresh, as after a fork or exec that went unseen. A new owner gets a new
 * target. If the old owner `may_have_execed`, its target reads the present program's memory.
 */
struct error *targets_note_rescan(struct targets *targets, int pid, uint64_t time,
				  bool may_have_execed);
struct error *targets_note_fork(struct targets *targets, int parent, int pid, uint64_t time);
struct error *targets_note_name(struct targets *targets, int pid, uint64_t time, const char *name,
				bool is_exec);
void targets_note_exit(struct targets *targets, int pid);
/* Renews the allowance of time, and lets go of what is idle or whose exit was lost. */
void targets_start_round(struct targets *targets);

/* False once the process has exited or its pid has a new owner, in real time. Reads /proc. */
bool target_is_alive(struct target *target);
/* The same, and false once for each exec that has moved its stack. */
bool target_has_same_stack(struct target *target);
/*
 * Its root folder, borrowed. A process that is gone gets that of its nearest known ancestor, and
 * else NULL, never ours. The first call decides, so make it early.
 */
struct root *target_root(struct target *target);
/* Fills in the fields above, once and by the same rule. The owner may stay UNKNOWN_OWNER. */
void target_identify(struct target *target);
/* Reads the owner again, which a service may have changed. */
void target_update_owner(struct target *target);
/*
 * What its environment states, borrowed until the next event, or NULL. It is read once, through the
 * thread `tid`. A process that is gone gets what its nearest known ancestor stated, if that was in
 * the same `cgroup`, which may be NULL.
 */
const struct resource *target_resource(struct target *target, int tid, const char *cgroup);
/* Reads /proc/PID/NAME as procfs_read() does. False if the process is gone. */
bool target_read_proc(struct target *target, const char *name, struct buffer *contents);
/* Opens memory_fd and page_map_fd for target/memory.h. 0, or an errno value: ESRCH if it is gone.
 */
int target_open_memory(struct target *target);

/*
 * Consumes `error`, which may be NULL. The first one of each cause for this target becomes a notice
 * with "NAME (pid N): " before it. Past 64 targets with one cause, the rest are only counted.
 */
void target_report(struct target *target, struct target_error *error);
/* Passes on the notices that are waiting. With `is_last`, also how many were only counted. */
struct error *targets_flush_notices(struct targets *targets, bool is_last,
				    struct error *(*send)(void *context, int pid, const char *text),
				    void *context);
