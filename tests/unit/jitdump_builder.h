/* Writes jitdumps for tests. */
#pragma once

#include <string.h>

#include "common/buffer.h"

#define DUMP_CODE "machine code"

static inline void dump_header(struct buffer *file, uint32_t version)
{
	buffer_append(file, (uint32_t[]){ 0x4a695444, version, 40, 62, 0, 1, 0, 0, 0, 0 }, 40);
}

static inline void dump_record(struct buffer *file, uint32_t kind, uint64_t time, size_t body_size)
{
	buffer_u32(file, kind);
	buffer_u32(file, 16 + body_size);
	buffer_u64(file, time);
}

static inline void dump_load(struct buffer *file, uint64_t time, uint64_t start, const char *name,
			     uint64_t index)
{
	dump_record(file, 0, time, 40 + strlen(name) + 1 + sizeof(DUMP_CODE));
	buffer_append(file, (uint64_t[]){ 0, start, start, sizeof(DUMP_CODE), index }, 40);
	buffer_string(file, name);
	buffer_string(file, DUMP_CODE);
}
