/* Finds what differs between builds of one release, and proves it on the built-in classes. */
#pragma once

#include "runtimes/ruby/layout.h"

/* EAGAIN until Ruby has made those classes. */
struct target_error *ruby_discover(const struct runtime_image *image, struct memory *memory,
				   struct ruby_layout *layout);
