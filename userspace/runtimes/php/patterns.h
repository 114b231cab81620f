/* The machine code that PCRE2 makes of regular expressions, on x86-64. */
#pragma once

#include "runtimes/reader/code.h"

bool pattern_find_code(struct memory *memory, uint64_t address, struct runtime_code *code);
bool pattern_is_present(struct memory *memory, const struct code_identity *identity);
