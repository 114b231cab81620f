/* A perf map, which must read the same whole as when it grows. */
#include "formats/jit/perf_map.h"

#include "common/hash.h"
#include "tests/fuzz/support.h"

static uint64_t read_in_parts(const uint8_t *data, size_t size, size_t parts)
{
	struct perf_map map = {};
	struct code_info code;
	uint64_t hash = 0;

	perf_map_reset(&map, fuzz_file(data, 0));
	for (size_t part = 1; part <= parts; part++) {
		fuzz_file(data, size * part / parts);
		file_tail_refresh(&map.tail);
		while (perf_map_next(&map, UINT64_MAX, part == parts, &code)) {
			fuzz_check_code(&code);
			fuzz_reached();
			hash = hash_combine(hash_combine(hash, code.start), code.size);
			hash = hash_combine(hash, hash_bytes(code.name, strlen(code.name)));
		}
	}
	perf_map_reset(&map, -1);
	return hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (read_in_parts(data, size, 1) != read_in_parts(data, size, 3))
		abort();
	return 0;
}
