/*
 * Runs one process's adapter, and merges its sources into the stream by time. All of that is
 * charged to the process's share of the allowance. Only the next stage's errors and lack of memory
 * are returned: whatever the process causes is a warning about it.
 */
#pragma once

#include "runtimes/adapter.h"
#include "runtimes/code_source.h"
#include "stream/sink.h"

enum {
	SOURCE_JITDUMP,
	SOURCE_PERF_MAP,
	SOURCE_ADAPTER,
	SOURCE_COUNT
};

struct merged_process {
	struct runtime_process base;
	const struct sink *stage; /* events go to its `next` */
	bool has_jit;             /* it has memory that JIT code could run from, or a runtime */
	bool is_program_known;
	bool is_identified;
	uint64_t exit_time; /* of its main thread, or 0 */
	uint64_t round;     /* in which its sources were last refreshed; 0 forces a refresh */

	/* Private. */
	struct code_source *sources[SOURCE_COUNT]; /* in the order that breaks ties, or NULL */
	struct code_files *files;
	struct code_source adapter_source;
	struct queued_event *popped;
	enum frame_pointer_use sent_frame_pointers;
	size_t unwind_memory; /* charged for what has been sent on */
	bool has_sent_traits;
	bool is_abandoned;    /* it held too much memory, so nothing more is read */
	uint64_t quiet_until; /* in this round, its sources hold nothing earlier */
};

/* For a zeroed process whose `base` and `stage` have been set. */
void merge_init(struct merged_process *process);
/* Closes the adapter and the files. The leftovers and the target remain for the caller. */
void merge_close(struct merged_process *process);

/* Closes any present adapter, and opens this one. */
struct error *merge_adopt(struct merged_process *process, const struct adapter *adapter,
			  struct adapter_session *session);
struct error *merge_observe(struct merged_process *process, const struct event *mapping);
/* Delivers what the sources hold up to `time`, refreshing them once in each `round`. */
struct error *merge_advance(struct merged_process *process, uint64_t round, uint64_t time);
/* Makes the sources announce all code again. */
void merge_restart(struct merged_process *process, uint64_t time);
/* Asks for the last names. */
struct error *merge_stop(struct merged_process *process);
/* Delivers all that is left, whatever its time. `base.is_behind` says if that was cut short. */
struct error *merge_drain(struct merged_process *process);
/* Warns of the names that are missing because the process is behind, if it is. */
void merge_report_delay(struct merged_process *process);
/* Says all that fell short. For when nothing more will be read. */
void merge_report(struct merged_process *process);
