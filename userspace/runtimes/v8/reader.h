/* Reads the JavaScript and WebAssembly stacks of Node from its memory. */
#pragma once

#include "runtimes/reader/reader.h"

extern const struct stack_reader v8_reader;
