/* The hook's description of a method, as a recording carries it to an AOT profile. */
#include "formats/exporter.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct runtime_event method = { RUNTIME_JIT, .name = "", .detail = data,
					.detail_size = size };

	if (fuzz_aot_profile(&aot_profile_exporter, &method, 1) > strlen("AOTPROFILE") + 16)
		fuzz_reached();
	return 0;
}
