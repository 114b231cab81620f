/* pprof's profile.proto, without its gzip. */
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_report(&pprof_reader, data, size);
	return 0;
}
