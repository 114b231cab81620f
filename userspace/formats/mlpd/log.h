/* What mixprof uses of an .mlpd file, gathered in file order. A zeroed log is empty. */
#pragma once

#include "common/cursor.h"
#include "common/error.h"
#include "common/intern.h"
#include "formats/mlpd/format.h"
#include "stream/event.h"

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
	uint64_t address;
	uint32_t stack; /* in `stacks`: method pointers, leaf first */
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
	enum mlpd_sample_type sample_type;
	mlpd_code_vector methods;
	mlpd_code_vector functions;
	VECTOR(struct mlpd_sample) samples;
	VECTOR(struct mlpd_runtime_event) events;
	struct intern_table stacks;
	struct intern_table names;
	u64_vector frames; /* scratch */
};

void mlpd_log_deinit(struct mlpd_log *log);

/*
 * Adds the events of one buffer. At one that is cut off, damaged or unknown, `events` is left
 * failed, with its position at the start of that event.
 */
struct error *mlpd_log_add(struct mlpd_log *log, const struct mlpd_buffer_header *header,
			   struct cursor *events);
