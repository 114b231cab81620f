/* The executable or library that holds a runtime, as one process has loaded it. */
#pragma once

#include "symbolizer/elf/exports.h"
#include "symbolizer/elf/symbols.h"

struct runtime_image {
	const struct elf_file *file;
	uint64_t bias; /* an address in the process minus its link-time address */
};

/* Where in the process an exported symbol lies. Both ends are 0 if there is none. */
struct extent image_export(const struct runtime_image *image, const char *name);
