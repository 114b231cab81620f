/*
 * Reads a file that another process is still appending to, and may rewrite or cut short at any
 * moment. It is never mapped, so that cannot raise SIGBUS. An idle tail holds no buffer.
 */
#pragma once

#include "common/buffer.h"

struct file_tail {
	int fd;             /* borrowed */
	uint64_t size;      /* as of the last refresh; nothing past it is read */
	uint64_t wall_time; /* of the last change, as of the last refresh */
	uint64_t position;  /* the offset of the first byte not yet skipped */
	/* What was read has been replaced. Nothing more is read until the tail is reset. */
	bool is_rewritten;

	struct buffer window;
	size_t skipped;         /* bytes of the window that lie before `position` */
	uint8_t last_bytes[48]; /* read; if the file has others there, it was rewritten */
	size_t last_size;
};

/* Frees the buffer and starts again at the top of `fd`, with a size of 0. */
void file_tail_reset(struct file_tail *tail, int fd);
/* Learns the file's present size. */
void file_tail_refresh(struct file_tail *tail);
/*
 * The bytes from `position` on, valid until the next peek. `*available` is less than `wanted` only
 * if the file has no more, cannot be read, or memory ran out.
 */
const uint8_t *file_tail_peek(struct file_tail *tail, size_t wanted, size_t *available);
/* Steps over bytes that the file holds, without reading those that no peek has. */
void file_tail_skip(struct file_tail *tail, size_t size);
/* Forgets what was read ahead, and goes on from `position`, which is at most the size. */
void file_tail_seek(struct file_tail *tail, uint64_t position);
