/* Opens a file's DWARF, however it is compressed. libdw itself opens only .dwo files. */
#pragma once

#include <elfutils/libdw.h>

#include "symbolizer/search/file.h"

struct dwarf_file {
	const struct elf_file *source;
	Dwarf *dwarf;
	size_t memory;

	struct share share;
	Elf *elf;
	VECTOR(void *) section_copies;
	struct elf_file *shared_file; /* what dwz moved out of it */
	struct dwarf_file *shared;
};

/* Borrows `source`. NULL if it has no usable DWARF. */
struct dwarf_file *dwarf_file_create(const struct elf_file *source, struct file_search *search);
void dwarf_file_destroy(struct dwarf_file *file);
DEFINE_OWNED(dwarf_file)
/*
 * The unit itself, or the half of it that -gsplit-dwarf left in a .dwo file. When live it is always
 * the first, since libdw would open a path of the target's choosing, with no limit on size or time.
 */
Dwarf_Die dwarf_file_unit_contents(const struct dwarf_file *file, Dwarf_Die *unit);
