/*
 * Names for the kernel, its modules and its BPF programs. They come from kallsyms: the running
 * kernel's if it is the one that was sampled, or else the copy in perf's build-id cache.
 */
#pragma once

#include "symbolizer/space/address_space.h"

#define KERNEL_PATH "[kernel.kallsyms]"

/* The module for a mapping of KERNEL_PID, whose range and offset it sets. NULL without memory. */
struct module_entry *kernel_module_for(struct module_table *table, const struct mapping_info *info,
				       struct mapping *mapping);
void kernel_module_destroy(struct kernel_module *module);

const struct symbol *kernel_find_symbol(struct symbolizer *symbolizer, struct module_entry *entry,
					uint64_t address);
/* Reads the running kernel's modules and BPF programs into the symbolizer. */
void kernel_read_extras(struct symbolizer *symbolizer);

/* The half in running_kernel.c. Both do nothing unless that kernel is mapped. */

/* Looks for code that has been loaded, unless it did so lately. False if it did not look. */
bool kernel_rescan(struct symbolizer *symbolizer, uint64_t time);
/* Notices modules that have replaced others. */
void kernel_check_modules(struct symbolizer *symbolizer);
