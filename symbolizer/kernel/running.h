/* Keeps the mappings of KERNEL_PID in step with the kernel that we run on. */
#pragma once

#include "symbolizer/kernel/symbols.h"

struct error *running_kernel_map(struct kernel *kernel);

/* These two do nothing unless that has been called. */

/* Looks for code that has been loaded, unless it did so lately. False if it did not look. */
bool running_kernel_rescan(struct kernel *kernel, uint64_t time);
/* Notices modules that have replaced others. */
void running_kernel_check_modules(struct kernel *kernel);
