/* The files of Mono's log profiler. */
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_report(&mlpd_reader, data, size);
	return 0;
}
