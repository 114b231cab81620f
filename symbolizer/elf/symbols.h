/*
 * The functions of an ELF file, from its symbol tables, its debug file's and .gnu_debugdata. Names
 * stay in the files until they are asked for, so a function costs 24 bytes.
 */
#pragma once

#include "symbolizer/elf/file.h"

struct elf_symbols;

/* Borrows both files. `debug` may be NULL. NULL if memory ran out. */
struct elf_symbols *elf_symbols_create(const struct elf_file *file, const struct elf_file *debug);
void elf_symbols_destroy(struct elf_symbols *symbols);
bool elf_symbols_use_mini_debug(const struct elf_symbols *symbols);
/* Whether they go beyond .dynsym. */
bool elf_symbols_have_locals(const struct elf_symbols *symbols);
size_t elf_symbols_memory(const struct elf_symbols *symbols);

/* The innermost function that holds `address`. */
bool elf_symbols_find(struct elf_symbols *symbols, uint64_t address, struct extent *extent);
/* Appends the demangled name of an extent that was found. False if the file has changed. */
bool elf_symbols_name(const struct elf_symbols *symbols, struct extent extent, struct buffer *name);

/* Appends the demangled name at `offset` in a string section, less any "@VERSION". */
bool elf_symbols_read_name(const struct elf_file *file, size_t section, uint64_t offset,
			   struct buffer *name);
