/* Names the frames of Perl's walker. */
#pragma once

#include "runtimes/perl/layout.h"

bool perl_describe(const struct perl_layout *layout, struct memory *memory,
		   const struct managed_frame *frame, struct frame_names *names);
