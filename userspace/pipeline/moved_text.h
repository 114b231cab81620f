/*
 * Some servers copy their own code onto huge pages at the same address, after which the kernel
 * calls it anonymous memory. This finds the file that such memory came from.
 */
#pragma once

#include "symbolizer/code.h"
#include "target/target.h"

/* Each path is its own copy. */
typedef VECTOR(struct mapping_info) mapping_vector;

void mappings_deinit(mapping_vector *mappings);
/* False if memory ran out. */
bool mappings_add(mapping_vector *mappings, const struct procfs_mapping *line);

/* Adds the former mapping of each piece of a file's code that has been moved in this way. */
struct error *moved_text_find(struct target *target, int tid, mapping_vector *out);
