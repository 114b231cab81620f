/* A precompiled .NET assembly that a process has mapped: its methods' sizes and P/Invoke stubs. */
#include "runtimes/dotnet/precompiled.h"
#include "tests/fuzz/support.h"

#define BASE 0x10000000
#define MAX_SIZE 8192

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(fuzz_process_deinit) struct fuzz_process self;

	fuzz_process_init(&self, "/tmp/mixprof-fuzz-XXXXXX.dll", data, size);

	CLEANUP(precompiled_deinit) struct precompiled set = { &self.process };
	struct mapping_info mapping = { .start = BASE, .size = MAX_SIZE, .path = self.path };
	struct stat status;

	fstat(self.fd, &status);
	mapping.inode = status.st_ino;
	fuzz_require(precompiled_map(&set, &mapping));
	fuzz_require(precompiled_add_platform_calls(&set));

	size_t stub_count = self.process.queue.heap.count;

	for (size_t offset = 0; offset < min_u64(size, MAX_SIZE); offset += 16) {
		struct event load = { .code = { .start = BASE + offset, .name = "method" } };

		fuzz_require(precompiled_add(&set, &load, 0));
	}
	fuzz_require(precompiled_rest(&set));
	vector_for_each(queued, &self.process.queue.heap)
		fuzz_check_code(&(*queued)->event.code);
	if (stub_count && self.process.queue.heap.count > stub_count)
		fuzz_reached();
	return 0;
}
