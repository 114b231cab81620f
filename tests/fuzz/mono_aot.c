/* A Mono AOT image and its assembly. The input is the image's size in 16 bits, and then both. */
#include "common/cursor.h"
#include "runtimes/mono/attach/aot.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct mapping_info mapping = { .start = 0x10000000, .size = 1 << 20 };
	struct cursor input = cursor_over(data, size);
	size_t image_size = cursor_u16(&input);
	const uint8_t *image = cursor_bytes(&input, image_size);
	OWNED(mono_aot) aot = NULL;

	if (input.failed)
		return 0;
	cleanup_close int image_fd = fuzz_new_file(image, image_size);
	int assembly_fd = fuzz_file(image + image_size, cursor_remaining(&input));

	error_destroy(mono_aot_create(&mapping, image_fd, assembly_fd, &aot));
	for (struct code_info code; aot && mono_aot_next(aot, &code);) {
		assert(code.start >= mapping.start &&
		       code.start + code.size <= mapping.start + mapping.size);
		fuzz_check_code(&code);
		fuzz_reached();
	}
	return 0;
}
