/* What the files of the runtimes stage share. Adapters see only `struct runtime_process`. */
#pragma once

#include <sys/stat.h>

#include "common/hash_map.h"
#include "runtimes/adapter.h"
#include "runtimes/stage/event_queue.h"

/* File times come from a clock that advances once a tick. */
#define FILE_CLOCK_LAG (12 * MILLISECOND)

struct runtimes {
	struct sink stage;
	struct runtimes_options options;
	const struct stream_info *info;
	struct launch launch;
	struct file_owner launch_user;
	uint64_t launch_time; /* 0 unless a launch environment was made */
	bool has_seen_command;

	struct hash_map processes; /* by pid */
	struct hash_map watched;   /* those that have something to do each round */
	struct hash_map roots;
	struct hash_map notice_counts; /* by a format's address, and by what was said */
	uint64_t round;                /* counted from 1 */
	uint64_t time;
	uint64_t sweep_time;
	bool is_finished;
	struct adapter_session sessions[]; /* one for each adapter */
};

/* A root folder that stays whole, mounts and all, after its last process has exited. */
struct root {
	uint64_t key;
	int fd;
	int namespace_fd;
	unsigned int references;
};

struct doomed_file {
	struct root *root;
	char *path;
	bool (*is_ours)(const char *head);
	uint64_t oldest_wall_time;
};

struct jit_process {
	struct runtime_process target;
	struct runtimes *runtimes;
	const struct adapter *adapter;
	bool is_adapter_open;
	bool has_jit; /* it has memory that JIT code could run from, or a runtime */

	int parent_pid;      /* 0 if unknown */
	uint64_t first_time; /* of the first event of this image */
	uint64_t birth_time; /* files older than this are not its own; 0 if unknown */
	uint64_t first_sample_time;
	uint64_t exit_time; /* of its main thread, or 0 */
	uint64_t polled_round;
	uint64_t delivered_time; /* of the last sample that went down the stream */
	uint64_t quiet_until;    /* this round, its files hold nothing earlier */

	struct root *root;    /* NULL until identified */
	uint64_t start_ticks; /* from /proc/PID/stat, which tells owners of one pid apart */

	struct code_files *files;
	uint32_t copied_count; /* methods whose code was asked for this round */
	struct event_queue queue;
	bool was_refused_room;
	VECTOR(const char *) sent_notices;
	VECTOR(struct doomed_file) doomed;
};

static inline struct jit_process *jit_process_of(struct runtime_process *target)
{
	return container_of(target, struct jit_process, target);
}

/* process.c */

struct error *jit_process_adopt(struct jit_process *process, const struct adapter *adapter);
/* Delivers what the process's sources hold up to `time`, refreshing them once a round. */
struct error *jit_process_advance(struct jit_process *process, uint64_t time);
struct error *jit_process_stop(struct jit_process *process);
/* Delivers all that is left, and says what fell short. */
struct error *jit_process_drain(struct jit_process *process);
void jit_process_destroy(struct jit_process *process);

/* identity.c */

/* Learns the process's root, inner pid and user: from its nearest ancestor if it is gone. */
struct error *jit_process_identify(struct jit_process *process);
/* Reads the user again, which a service may have changed. */
void jit_process_update_owner(struct jit_process *process);
/* Drops the part of a path from /proc that leads to a chrooted process's root. */
const char *jit_process_inner_path(const struct jit_process *process, const char *path);
/* The parent of a running process, or 0. */
int read_parent_pid(int pid);
void held_root_release(struct runtimes *runtimes, struct root *root);

/* leftovers.c */

/* The wall time before which a file cannot be the process's own, or 0 if that is unknown. */
uint64_t jit_process_oldest_wall_time(const struct jit_process *process);
bool jit_process_path_is_in_folder(const struct jit_process *process, const char *path);
/* Removes the files that we caused the process to write. */
void jit_process_remove_leftovers(struct jit_process *process);
/*
 * Frees the disk space of a file that we caused, well behind `position`, if the target's `user`
 * could have done so too. Updates `*freed`.
 */
void free_read_space(int fd, uid_t user, uint64_t position, uint64_t *freed);
