/*
 * Gives each function of one runtime a made-up range of addresses, in which an offset is a line
 * number. So later stages, recordings and stock perf treat it as they treat a JIT method. A
 * function is known by its name, file and tier, and all processes share it.
 */
#pragma once

#include "common/intern.h"
#include "symbolizer/symbolizer.h"

struct function_table {
	struct symbolizer *symbolizer;
	const char *runtime;
	uint64_t start; /* of its addresses, and itself the address of frames with no name */
	struct module
		*module; /* replaced when it is full, and then older addresses lose their names */
	struct intern_table functions;
	uint64_t first_address; /* of those in `module` */
	size_t size;
};

/* `number` is the runtime's place among all. */
struct function_table function_table_for(struct symbolizer *symbolizer, const char *runtime,
					 size_t number);
void function_table_deinit(struct function_table *table);

/* Makes sure of a `module` that has room for a stack's worth of new functions. */
struct error *function_table_reserve(struct function_table *table);
/* Has the process's frames find that module. */
struct error *function_table_map(struct function_table *table, int pid);
/* `text` is a name, a file and a tier, each with its NUL. Advances it past them. */
struct error *function_table_add(struct function_table *table, const char **text, uint32_t line,
				 uint64_t *address);
