/* Decodes the three forms that CPython's table of lines has had. */
#pragma once

#include "common/cursor.h"

/*
 * Adds to `line` how far from a function's first line its bytecode at `offset` is. An instruction
 * with no line counts as the one before. False if the table ends too soon.
 */
bool python_find_line(uint32_t minor, struct cursor table, uint32_t offset, uint32_t *line);
