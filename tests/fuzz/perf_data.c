/* perf.data, with mixprof's own records in it. */
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_report(&perf_data_reader, data, size);
	return 0;
}
