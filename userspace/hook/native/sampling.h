/* What the functions that the native hook stands in for have in common. */
#pragma once

#include "bpf/abi/byte_sampler.h"
#include "hook/native/blocks.h"
#include "hook/probes.h"

struct hook_thread {
	struct byte_sampler sampler;
	/* Allocating functions call each other, and only the outermost call counts. */
	bool is_allocating;
	bool is_looking_up;
};

/* The hook is preloaded, so its variables are in the static block, which needs no call to reach. */
extern __thread struct hook_thread this_thread __attribute__((tls_model("initial-exec")));
/* 0 until the first allocation, and for good if allocations are not sampled. */
extern uint64_t sampling_period;

/* The function that the program would have called without the hook. */
struct next_function {
	void *_Atomic address;
	const char *name;
};

/* NULL if there is none, or if the lookup itself is what calls. */
void *find_next_slowly(struct next_function *function);

/* The linker gathers them, so that all can be looked up as the program starts. */
#define NEXT(type, name)                                                                           \
	({                                                                                         \
		static struct next_function next_                                                  \
			__attribute__((section("next_functions"), aligned(16))) = { NULL, name };  \
		(type)(atomic_load_explicit(&next_.address, memory_order_relaxed)                  \
			       ?: find_next_slowly(&next_));                                       \
	})

void sample_slowly(const void *block, size_t size, const char *type);
/* Returns whether the block was a sampled one. */
bool release_slowly(const void *block);

/* Evaluates `call`, which gives a block of `size` bytes or NULL, and perhaps samples that. */
#define ALLOCATE(call, size, type)                                                                 \
	({                                                                                         \
		bool is_nested_ = this_thread.is_allocating;                                       \
		this_thread.is_allocating = true;                                                  \
		void *block_ = (call);                                                             \
		this_thread.is_allocating = is_nested_;                                            \
		if (!is_nested_ && block_ &&                                                       \
		    !byte_sampler_skips(&this_thread.sampler, size, sampling_period))              \
			sample_slowly(block_, size, type);                                         \
		block_;                                                                            \
	})

/* Call it first: once the block is free, another thread may get it and report it. */
static inline bool release(const void *block)
{
	return blocks_may_hold(block) && release_slowly(block);
}
