/* Folded stacks. */
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_report(&folded_reader, data, size);
	return 0;
}
