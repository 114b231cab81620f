/* A spooled profile that has to be sent in parts. It is gzipped here, to get past the checksum. */
#include "formats/pprof/pprof.h"

#include "formats/pprof/slice.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(buffer_deinit) struct buffer gzipped = {};
	CLEANUP(buffer_deinit) struct buffer part = {};
	CLEANUP(pprof_whole_deinit) struct pprof_whole whole = {};

	error_destroy(pprof_compress(&(struct buffer){ (uint8_t *)data, size }, &gzipped));
	if (pprof_unpack(&whole, gzipped.data, gzipped.size))
		pprof_slice(&whole, (struct pprof_range){ 1, whole.stack_count / 2, 1 }, &part);
	return 0;
}
