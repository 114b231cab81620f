/* What mixprof uses of an .mlpd file, gathered in file order. A zeroed log is empty. */
#pragma once

#include "common/cursor.h"
#include "common/error.h"
#include "common/intern.h"
#include "formats/file_counters.h"
#include "formats/mlpd/calls.h"
#include "formats/mlpd/heap.h"

/* A method, or a native function, which has no pointer. */
struct mlpd_code {
	uint64_t pointer;
	uint64_t start; /* 0 for a method that is known only from stacks */
	uint64_t size;
	uint64_t time;
	const char *name;
};

struct mlpd_sample {
	uint64_t time;
	uint64_t thread;
	uint64_t address; /* of the code; for the other counters, of the object */
	uint32_t stack;   /* in `stacks`: method pointers, leaf first */
	enum file_counter counter;
	bool is_from_calls; /* its stack is that of the methods that were entered */
	uint64_t period;    /* 0 for a wait that has not ended */
	uint64_t type;      /* for mlpd_type_name(), or 0 */
};

struct mlpd_runtime_event {
	uint64_t time;
	uint64_t thread;
	size_t position;
	uint8_t gc_step; /* for RUNTIME_GC, which here is one step of a collection */
	struct runtime_event runtime;
};

typedef VECTOR(struct mlpd_code) mlpd_code_vector;

struct mlpd_log {
	uint8_t version;
	uint64_t pointer_mask; /* differences between pointers wrap around at their size */
	enum mlpd_sample_type sample_type;
	mlpd_code_vector methods;
	mlpd_code_vector functions;
	VECTOR(struct mlpd_sample) samples;
	VECTOR(struct mlpd_runtime_event) events;
	struct intern_table stacks;
	struct intern_table names;
	struct file_counters counters;
	struct hash_map class_names; /* -> an id in `names` */
	struct hash_map vtables;     /* -> a class */
	struct hash_map waits;       /* a thread -> an index into `samples` */
	struct mlpd_calls calls;
	uint64_t calls_stored_at;
	size_t frame_count;     /* in `stacks` */
	struct mlpd_heap *heap; /* borrowed; if it is set, there are no samples */
	u64_vector frames;      /* scratch */
};

void mlpd_log_deinit(struct mlpd_log *log);
/* By a vtable, or before there were those, a class. `log` is a struct mlpd_log. NULL if unknown. */
const char *mlpd_type_name(const void *context, uint64_t type);

/*
 * Adds the events of one buffer. At one that is cut off, damaged or unknown, `events` is left
 * failed, with its position at the start of that event.
 */
struct error *mlpd_log_add(struct mlpd_log *log, const struct mlpd_buffer_header *header,
			   struct cursor *events);
