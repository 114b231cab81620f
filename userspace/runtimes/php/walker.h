/* Writes the walker that follows PHP's chain of frames. */
#pragma once

#include "runtimes/php/layout.h"

#define PHP_NO_REGISTER (-1)

/* `instruction_register` is the index in pt_regs of the one that points at the running opcode. */
struct target_error *php_write_walker(const struct php_layout *layout, int instruction_register,
				      const struct runtime_image *image, struct memory *memory,
				      struct walker *walker);
