/* Goes through the symbols that a 64-bit file defines, by their raw names. */
#pragma once

#include "symbolizer/elf/file.h"

struct defined_symbol {
	const char *name;
	uint64_t address; /* at link time */
	uint64_t size;
	uint8_t type; /* such as STT_FUNC */
	bool is_exported;
};

/* Exports come first, and again if the full table has them. A table over 256 MiB is left out. */
void elf_file_visit_symbols(const struct elf_file *file,
			    void (*visit)(void *context, const struct defined_symbol *symbol),
			    void *context);
