/* What is inside the blocks of a nettrace stream: its events, and the tables that they refer to. */
#pragma once

#include "common/hash_map.h"
#include "formats/nettrace/event.h"

/* As version 6 numbers them. */
enum nettrace_block {
	BLOCK_END,
	BLOCK_TRACE,
	BLOCK_EVENTS,
	BLOCK_TYPES,
	BLOCK_SEQUENCE_POINT,
	BLOCK_STACKS,
	BLOCK_THREADS,
	BLOCK_REMOVED_THREADS,
};

/* The caller sets the first four fields, and zeroes the rest. */
struct nettrace_blocks {
	nettrace_handler *handler;
	void *context;
	bool has_tables; /* of threads and of event types, as from version 6 on */
	uint64_t offset; /* in the stream, of the block at hand */

	struct nettrace_header header;
	uint64_t ticks_per_second; /* 0 until the header has been read */
	struct hash_map types;     /* metadata id -> provider << 32 | event id */
	struct hash_map threads;   /* by index */
	struct hash_map sequences; /* writing thread -> its last sequence number */
	struct hash_map stacks;    /* id -> position << 32 | size, in `stack_bytes` */
	struct buffer stack_bytes;
	struct buffer text;
	uint64_t lost;
};

void nettrace_blocks_deinit(struct nettrace_blocks *parser);
/* Forgets the tables, for the next trace of a stream. */
void nettrace_blocks_restart(struct nettrace_blocks *parser);
size_t nettrace_blocks_memory(const struct nettrace_blocks *parser);

/* Leaves `block` failed if an entry overruns it. A block of an unknown kind is skipped. */
struct error *nettrace_blocks_add(struct nettrace_blocks *parser, enum nettrace_block kind,
				  struct cursor *block);
/* An error with the code EBADMSG, which names the offset. */
struct error *nettrace_damaged(const struct nettrace_blocks *parser, const char *what);
