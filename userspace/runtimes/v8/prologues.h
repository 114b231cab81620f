/*
 * Unwind rules for the code that builds or removes a frame for other code, which an analysis from
 * its first instruction would get wrong. Code of the usual kind is left as it is.
 */
#pragma once

#include "runtimes/reader/code.h"

void v8_note_entry_from_c(struct runtime_code *code);
void v8_add_builtin_rules(struct memory *memory, const char *name, struct runtime_code *code);
void v8_add_baseline_rules(struct memory *memory, struct runtime_code *code);
