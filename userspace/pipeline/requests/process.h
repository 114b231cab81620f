/* One process whose threads have labels: where they are, and the walker that reads them. */
#pragma once

#include "pipeline/requests/label_list.h"
#include "pipeline/requests/sources.h"
#include "sampler/bpf/walker_store.h"
#include "stream/event.h"

/* Each takes two of a walker's parameters, and Go takes the first. */
#define MAX_LABEL_SOURCES ((WALKER_PARAMETERS - 1) / 2)

enum label_shortfall {
	SHORTFALL_NO_BPF = 1 << 0,
	SHORTFALL_CUT = 1 << 1,
	SHORTFALL_NAMES = 1 << 2,
};

struct labelled_process {
	struct target *target; /* referenced */
	struct label_source sources[MAX_LABEL_SOURCES];
	uint32_t source_count;
	struct c_library library;
	bool has_library;
	/* Of its walkers, the latest first. The earlier ones' samples may still be on their way. */
	uint32_t serials[MAX_LABEL_SOURCES + 1];
	bool is_installed;
	bool is_outdated; /* its sources have changed since */
	bool lacks_room;  /* in the table of walkers */

	struct key_names *names; /* or NULL */
	uint64_t next_names_time;

	/* The stage's. */
	u64_vector unread; /* addresses of the files that could not be looked at yet */
	uint64_t retry_time;
	uint32_t retry_count;
	bool is_leaderless;
	unsigned int reported; /* shortfalls */
};

/* Takes over the reference to `target`, which may be NULL. NULL if memory ran out. */
struct labelled_process *labelled_process_create(struct target *target);
void labelled_process_destroy(struct labelled_process *process, struct walker_store *store);

void labelled_process_add_source(struct labelled_process *process,
				 const struct label_source *source);
/* Drops the sources of other files that were where this one now is. */
void labelled_process_drop_replaced(struct labelled_process *process,
				    const struct mapping *mapping);
/* For a fork. */
void labelled_process_inherit(struct labelled_process *child,
			      const struct labelled_process *parent);
/* Gives the kernel a walker for its sources. If that cannot be done yet, it stays outdated. */
void labelled_process_install(struct labelled_process *process, struct walker_store *store);

/* Adds the labels that a walker emitted. If it was not its own, only those from the right place. */
void labelled_process_read(struct labelled_process *process, const struct event *event,
			   struct label_list *out);
