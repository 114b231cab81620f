#include "runtimes/reader/operands.h"

#ifdef __aarch64__
#include <string.h>

#define ZERO_OR_SP 31

static uint64_t field(uint32_t word, int first, int count)
{
	return word >> first & ((1U << count) - 1);
}

static uint64_t extend_sign(uint64_t value, int bits)
{
	return (value ^ UINT64_C(1) << (bits - 1)) - (UINT64_C(1) << (bits - 1));
}

/* A load or store of one register. */
static void decode_memory(uint32_t word, struct operands *out)
{
	bool is_load = field(word, 22, 2) && !field(word, 26, 1);

	out->use = is_load && field(word, 30, 2) == 3 ? USE_LOAD : USE_ACCESS;
	out->out = is_load ? out->out : OPERAND_NONE;
	out->registers[0] = field(word, 5, 5);
	if (field(word, 24, 1))
		out->number = field(word, 10, 12) << field(word, 30, 2);
	else if (!field(word, 21, 1))
		out->number = extend_sign(field(word, 12, 9), 9);
	else if (field(word, 10, 3) == 2) /* an index that is not scaled */
		out->registers[1] = field(word, 16, 5);
	else
		out->use = USE_NONE;
}

static void decode_sum(uint32_t word, uint64_t address, struct operands *out)
{
	uint64_t distance = extend_sign(field(word, 5, 19) << 2 | field(word, 29, 2), 21);

	out->use = USE_ADDRESS;
	if ((word & 0x9f000000) == 0x90000000) { /* adrp */
		out->use = USE_CONSTANT;
		out->number = (address & ~UINT64_C(0xfff)) + (distance << 12);
	} else if ((word & 0x9f000000) == 0x10000000) { /* adr */
		out->number = address + distance;
	} else if ((word & 0xbf800000) == 0x91000000) { /* add or sub of a constant */
		uint64_t number = field(word, 10, 12) << 12 * field(word, 22, 1);

		out->registers[0] = field(word, 5, 5);
		out->number = field(word, 30, 1) ? -number : number;
	} else if ((word & 0xffe0fc00) == 0x8b000000) { /* add */
		out->registers[0] = field(word, 5, 5);
		out->registers[1] = field(word, 16, 5);
	} else if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
		out->registers[0] = field(word, 16, 5);
	} else if ((word & 0xdf800000) == 0xd2800000) { /* movz, and the movk that completes it */
		out->use = USE_CONSTANT;
		out->registers[0] = field(word, 29, 1) ? out->out : OPERAND_NONE;
		out->number = field(word, 5, 16) << 16 * field(word, 21, 2);
	} else {
		out->use = USE_NONE;
	}
}

bool operands_decode(const uint8_t *code, size_t size, uint64_t address, struct operands *out)
{
	uint32_t word;

	if (size < sizeof(word))
		return false;
	memcpy(&word, code, sizeof(word));
	*out = NO_OPERANDS;
	out->size = sizeof(word);
	out->out = field(word, 0, 5);
	if ((word & 0xffffffe0) == 0xd53bd040) { /* mrs from tpidr_el0 */
		out->use = USE_CONSTANT;
		out->registers[0] = OPERAND_THREAD_POINTER;
	} else if ((word & 0xfc000000) == 0x94000000 || (word & 0xfffffc1f) == 0xd63f0000) {
		out->use = USE_CALL;
		out->out = out->registers[0] = 0;
	} else if ((word & 0x3a000000) == 0x38000000) {
		decode_memory(word, out);
	} else if ((word & 0x1c000000) == 0x14000000 || (word & 0x0a400000) == 0x08000000 ||
		   field(word, 25, 3) == 7) { /* branches, other stores, floating point */
		out->out = OPERAND_NONE;
	} else {
		decode_sum(word, address, out);
	}
	if (out->out == ZERO_OR_SP)
		out->out = OPERAND_NONE;
	return true;
}
#endif
