/*
 * Reads a jitdump as it grows (tools/perf/Documentation/jitdump-specification.txt in Linux). Debug
 * and unwind records are folded into the load that follows them. Damage ends the reading; all that
 * came before it stands. At most JITDUMP_MAX_READ bytes of a record are read or kept.
 */
#pragma once

#include "common/hash_map.h"
#include "common/vector.h"
#include "formats/jit/file_tail.h"
#include "symbolizer/code.h"

#define JITDUMP_MAX_RECORD (64 << 20)
/* A larger load comes without its machine code, and any other larger record is skipped. */
#define JITDUMP_MAX_READ (1 << 20)

struct jitdump_load {
	uint64_t time;       /* on the writer's clock */
	uint64_t moved_from; /* where the code was until now, or 0 */
	struct code_info code;
};

struct jitdump {
	struct file_tail tail;
	bool wants_lines;

	/* From the header, once `version` is not 0. */
	uint32_t version;
	uint32_t pid;
	uint64_t header_time;
	bool counts_cycles; /* times are the CPU's own counter */

	const char *damage;       /* what is wrong at tail.position, or NULL */
	uint64_t oversized_count; /* records skipped for their size */

	int line_bias;
	struct buffer debug_record;
	struct buffer unwind_record;
	VECTOR(struct code_line) lines;
	/* Few runtimes move code, so the loads are indexed only from the first move on. */
	struct hash_map load_offsets;
	uint64_t indexed_size;
	struct file_tail lookup;
};

/* Frees what a zeroed or used dump holds, and starts at the top of `fd`, which it borrows. */
void jitdump_reset(struct jitdump *dump, int fd);

/*
 * Gives the next load among the whole records that start before the offset `limit`, valid until the
 * next call.
 */
bool jitdump_next(struct jitdump *dump, uint64_t limit, struct jitdump_load *load);
/* Whether the reading stopped before a record that the file holds only a part of. */
bool jitdump_is_cut_off(struct jitdump *dump);
/* The bytes of memory that the reader holds. */
size_t jitdump_memory(const struct jitdump *dump);
