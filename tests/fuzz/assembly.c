/* The metadata of a .NET assembly, and the names of all its methods. */
#include "formats/ecma335/assembly.h"

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	OWNED(mono_assembly) assembly = NULL;

	error_destroy(mono_assembly_create(fuzz_file(data, size), &assembly));
	for (uint32_t i = 0; assembly && i < mono_assembly_method_count(assembly); i++) {
		bool is_platform_call = mono_assembly_is_platform_call(assembly, i);

		if (!mono_assembly_name_method(assembly, i, &name))
			continue;
		fuzz_touch_text((char *)name.data);
		if (is_platform_call)
			fuzz_reached();
	}
	return 0;
}
