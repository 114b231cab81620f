/*
 * Names for the kernel, its modules and its BPF programs. They come from kallsyms: the copy in
 * perf's build-id cache, or the running kernel's if it is the one that was sampled.
 */
#pragma once

#include "symbolizer/space/address_space.h"

#define KERNEL_PATH "[kernel.kallsyms]"

struct kernel {
	struct space_table *spaces;
	/* Of the running kernel, once it is mapped. */
	bool is_visible; /* it shows its addresses */
	bool is_hidden;  /* it does not */
	uint64_t next_scan_time;
	uint64_t scan_interval;
};

/* Maps the kernel proper or one of its modules under KERNEL_PID. */
struct error *kernel_map(struct kernel *kernel, uint64_t time, const struct mapping_info *info);
/* For a module that kernel_map() made. */
const struct symbol *kernel_find_symbol(struct kernel *kernel, struct module_entry *entry,
					uint64_t address);
/* Reads the symbols of the kernel's modules and, when live, of its BPF programs. */
void kernel_read_extras(struct kernel *kernel);
