/* A WebAssembly module, or a .symbols file. */
#include "formats/wasm_names.h"

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(wasm_names_deinit) struct wasm_names names = {};
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fuzz_file(data, size));
	OWNED(error) error = wasm_names_load(&names, path);

	fuzz_touch_text(wasm_names_find(&names, "wasm-function[1]"));
	if (!error)
		fuzz_reached();
	return 0;
}
