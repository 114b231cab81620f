/* The symbols of a NativeAOT program. */
#include "symbolizer/elf/native_aot.h"

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	cleanup_free char *symbol = strndup((const char *)data, size);
	const struct native_aot aot = { .assembly = "shop_" };

	if (native_aot_name_type(&aot, symbol, &name) ||
	    native_aot_name_method(&aot, symbol, &name)) {
		fuzz_touch(name.data, name.size + 1);
		fuzz_reached();
	}
	return 0;
}
