/*
 * Reads HotSpot's stacks from its memory. All its frames are on the native stack. Compiled ones are
 * found on demand in the code cache, and the walker adds the methods of interpreted ones.
 */
#pragma once

#include "runtimes/reader/reader.h"

extern const struct stack_reader jvm_reader;
