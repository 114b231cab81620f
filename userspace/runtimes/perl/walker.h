/* Writes the walker that goes down Perl's stacks of contexts. */
#pragma once

#include "runtimes/perl/layout.h"

struct target_error *perl_write_walker(const struct perl_layout *layout,
				       const struct runtime_image *image, struct memory *memory,
				       struct walker *walker);
