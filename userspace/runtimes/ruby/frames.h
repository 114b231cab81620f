/*
 * What Ruby's walker emits for a control frame. `method` is its instruction sequence, or 0 for a
 * method that is written in C, and `check` is its method entry, if it has one. Ruby reuses both
 * addresses, so the top bits of each hold half of a hash of what identifies the code.
 */
#pragma once

#include "runtimes/reader/reader.h"
#include "runtimes/ruby/layout.h"

#define ADDRESS_BITS 48
#define ADDRESS_MASK ((UINT64_C(1) << ADDRESS_BITS) - 1)

#define COLLECTOR_METHOD 1 /* stands for no control frame, but for the collector's work */

/* These last only until the calls are placed. */
enum {
	RUBY_STARTS_EVALUATOR = MANAGED_FIRST_OWN_FLAG,
	RUBY_IS_C = MANAGED_FIRST_OWN_FLAG << 1, /* the anchor is its function */
};

struct target_error *ruby_write_walker(const struct ruby_layout *layout,
				       const struct runtime_image *image, struct memory *memory,
				       struct walker *walker);
/* The stack_reader's operations. */
void ruby_place_calls(const void *state, struct sample *sample, struct managed_frame *frames,
		      uint32_t count);
bool ruby_describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		   struct frame_names *names);
