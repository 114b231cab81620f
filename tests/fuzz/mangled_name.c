/* A C++ symbol, as it is simplified for libiberty. */
#include "symbolizer/elf/mangled_name.h"
#include "tests/fuzz/support.h"

#define LIMIT 8192

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	cleanup_free char *name = strndup((const char *)data, size);

	for (enum name_detail detail = NAME_WITH_ARGUMENTS; detail <= NAME_WITHOUT_ARGUMENTS;
	     detail++) {
		CLEANUP(buffer_deinit) struct buffer simple = {};

		if (!mangled_name_simplify(name, detail, LIMIT, &simple))
			continue;
		assert(simple.size <= LIMIT && strlen((char *)simple.data) == simple.size - 1);
		fuzz_reached();
	}
	return 0;
}
