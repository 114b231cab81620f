/*
 * Finds the variables that a short function uses, by reading its machine code from start to end.
 * That reaches those which a stripped file does not name.
 */
#pragma once

#include "common/macros.h"

#define MAX_SCANNED_CODE 1024
#define MAX_REFERENCES 128

/* An address, as the sum of the fields that are set. */
struct reference {
	/* Of a word that the code loaded, or else passed to a call whose result it then added. */
	uint64_t slot;
	uint64_t offset;
	bool has_thread_pointer;
	bool is_call_result;
	bool is_accessed; /* else the address was only computed */
};

struct references {
	struct reference items[MAX_REFERENCES];
	size_t count;
};

/* Lists them in the order of the code, which lies at `address`. */
void references_find(const uint8_t *code, size_t size, uint64_t address, struct references *out);
