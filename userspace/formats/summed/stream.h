/*
 * Makes a stream out of a file of sums, which has stacks of names and no times. Each frame becomes
 * a symbol at a made-up address, and each sum one sample that stands for several.
 */
#pragma once

#include "common/hash_map.h"
#include "formats/reader.h"

#define MAX_SUMMED_FILE_SIZE (1 << 30)

/* Set `input` and `sink`, and zero the rest. */
struct summed_stream {
	struct reader_input *input;
	struct sink *sink;
	struct stream_info info;
	struct hash_map module_numbers; /* by path: an index + 1 */
	VECTOR(struct module *) modules;
	struct hash_map mapped; /* pairs of a pid and a module */
	struct intern_table frames;
	struct intern_table cgroups;
	struct buffer key;
	uint64_t totals[MAX_COUNTERS];
	u64_vector stack; /* of the next sample, leaf first */
};

struct summed_frame {
	const char *module; /* its path */
	const char *function;
	const char *file; /* or "" */
	uint32_t line;
};

/* Who ran a stack. Strings may be NULL, and ids 0. */
struct summed_task {
	int pid;
	int tid;
	int cpu;
	const char *thread_name;
	const char *process_name;
	const char *cgroup;
	struct label_set labels;
};

void summed_stream_deinit(struct summed_stream *stream);
/* Reads the whole input, and puts an uncounted NUL after it. */
struct error *summed_stream_load(struct summed_stream *stream, struct buffer *contents);
/* Borrows the counters. `wall_time` may be 0. */
struct error *summed_stream_begin(struct summed_stream *stream, const struct counter_info *counters,
				  uint32_t count, uint64_t wall_time);
struct error *summed_stream_find_address(struct summed_stream *stream, struct summed_frame frame,
					 uint64_t *address);
/* Sends the addresses in `stack`, unless the period is 0. */
struct error *summed_stream_send(struct summed_stream *stream, const struct summed_task *task,
				 uint32_t counter, uint64_t samples, uint64_t period);
