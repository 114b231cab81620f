/* pprof's profile.proto, gzipped, in memory. */
#pragma once

#include "profile/view/view.h"

/* Zeros and NULLs mean all of the view in one part. */
struct pprof_options {
	/*
	 * In place of the times of the samples. Each part is a millisecond later than the one
	 * before, since Pyroscope takes profiles with one series and one time for replicas.
	 */
	uint64_t start_time;
	uint64_t duration;
	/* A view with more than these is split into parts, each a whole profile. */
	size_t max_stacks;
	size_t max_size;  /* bytes before compression; one stack alone may exceed it */
	size_t max_depth; /* deeper stacks keep their leaves and end in [truncated]; at least 2 */
	struct label_set omitted_labels; /* for a server that takes these with the request */
	/* Takes each part, which holds until it returns. It is called at least once. */
	struct error *(*emit)(void *context, const struct buffer *gzipped, size_t stack_count);
	void *context;
};

/*
 * Each column gives two sample types: its samples, and its periods under the column's name. The
 * labels are whichever of the built-in and the stored ones the profile kept.
 */
struct error *pprof_encode(const struct view *view, const struct pprof_options *options);
/* The same for some of the view's groups by stack and context, such as those of one service. */
struct error *pprof_encode_groups(const struct view *view, const struct entry_group *groups,
				  size_t count, const struct pprof_options *options);
