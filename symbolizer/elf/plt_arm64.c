#include "common/cursor.h"
#include "symbolizer/elf/plt.h"

#define BTI_C 0xd503245f
#define PUSH_X16_X30 0xa9bf7bf0
#define BR_X17 0xd61f0220

static struct plt_layout layout(const uint8_t code[2 * PLT_MAX_STUB_SIZE])
{
	uint32_t words[2 * PLT_MAX_STUB_SIZE / 4];

	memcpy(words, code, sizeof(words));
	size_t header_words = words[words[0] == BTI_C] == PUSH_X16_X30 ? 8 : 0;

	/* Branch protection makes a stub six instructions rather than four. */
	return (struct plt_layout){ .header_size = 4 * header_words,
				    .stub_size = words[header_words + 3] == BR_X17 ? 16 : 24 };
}

static struct plt_target decode(const uint8_t *stub, size_t size, uint64_t address)
{
	struct cursor code = cursor_over(stub, size);
	struct plt_target target = { .relocation = -1 };
	uint32_t adrp = cursor_u32(&code);

	if (adrp == BTI_C) {
		adrp = cursor_u32(&code);
		address += 4;
	}
	uint32_t load = cursor_u32(&code);

	/* adrp x16, page; ldr x17, [x16, offset] */
	if ((adrp & 0x9f00001f) == 0x90000010 && (load & 0xffc003ff) == 0xf9400211) {
		uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);

		pages = (pages ^ 0x100000) - 0x100000;
		target.slot = ((address >> 12) + pages) * 4096 + (load >> 10 & 0xfff) * 8;
	}
	return target;
}

const struct plt_format plt_format_arm64 = { EM_AARCH64, R_AARCH64_IRELATIVE, layout, decode };
