/*
 * Reads a runtime's stacks from its own memory, with no help from the process. A reader recognises
 * its runtime by a symbol, writes a walker for the build at hand, and names the frames that the
 * walker emits. All its operations run on the stream's thread, and are charged to the target.
 *
 * Whatever it reads may be torn, freed or made up. It names a frame only if it can prove the name,
 * and bounds every length and every chain.
 */
#pragma once

#include "runtimes/reader/code.h"
#include "runtimes/reader/image.h"
#include "runtimes/reader/walker.h"
#include "target/memory.h"

#define MAX_MANAGED_NAME 1024
#define MAX_MANAGED_INLINES 64
/* A marker at the bottom of a fiber. The frames after it resumed that, from another native stack.
 */
#define MANAGED_LEAVES_STACK (1 << 5)

struct sample;

/* What one emitted frame stands for, innermost first: more than one where calls were inlined. */
struct frame_names {
	struct buffer text;
	uint32_t lines[MAX_MANAGED_INLINES];
	uint32_t count;
	const char *variant; /* the tier of the frames that are added next, or NULL */
};

/* `file` may be empty, and `line` 0, where they are unknown. Long names are cut. */
void frame_names_add(struct frame_names *names, const char *function, const char *file,
		     uint32_t line);

struct stack_reader {
	/* Only the runtime's own executable or library exports one of these. Ends in NULL. */
	const char *const *markers;
	size_t state_size; /* it starts zeroed, and a forked child gets a copy of its bytes */
	/*
	 * The walker looks only at native frames, through NEXT_NATIVE. So user space can run it on
	 * those that the kernel left in a stack copy, and it works without BPF.
	 */
	bool follows_native_frames;
	/* How the names in its own perf map start, if they repeat the walker's frames. */
	const char *repeated_prefix;
	/*
	 * Each frame stands for one native frame in the runtime's `code`, and its anchor is that
	 * one's frame pointer. describe() gets that one's address as the anchor.
	 */
	bool describes_native_frames;
	/* The walker emits only witnesses, so a sample that it has not seen lacks no frames. */
	bool only_witnesses;
	/* Few of its processes need it, so one whose memory cannot be read counts as complete. */
	bool is_seldom_needed;

	/*
	 * Fills in `state` and the walker. The error says why this build cannot be read, and is
	 * the process's one message. With the code EAGAIN, the runtime has yet to start.
	 */
	struct target_error *(*open)(void *state, const struct runtime_image *image,
				     struct memory *memory, struct walker *walker);
	/* Frees what `state` owns, also after a failed open(). With it, a child gets no copy. */
	void (*close)(void *state);
	/* For a runtime that generates code. It then needs no operations in its walker. */
	const struct code_reader *code;
	/*
	 * Adds `distance` to each address of the image in `state`. Optional. It promises that the
	 * state and the walker hold for every process of the same executable, even before its
	 * runtime has started, so that the kernel can run the walker from the first sample on.
	 */
	void (*move)(void *state, uint64_t distance);
	/*
	 * Sets the anchors that a walker could not, once the native stack is known. It clears the
	 * truncation of one that ends where the runtime starts its own stacks. Optional.
	 */
	void (*place_calls)(const void *state, struct sample *sample, struct managed_frame *frames,
			    uint32_t count);
	/* For calls with no anchor: whether a native frame at this address holds one. Optional. */
	bool (*is_evaluator)(const void *state, uint64_t address);
	/* Whether an evaluator with these callers only goes on with an outer one's call. Optional.
	 */
	bool (*resumes_call)(const void *state, const uint64_t *callers, uint32_t count);
	/* Appends the name of the type that a probe on the runtime has seen. Optional. */
	bool (*name_type)(const void *state, struct memory *memory, uint64_t type,
			  struct buffer *out);
	/*
	 * False leaves the frame unnamed, and adding no name hides it. The answer is kept for all
	 * frames with the same method, check, position and flags.
	 */
	bool (*describe)(const void *state, struct memory *memory,
			 const struct managed_frame *frame, struct frame_names *names);
};
