/*
 * Mono does not export its globals, but it exports small functions that use them. This finds what
 * such a function's code seems to touch. The answers are only candidates, to be checked in memory.
 */
#pragma once

#include "common/macros.h"

enum access_kind {
	ACCESS_LOAD_GLOBAL,
	ACCESS_STORE_GLOBAL,
	ACCESS_LOAD_FIELD, /* of the first argument; `where` is the offset */
};

struct access {
	enum access_kind kind;
	unsigned int size;
	uint64_t where;
};

/* `code` is the start of the function at `address`. Both return how many they found, in order. */
size_t find_accesses_x86_64(const uint8_t *code, size_t size, uint64_t address, struct access *out,
			    size_t capacity);
size_t find_accesses_arm64(const uint8_t *code, size_t size, uint64_t address, struct access *out,
			   size_t capacity);
