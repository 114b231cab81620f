/*
 * The generated code of one process, as far as its samples have met it. runtimes/reader/code.h
 * describes what a reader provides. Before a frame is unwound, the symbolizer holds the code that
 * was at its address at the sample's time, or else none that came from the reader.
 */
#pragma once

#include "pipeline/managed/process.h"
#include "stream/sink.h"
#include "unwind/unwinder.h"

/* Finds the code of one sample. */
struct code_search {
	struct code_finder finder; /* for the frames that are yet to be unwound */
	struct managed_process *process;
	const struct event *event;
	struct sink *next; /* hears of the changes to the symbolizer */
	struct unwinder *unwinder;
	const struct managed_stack *witnesses; /* or NULL */
	const struct mapping *other_mapping;   /* the last that held no such code */
};

/* Takes a search whose first member is zeroed, and finds the frames that the kernel has listed. */
struct error *code_search_start(struct code_search *search);
/* For a load or an unload that comes from another source. */
void code_cache_note_change(struct managed_process *process, const struct event *event);
/* Replaces the frames of described code. The sample's addresses may then be those in `out`. */
struct error *code_cache_describe_frames(struct managed_process *process, struct event *event,
					 u64_vector *out);

/*
 * Removes the witnesses among `frames`, and returns how many frames are left. Those from
 * `first_late` on were emitted in user space, and each takes the check of its method's witness.
 * One that needed a witness and has none loses its method.
 */
uint32_t apply_witnesses(struct managed_process *process, const struct event *event,
			 struct managed_frame *frames, uint32_t count, uint32_t first_late);
