/*
 * A thread does not publish the frame that it interprets. But the evaluator, which no stripped file
 * names, saves that frame's address in a slot of its own native frame.
 */
#pragma once

#include "runtimes/reader/image.h"

struct mono_evaluator {
	struct extent code;
	uint64_t slot_filled; /* the address after the first store to the slot */
	int32_t slot;
	bool is_from_fp;     /* else from the stack pointer */
	uint32_t frame_size; /* above that register */
};

bool mono_find_evaluator(const struct runtime_image *image, struct mono_evaluator *out);
