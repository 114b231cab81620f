/*
 * Judges each entry of a profile: whose time it is, where its stack last was in the program's own
 * code, and whether its thread had no work. The profile must have DETAIL_ORIGINS, and is borrowed.
 */
#pragma once

#include "profile/origin/rules.h"
#include "profile/view/view.h"
#include "stream/wait.h"

#define NO_POSITION UINT32_MAX

enum thread_state {
	STATE_RUNNING,
	STATE_RUNNABLE, /* waiting for a CPU */
	STATE_BLOCKED,  /* in the middle of work */
	STATE_IDLE,     /* blocked until there is work */
	STATE_COUNT,
};

struct entry_origin {
	uint32_t process;      /* an index into `processes` */
	uint32_t own_position; /* of the innermost own frame, from the leaf; or NO_POSITION */
	enum origin origin;
	enum thread_state state;
	enum wait_kind wait;
	bool may_be_gc; /* the part of it that fell in pauses is the collector's */
};

/* A pid has one for each program that it ran. */
struct process_origin {
	int pid;
	uint32_t name;
	bool has_own_code;
	bool has_packages;
	bool has_unseen_gc; /* its collector has no names, and reported no pauses */
};

/* A zeroed struct is empty. */
struct origins {
	const struct view *view;
	VECTOR(struct frame_class) functions;
	VECTOR(struct process_origin) processes;
	VECTOR(struct entry_origin) entries;
	wait_totals_vector waits; /* for each entry, if any has a wait */
};

struct error *origins_init(struct origins *origins, const struct view *view);
void origins_deinit(struct origins *origins);

/* The next own frame of an entry's stack, from `position` towards the root; or NO_POSITION. */
uint32_t origins_find_own(const struct origins *origins, size_t entry, uint32_t position);

static inline const struct process_origin *origins_process_of(const struct origins *origins,
							      size_t entry)
{
	return &origins->processes.items[origins->entries.items[entry].process];
}

/* Whether its packages count as its own code, because it has no other. */
static inline bool process_has_stand_in(const struct process_origin *process)
{
	return process->has_packages && !process->has_own_code;
}

static inline uint32_t entry_function(const struct profile *profile, size_t entry,
				      uint32_t position)
{
	return profile_stack_function(
		profile, profile_stack(profile, profile->entries.items[entry].stack), position);
}

/* Such as "library". */
const char *origin_name(enum origin origin);
const char *thread_state_name(enum thread_state state);
