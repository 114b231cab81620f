/* Cuts a profile that pprof_encode() made into smaller whole ones, without the view behind it. */
#pragma once

#include "common/buffer.h"

struct pprof_whole {
	struct buffer plain;
	size_t stack_count;
	uint64_t time;
};

struct pprof_range {
	size_t first_stack;
	size_t stack_count;
	uint64_t time; /* the part's own */
};

/* False if it is damaged or vast, or memory is short. Either way `whole` needs its deinit. */
bool pprof_unpack(struct pprof_whole *whole, const void *gzipped, size_t size);
/* Fills an empty buffer with the range's stacks and what they use. Labels are not supported. */
bool pprof_slice(const struct pprof_whole *whole, struct pprof_range range, struct buffer *gzipped);

static inline void pprof_whole_deinit(struct pprof_whole *whole)
{
	buffer_deinit(&whole->plain);
	*whole = (struct pprof_whole){};
}
