/* Names the frames of PHP's walker. */
#pragma once

#include "runtimes/php/layout.h"

bool php_describe(const struct php_layout *layout, struct memory *memory,
		  const struct managed_frame *frame, struct frame_names *names);
