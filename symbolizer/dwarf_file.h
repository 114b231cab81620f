/* Opens a file's DWARF, however it is compressed, and without letting libdw open other files. */
#pragma once

#include <elfutils/libdw.h>

#include "symbolizer/file_search.h"

struct dwarf_file {
	Dwarf *dwarf;
	size_t memory;

	Elf *elf;
	VECTOR(void *) inflated;
	struct elf_file *shared_file; /* what dwz moved out of it */
	struct dwarf_file *shared;
};

/* Borrows `source`. NULL if it has no usable DWARF. */
struct dwarf_file *dwarf_file_create(const struct elf_file *source, struct file_search *search);
void dwarf_file_destroy(struct dwarf_file *file);
DEFINE_OWNED(dwarf_file)
