#include <elf.h>
#include <string.h>

#include "unwind/arch/architecture.h"

enum {
	X0 = 0,
	FP = 29,
	LINK = 30,
	SP = 31,
	PC = 32
};

static uint32_t field(uint32_t word, int low, int width)
{
	return (word >> low) & ((1U << width) - 1);
}

static int32_t signed_field(uint32_t word, int low, int width)
{
	return (int32_t)(word << (32 - low - width)) >> (32 - width);
}

/* A register field in which 31 is the zero register, not the stack pointer. */
static uint8_t general_register(uint32_t word, int low)
{
	return field(word, low, 5) == 31 ? NO_REGISTER : field(word, low, 5);
}

static void decode_control(uint32_t word, struct instruction *out)
{
	if ((word & 0x7c000000) == 0x14000000) { /* b, bl */
		out->control = word >> 31 ? CONTROL_CALL : CONTROL_JUMP;
		out->target = signed_field(word, 0, 26) * 4;
	} else if ((word & 0xff000000) == 0x54000000 || /* b.cond */
		   (word & 0x7e000000) == 0x34000000) { /* cbz, cbnz */
		out->control = CONTROL_BRANCH;
		out->target = signed_field(word, 5, 19) * 4;
	} else if ((word & 0x7e000000) == 0x36000000) { /* tbz, tbnz */
		out->control = CONTROL_BRANCH;
		out->target = signed_field(word, 5, 14) * 4;
	} else if ((word & 0xfe000000) == 0xd6000000) { /* br, blr, ret, authenticated or not */
		static const uint8_t controls[8] = { CONTROL_JUMP_COMPUTED, CONTROL_CALL,
						     CONTROL_RETURN };

		out->control = controls[field(word, 21, 3)];
		if (out->control == CONTROL_JUMP_COMPUTED && field(word, 5, 5) == LINK)
			out->control = CONTROL_RETURN;
	} else if ((word & 0xffe0001f) == 0xd4200000) { /* brk */
		out->control = CONTROL_TRAP;
	}
	/* The hints that sign and authenticate the link register leave its address bits alone. */
	out->is_padding = word == 0xd503201f;
}

/* A load or store of `count` registers, which may move its base before or after. */
static void add_transfer(uint32_t word, int count, bool is_load, bool is_word, int32_t offset,
			 bool moves_base, bool moves_after, struct instruction *out)
{
	uint8_t base = field(word, 5, 5);
	bool is_vector = field(word, 26, 1);

	for (int i = 0; i < count && !is_vector; i++) {
		uint8_t subject = general_register(word, i * 10);

		if (is_word)
			instruction_add(out, is_load ? EFFECT_LOAD : EFFECT_STORE, subject, base,
					(moves_after ? 0 : offset) + i * 8);
		else if (is_load)
			instruction_add(out, EFFECT_CLOBBER, subject, 0, 0);
	}
	if (moves_base)
		instruction_add(out, EFFECT_MOVE, base, base, offset);
}

static void decode_memory(uint32_t word, struct instruction *out)
{
	bool is_vector = field(word, 26, 1);
	uint32_t size = field(word, 30, 2);

	if ((word & 0x3a000000) == 0x28000000) { /* ldp, stp */
		int scale = is_vector ? 4 << size : 4 << (size >> 1);

		add_transfer(word, 2, field(word, 22, 1), size == 2,
			     signed_field(word, 15, 7) * scale, field(word, 23, 1),
			     field(word, 23, 2) == 1, out);
	} else if ((word & 0x3b000000) == 0x39000000) {   /* ldr, str: scaled offset */
		if (size != 3 || field(word, 22, 2) != 2) /* prfm */
			add_transfer(word, 1, field(word, 22, 2), size == 3,
				     field(word, 10, 12) << size, false, false, out);
	} else if ((word & 0x3b200000) == 0x38000000) { /* ldr, str: unscaled or indexed */
		add_transfer(word, 1, field(word, 22, 2), size == 3, signed_field(word, 12, 9),
			     field(word, 10, 1), field(word, 10, 2) == 1, out);
	} else if (!is_vector && (field(word, 22, 1) || (word & 0x3b000000) == 0x18000000)) {
		instruction_add(out, EFFECT_CLOBBER, general_register(word, 0), 0, 0);
	}
}

