/*
 * Optional libraries, loaded when first needed. None is ever unloaded: they leave signal handlers,
 * thread-local state and detected CPU models behind.
 */
#pragma once

#include "common/error.h"

struct dynamic_symbol {
	const char *name;
	void *pointer; /* the address of the pointer to set */
};

/* The row that sets `object->member` to the symbol `prefix` + `member`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the two literals must stay adjacent */
#define DYNAMIC_SYMBOL(object, prefix, member)                                                     \
	{                                                                                          \
		prefix #member, &(object)->member                                                  \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

/* Sets every pointer of `symbols`, which ends in an empty row. Errors say to install `package`. */
struct error *dynamic_library_load(const char *file, const char *package,
				   const struct dynamic_symbol *symbols);
