/* Finds a dynamic symbol by its name, in a few small reads. Stripping leaves these in place. */
#pragma once

#include "symbolizer/elf/file.h"

/* False unless the 64-bit file defines the symbol. */
bool elf_file_export(const struct elf_file *file, const char *name, Elf64_Sym *symbol);