static void decode_arithmetic(uint32_t word, struct instruction *out)
{
	enum effect_kind sum = field(word, 30, 1) ? EFFECT_SUBTRACT : EFFECT_ADD;
	uint8_t subject = general_register(word, 0);

	if ((word & 0xbf800000) == 0x91000000) { /* add, sub: immediate */
		int32_t amount = field(word, 10, 12) << (12 * field(word, 22, 1));

		instruction_add(out, EFFECT_MOVE, field(word, 0, 5), field(word, 5, 5),
				sum == EFFECT_ADD ? amount : -amount);
	} else if ((word & 0xbfe07c00) == 0x8b206000) { /* add, sub: extended register */
		instruction_add(out, sum, field(word, 0, 5), field(word, 5, 5),
				general_register(word, 16));
	} else if ((word & 0xbfe0fc00) == 0x8b000000) { /* add, sub: register */
		instruction_add(out, sum, subject, general_register(word, 5),
				general_register(word, 16));
	} else if ((word & 0xffffffe0) == 0xaa1f03e0) { /* mov from xzr */
		instruction_add(out, EFFECT_NUMBER, subject, 0, 0);
	} else if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
		instruction_add(out, EFFECT_MOVE, subject, field(word, 16, 5), 0);
	} else if ((word & 0x7fe00000) == 0x52800000) { /* movz */
		instruction_add(out, EFFECT_NUMBER, subject, 0, field(word, 5, 16));
	} else if ((word & 0x7fe00000) == 0x72a00000) { /* movk, lsl 16: follows a movz */
		instruction_add(out, EFFECT_MOVE, subject, subject, field(word, 5, 16) << 16);
	} else if ((word & 0xbfe00000) == 0x8b200000 || /* add, sub: other extensions */
		   (word & 0xff800000) == 0x92000000) { /* and: immediate */
		instruction_add(out, EFFECT_CLOBBER, field(word, 0, 5), 0, 0);
	} else if ((word & 0x1fe00000) != 0x1a400000) { /* ccmp and ccmn write only flags */
		instruction_add(out, EFFECT_CLOBBER, subject, 0, 0);
	}
}

static bool decode(const uint8_t *code, size_t size, struct instruction *out)
{
	uint32_t word;

	if (size < sizeof(word))
		return false;
	memcpy(&word, code, sizeof(word));
	*out = (struct instruction){ .size = sizeof(word) };
	if ((word & 0x1c000000) == 0x14000000)
		decode_control(word, out);
	else if ((word & 0x0a000000) == 0x08000000)
		decode_memory(word, out);
	else if ((word & 0x1c000000) == 0x10000000 || (word & 0x0e000000) == 0x0a000000)
		decode_arithmetic(word, out);
	return word >> 16 != 0; /* udf */
}

static bool ends_in_clone(const uint8_t *code, size_t size)
{
	return size >= 4 && memcmp(code + size - 4, "\x01\0\0\xd4", 4) == 0 && /* svc 0 */
	       (memmem(code, size, "\x88\x1b\x80\xd2", 4) ||                   /* mov x8, clone */
		memmem(code, size, "\x68\x36\x80\xd2", 4));                    /* mov x8, clone3 */
}

/* ret; mov x0, 0 */
static const uint8_t *find_fiber_end(const uint8_t *code, size_t size)
{
	const uint8_t *found = memmem(code, size, "\xc0\x03\x5f\xd6\x00\x00\x80\xd2", 8);

	return found ? found + 4 : NULL;
}

static size_t plt_header_size(const uint8_t *code, size_t size)
{
	(void)code;
	(void)size;
	return 0; /* its header is entered with the stack as the caller left it */
}

/* mov x8, rt_sigreturn; svc 0 */
static const uint8_t signal_return[] = { 0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4 };

const struct architecture arm64_architecture = {
	.elf_machine = EM_AARCH64,
	.sp = SP,
	.fp = FP,
	.link = LINK,
	.pc = PC,
	.result = X0,
	.instruction_alignment = 4,
	.address_bits = { 48, 47, 42, 39 },
	.signal_return = signal_return,
	.signal_return_size = sizeof(signal_return),
	/* The stack pointer is at a 128-byte siginfo_t, then a ucontext_t with x0 184 bytes in. */
	.signal_rule = { .kind = UNWIND_RULE_SIGNAL,
			 .fp_offset = 128 + 184 + FP * 8,
			 .cfa_offset = 128 + 184 + SP * 8,
			 .return_offset = 128 + 184 + PC * 8 },
	.decode = decode,
	.ends_in_clone = ends_in_clone,
	.find_fiber_end = find_fiber_end,
	.plt_header_size = plt_header_size,
};
