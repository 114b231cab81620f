/* The parts of the jitdump format that its reader and the Mono hook, which writes it, share. */
#pragma once

#include <stdint.h>

#define JITDUMP_MAGIC 0x4a695444

struct jitdump_header {
	uint32_t magic;
	uint32_t version;
	uint32_t size;
	uint32_t machine;
	uint32_t padding;
	uint32_t pid;
	uint64_t time;
	uint64_t flags;
};

enum jitdump_kind {
	JITDUMP_LOAD = 0,
	JITDUMP_MOVE = 1,
	JITDUMP_DEBUG = 2,
	JITDUMP_UNWIND = 4,
};

/* Starts each record. */
struct jitdump_prefix {
	uint32_t kind;
	uint32_t size; /* of the whole record */
	uint64_t time;
};
