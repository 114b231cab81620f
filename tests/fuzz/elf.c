/* A file of code that a process has mapped: its symbols, source lines and unwind rules. */
#include <stdio.h>

#include "tests/fuzz/support.h"
#include "unwind/unwinder.h"

#define PID 1
#define BASE 0x10000
#define MAX_SIZE (4 * UNWIND_PAGE_SIZE)
#define STRIDE 29

static void look_up(struct symbolizer *symbolizer, uint64_t address)
{
	struct source_frame sources[8];
	const struct site *site = symbolizer_site(symbolizer, PID, 1, address);

	if (site->symbol) {
		assert(site->offset - site->symbol->offset < site->symbol->size);
		fuzz_touch_text(site->symbol->name);
		fuzz_reached();
	}
	for (size_t count =
		     symbolizer_source_frames(symbolizer, site, sources, ARRAY_SIZE(sources));
	     count--;) {
		fuzz_touch_text(sources[count].function);
		fuzz_touch_text(sources[count].file);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(vector_deinit) unwind_row_vector rows = {};
	OWNED(symbolizer) symbolizer = NULL;
	OWNED(unwinder) unwinder = NULL;
	char path[32];
	struct mapping_info mapping = { .start = BASE, .size = MAX_SIZE, .path = path };

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fuzz_file(data, size));
	fuzz_require(symbolizer_create(&(struct symbolizer_options){}, &symbolizer));
	fuzz_require(unwinder_create(symbolizer, &unwinder));
	fuzz_require(symbolizer_map(symbolizer, PID, 0, &mapping));
	for (uint64_t offset = 0; offset < min_u64(size, MAX_SIZE); offset += STRIDE)
		look_up(symbolizer, BASE + offset);
	for (uint64_t page = BASE; page < BASE + MAX_SIZE; page += UNWIND_PAGE_SIZE)
		error_destroy(unwinder_page_rows(unwinder, PID, 1, page, 0, &rows));
	return 0;
}
