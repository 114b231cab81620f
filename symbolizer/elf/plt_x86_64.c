#include "common/cursor.h"
#include "symbolizer/elf/plt.h"

static bool skip(struct cursor *code, const char *bytes)
{
	size_t size = strlen(bytes);

	return cursor_remaining(code) >= size &&
	       memcmp(code->data + code->position, bytes, size) == 0 && cursor_bytes(code, size);
}

static struct plt_layout layout(const uint8_t code[2 * PLT_MAX_STUB_SIZE])
{
	/* Stubs that are never bound lazily are just a jump and a nop. */
	bool is_short = memcmp(code, "\xff\x25", 2) == 0 && memcmp(code + 6, "\x66\x90", 2) == 0;

	return (struct plt_layout){ .stub_size = is_short ? 8 : 16 };
}

static struct plt_target decode(const uint8_t *stub, size_t size, uint64_t address)
{
	struct cursor code = cursor_over(stub, size);
	struct plt_target target = { .relocation = -1 };

	skip(&code, "\xf3\x0f\x1e\xfa"); /* endbr64 */
	if (skip(&code, "\x41\xbb"))     /* mold's mov $index, %r11d */
		cursor_u32(&code);
	skip(&code, "\xf2");           /* bnd */
	if (skip(&code, "\xff\x25")) { /* jmp *slot(%rip) */
		int32_t displacement = cursor_u32(&code);

		target.slot = address + code.position + displacement;
	} else if (skip(&code, "\x68")) { /* push $index */
		target.relocation = cursor_u32(&code);
	}
	return target;
}

const struct plt_format plt_format_x86_64 = { EM_X86_64, R_X86_64_IRELATIVE, layout, decode };
