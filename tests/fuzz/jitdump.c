/* A jitdump that grows while it is read. */
#include "formats/jit/jitdump.h"

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct jitdump dump = {};
	struct jitdump_load load;

	jitdump_reset(&dump, fuzz_file(data, 0));
	dump.wants_lines = true;
	for (size_t half = 1; half <= 2; half++) {
		fuzz_file(data, size * half / 2);
		file_tail_refresh(&dump.tail);
		while (jitdump_next(&dump, UINT64_MAX, &load)) {
			fuzz_check_code(&load.code);
			fuzz_reached();
		}
		jitdump_is_cut_off(&dump);
	}
	jitdump_reset(&dump, -1);
	return 0;
}
