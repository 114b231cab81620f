/*
 * The executable or library that holds a runtime, as one process has loaded it. Addresses are those
 * in the process, but only the file is read.
 */
#pragma once

#include "runtimes/reader/references.h"
#include "symbolizer/elf/exports.h"
#include "symbolizer/elf/symbols.h"

struct runtime_image {
	const struct elf_file *file;
	uint64_t bias; /* an address in the process minus its link-time address */
	/* Whose mappings lead to the file's unwind information. NULL if no process has it. */
	struct symbolizer *symbolizer;
	int pid;
	uint64_t time;
};

static inline bool extent_holds(struct extent extent, uint64_t address)
{
	return address >= extent.start && address < extent.end;
}

/* An empty extent stays empty. */
static inline struct extent extent_moved(struct extent extent, uint64_t distance)
{
	return (struct extent){ extent.start + distance, extent.end + distance };
}

/* Where in the process an exported symbol lies. Both ends are 0 if there is none. */
struct extent image_export(const struct runtime_image *image, const char *name);
struct extent image_section(const struct runtime_image *image, const char *name);
/* From the start of its first segment to the end of its last. */
struct extent image_extent(const struct runtime_image *image);
/* The file's bytes for an address, without relocations. Returns how many of them it has. */
size_t image_read(const struct runtime_image *image, uint64_t address, void *out, size_t size);

/* What the start of an exported function refers to. Nothing if there is no such function. */
void image_scan_function(const struct runtime_image *image, const char *function,
			 struct references *out);
/* The addresses among those that lie in the image, in the code's order. Returns how many. */
size_t image_references(const struct runtime_image *image, const char *function,
			uint64_t *addresses, size_t capacity);

struct relocation {
	uint64_t address;
	uint32_t type;
	uint64_t value;  /* its symbol's link-time value, plus its addend */
	bool is_foreign; /* another file defines the symbol */
	uint32_t symbol; /* its index among the dynamic ones, or 0 */
};

/* Finds a dynamic relocation of an address in the global offset table. */
bool image_relocation_at(const struct runtime_image *image, uint64_t address,
			 struct relocation *out);
/*
 * The slot through which a library reaches a variable that it exports, or 0. Only that leads to the
 * variable in use, as an executable that refers to it has a copy of its own.
 */
uint64_t image_export_slot(const struct runtime_image *image, const char *name);
/* Finds one of this type that is about a symbol or, if that is 0, any of the image's own. */
bool image_relocation_of_type(const struct runtime_image *image, uint32_t type, uint32_t symbol,
			      struct relocation *out);
