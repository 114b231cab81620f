/*
 * The jitdump. A compiled method is in the file before it first runs. Any thread may call these,
 * unless it has stopped the world: they share a lock, which is never held across a call into Mono.
 */
#pragma once

#include "common/buffer.h"

#define CODE_LOG_FILE "jit-%d.dump"

struct code {
	const void *start;
	size_t size;
	const char *name;
	uint64_t time;              /* 0 for now */
	const struct buffer *lines; /* filled by code_lines_add(), or NULL */
	size_t line_count;
	bool is_method;
	bool may_wait; /* it is seldom sampled, so it can wait for the next batch */
};

void code_lines_add(struct buffer *lines, const void *address, uint32_t line, const char *file);

/*
 * Starts a file in `folder` with all the live code of the present one, if any, and announces it.
 * On failure the present one stays. Only one thread at a time may open or close.
 */
bool code_log_open(const char *folder);
void code_log_close(void);

/* Returns whether the code lies in a chunk that code_log_add_chunk() was told of. */
bool code_log_add(const struct code *code);
void code_log_add_chunk(const void *start, size_t size);
/* Returns the chunk's size, or 0 if it held no code that the file has. */
size_t code_log_remove_chunk(const void *start);

struct code_log_status {
	uint64_t live_bytes;
	uint64_t dead_bytes; /* of unloaded code */
	uint64_t dropped;
	int error;
	bool is_deleted;
};

struct code_log_status code_log_flush(void);

/* For fork(), so that the child's copy is consistent. */
void code_log_prepare_fork(void);
void code_log_unlock(void);
