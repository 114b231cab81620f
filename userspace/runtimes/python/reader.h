/* Reads CPython's stacks from its memory. */
#pragma once

#include "runtimes/reader/reader.h"

extern const struct stack_reader python_reader;
