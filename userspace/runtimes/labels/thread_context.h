/*
 * Reads OpenTelemetry's thread context (OTEP 4947): a thread-local pointer to a record with the
 * ids of the thread's trace and span, and its attributes.
 */
#pragma once

#include "runtimes/labels/emitted.h"
#include "runtimes/reader/thread_local.h"

/* Followed by attributes: for each, the index of its key, the size of its value, and the value. */
struct thread_record {
	uint8_t trace_id[16]; /* both are zeros outside a trace */
	uint8_t span_id[8];
	uint8_t valid; /* only if it is 1 */
	uint8_t trace_flags;
	uint16_t attributes_size;
};

/* Sets `is_found` if the file has or uses the pointer. Fails if it does, but out of reach. */
struct target_error *thread_context_find(const struct elf_file *file, struct thread_local *out,
					 bool *is_found);

/* In these, the variable's slot is an address in the process. */

/* Goes on with what follows only if there is no record. Uses `parameter` and the one after it. */
void walker_emit_thread_context(struct walker *walker, const struct c_library *library,
				const struct thread_local *variable, int parameter);
/* Emits what looks like a record, for the first words of the thread's local storage. */
void walker_guess_thread_context(struct walker *walker);
/* Emits only where one thread has the variable, which tells the right guess from the others. */
void walker_emit_thread_context_address(struct walker *walker, const struct c_library *library,
					const struct thread_local *variable,
					uint64_t thread_pointer);
