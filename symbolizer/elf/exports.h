/* Finds a symbol by its name, without loading its table. Stripping leaves the dynamic ones. */
#pragma once

#include "symbolizer/elf/file.h"

/* False unless the 64-bit file defines the dynamic symbol. It takes a few small reads. */
bool elf_file_export(const struct elf_file *file, const char *name, Elf64_Sym *symbol);
/*
 * The index of a thread-local variable in SHT_DYNSYM or SHT_SYMTAB, or 0. It reads through the
 * table, so it also finds one that the file only refers to.
 */
uint32_t elf_file_find_thread_local(const struct elf_file *file, uint32_t table, const char *name,
				    Elf64_Sym *symbol);
