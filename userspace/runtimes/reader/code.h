/*
 * Code on demand: a reader is asked what lies at an address of generated code when a sample first
 * meets it, before that frame is unwound. The answer is announced like any JIT method.
 *
 * The stream runs behind the process, which may have reused the address since. A walker can rule
 * that out by emitting a *witness*, a frame with MANAGED_IS_WITNESS whose `method` is an address
 * of code and whose `check` is that of the code which was there at the sample. Without one, known
 * code is checked once a round, and the samples between two checks that disagree go unnamed.
 */
#pragma once

#include "bpf/abi/walker.h"
#include "common/buffer.h"
#include "symbolizer/code.h"
#include "target/memory.h"
#include "unwind/spans.h"

/* The flags of a frame that is passed to describe() for code that `is_described`. */
#define MANAGED_IS_COMPILED (1 << 6)
#define MANAGED_IS_WITNESS (1 << 7)

struct code_identity {
	uint64_t method; /* whatever leads the reader back to the code's description */
	uint64_t check;  /* differs for later code at the same address */
};

/* It starts empty. */
struct runtime_code {
	uint64_t start;
	uint64_t size;
	struct code_identity identity;
	struct buffer name;
	const char *variant; /* a static string such as "Tier1", or NULL */
	/* By offset from `start`. If none are added, the code is analysed as `frame` says. */
	struct span_list rules;
	enum code_frame frame;
	VECTOR(struct code_line) lines; /* their file names point into `files` */
	struct buffer files;
	bool is_permanent; /* it is never freed, so it is never checked again */
	/* It may be younger than the sample, so without a witness it counts only once seen twice.
	 */
	bool is_short_lived;
	/*
	 * Each of its frames is replaced by the inlined calls and lines that describe() gives for
	 * the identity, with the offset as the position. If that fails, `name` is shown.
	 */
	bool is_described;
	/* Samples from before it was found get only `name`, as other code may have been there. */
	bool needs_earlier_look;
};

static inline void runtime_code_deinit(struct runtime_code *code)
{
	buffer_deinit(&code->name);
	span_list_deinit(&code->rules);
	vector_deinit(&code->lines);
	buffer_deinit(&code->files);
}

struct code_reader {
	/* Whether to ask about addresses in this mapping. If NULL, only anonymous ones are. */
	bool (*holds_code)(const void *state, const struct mapping *mapping);
	/* Whether to ask about an address, whatever its mapping. Optional. */
	bool (*holds_address)(const void *state, uint64_t address);
	/* `time` is the sample's. False keeps whatever else has been announced there. */
	bool (*find)(void *state, struct memory *memory, uint64_t address, uint64_t time,
		     struct runtime_code *code);
	/* Describes a witness's code that is gone, from the bytes that its walker kept. Optional.
	 */
	bool (*find_freed)(void *state, struct memory *memory, const struct managed_frame *witness,
			   struct runtime_code *code);
	/* Whether code that was found earlier is still there. NULL if all code is permanent. */
	bool (*is_present)(void *state, struct memory *memory,
			   const struct code_identity *identity);
	/*
	 * The walker has a witness for nearly every frame. So once the process has freed code, the
	 * few frames without one in a late sample are named only if earlier samples have shown
	 * them.
	 */
	bool expects_witnesses;
};
