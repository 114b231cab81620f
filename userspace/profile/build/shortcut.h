/*
 * A stage ahead of the namer that knows a profile's wholly named stacks by their addresses. It
 * hands a sample that repeats one straight to the profile, with no frames, since naming them again
 * is most of the work of reading a long recording.
 */
#pragma once

#include "common/hash_map.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

#define NO_STACK UINT32_MAX

struct shortcut {
	struct sink sink;
	struct sink *profile;
	struct symbolizer *symbolizer;
	struct hash_map stacks; /* by a 64-bit hash of the addresses and of what names them */
	/* Of the sample under way. */
	uint64_t key; /* 0 unless its stack is worth remembering */
	uint32_t stack;
};

void shortcut_init(struct shortcut *shortcut, struct sink *profile);
/* Forgets all stacks and frees their memory. Without a symbolizer, every sample is passed on. */
void shortcut_reset(struct shortcut *shortcut, struct symbolizer *symbolizer);
/* Notes the stack of the sample under way, now that it is named. The profile has `stack_count`. */
void shortcut_learn(struct shortcut *shortcut, const struct sample *sample, uint32_t stack,
		    size_t stack_count);
