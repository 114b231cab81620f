/*
 * Writes the walker for CPython. A frame's method is its code object, and its position is that of
 * its instruction: in 3.10 an index, and otherwise in bytes.
 *
 * Code objects never move, but new ones take the addresses of old ones. So the check is a hash of
 * the object's fixed fields. Before 3.12 gave each a serial, it has that of its two names too.
 */
#pragma once

#include "runtimes/python/layout.h"
#include "runtimes/reader/walker.h"
#include "target/memory.h"

#define PYTHON_HASHES_NAMES MANAGED_FIRST_OWN_FLAG
/* The hashes that the two names start from. Of a long name, only the end counts. */
#define PYTHON_NAME_SEED 1
#define PYTHON_FILE_SEED 2

struct target_error *python_write_walker(const struct python_layout *layout,
					 const struct runtime_image *image, struct memory *memory,
					 struct walker *walker);
