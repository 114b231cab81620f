/* The data symbols of an ELF file, by address. A zeroed table is empty. */
#pragma once

#include "symbolizer/elf/file.h"

struct elf_variable {
	uint64_t address; /* at link time */
	uint32_t size;
	uint32_t name; /* an offset into `names` */
};

struct elf_variables {
	VECTOR(struct elf_variable) list;
	struct buffer names;
	bool is_loaded;
};

/* Loads them once. `debug` may be NULL. */
void elf_variables_load(struct elf_variables *variables, const struct elf_file *file,
			const struct elf_file *debug);
void elf_variables_deinit(struct elf_variables *variables);
size_t elf_variables_memory(const struct elf_variables *variables);

/* The raw name of the one that holds `address`, or NULL. */
const char *elf_variables_find(const struct elf_variables *variables, uint64_t address);
