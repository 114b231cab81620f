/* nettrace files, with the CoreCLR events in them. */
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_report(&nettrace_reader, data, size);
	return 0;
}
