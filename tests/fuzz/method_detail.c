/* The hook's description of a method, as a recording carries it to an AOT profile. */
#include "formats/aot/records.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	cleanup_file FILE *out = fopen("/dev/null", "we");
	struct interned detail = { .data = data, .size = size };
	size_t damaged = 0;

	assert(out);
	error_destroy(aot_records_write(&detail, 1, out, &damaged));
	assert(damaged <= 1);
	if (size && !damaged)
		fuzz_reached();
	return 0;
}
