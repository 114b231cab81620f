/* A list of kernel symbols, as --kallsyms names one. */
#include "symbolizer/kernel/kallsyms.h"

#include "tests/fuzz/support.h"

static void look_up(struct kernel_table *table, uint64_t address)
{
	struct extent extent;
	const char *name = kernel_table_find(table, address, &extent);

	if (!name)
		return;
	assert(extent.start <= address && address < extent.end);
	fuzz_touch_text(name);
	fuzz_reached();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(kernel_table_deinit) struct kernel_table table = {};
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fuzz_file(data, size));
	OWNED(kallsyms) kallsyms = kallsyms_create(path);

	for (struct kallsyms_line line; kallsyms && kallsyms_next(kallsyms, &line);) {
		fuzz_touch_text(line.module);
		kernel_table_add(&table, &line);
		look_up(&table, line.address - 1);
		look_up(&table, line.address);
	}
	return 0;
}
