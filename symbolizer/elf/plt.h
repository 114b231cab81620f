/* Names for the stubs through which a file calls other files. They have no symbols. */
#pragma once

#include "symbolizer/elf/symbols.h"

/* A range of link-time addresses that holds every stub. */
struct extent plt_bounds(const struct elf_file *file);
/* The stub that holds a link-time address. */
bool plt_find(const struct elf_file *file, uint64_t address, struct extent *extent);
/* Appends "TARGET@plt", or ".plt" for the code that the stubs share. */
bool plt_name(const struct elf_file *file, struct elf_symbols *symbols, struct extent extent,
	      struct buffer *name);

/* What each architecture supplies. */

#define PLT_MAX_STUB_SIZE 32

struct plt_target {
	uint64_t slot;      /* the address of the GOT entry that it jumps through, or 0 */
	int64_t relocation; /* else its index in .rela.plt, or -1 */
};

struct plt_layout {
	size_t header_size;
	size_t stub_size;
};

struct plt_format {
	int machine;
	uint32_t indirect_relocation;
	/* `code` is the start of the section, padded with zeros. */
	struct plt_layout (*layout)(const uint8_t code[2 * PLT_MAX_STUB_SIZE]);
	struct plt_target (*decode)(const uint8_t *stub, size_t size, uint64_t address);
};

extern const struct plt_format plt_format_x86_64;
extern const struct plt_format plt_format_arm64;
