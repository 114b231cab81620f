/* A .NET method's name, the size of its detail in a byte, that detail, and then its assembly. */
#include "formats/exporter.h"
#include "formats/nettrace/details.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size);
	const char *name = cursor_string(&input);
	struct cursor detail = cursor_slice(&input, cursor_u8(&input));
	char path[32];
	const struct runtime_event events[] = {
		{ RUNTIME_JIT, .name = name, .detail = detail.data, .detail_size = detail.size },
		{ RUNTIME_IMAGE_LOAD, .name = path, .detail = (uint8_t[]){ CLR_MODULE_TAG, 1 },
		  .detail_size = 2 },
	};

	if (input.failed)
		return 0;
	snprintf(path, sizeof(path), "/proc/self/fd/%d",
		 fuzz_file(data + input.position, cursor_remaining(&input)));
	if (fuzz_aot_profile(&mibc_exporter, events, ARRAY_SIZE(events)))
		fuzz_reached();
	return 0;
}
