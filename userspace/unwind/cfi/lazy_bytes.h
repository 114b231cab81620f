/*
 * A range of a file that is read a block at a time, as parts of it are asked for, and takes memory
 * only for those. Mapping the file would do the same, but then truncating it would raise SIGBUS.
 */
#pragma once

#include "target/allowance.h"

struct lazy_bytes {
	uint8_t *data; /* zeros where it has not been fetched, or could not be */
	size_t size;
	int fd; /* borrowed */
	uint64_t file_offset;
	struct share share;
	bool is_fetched[];
};

/* NULL if the file does not hold the range, or memory ran out. `allowance` may be NULL. */
struct lazy_bytes *lazy_bytes_create(int fd, uint64_t offset, uint64_t size,
				     struct allowance *allowance);
void lazy_bytes_destroy(struct lazy_bytes *bytes);
/* Makes as much of a part valid as is in range. False if it cannot. Accepts NULL. */
bool lazy_bytes_fetch(struct lazy_bytes *bytes, uint64_t position, uint64_t size);
