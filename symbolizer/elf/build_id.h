/* The hashes that tell one build of a file from another. */
#pragma once

#include "symbolizer/code.h"

#define BUILD_ID_TEXT_SIZE (2 * BUILD_ID_MAX + 1)

/* False if either is absent. Trailing zeros do not count, since older perf pads with them. */
bool build_id_matches(const struct build_id *a, const struct build_id *b);
void build_id_format(const struct build_id *id, char text[BUILD_ID_TEXT_SIZE]);
/* The id in a file of little-endian ELF notes, such as /sys/kernel/notes. */
struct build_id build_id_from_notes_file(const char *path);
