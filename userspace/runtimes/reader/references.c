#include "runtimes/reader/references.h"

#include "runtimes/reader/operands.h"

struct value {
	struct reference sum;
	bool is_known;
};

static struct value add_up(const struct operands *operands, const struct value *registers)
{
	struct value total = { { .offset = operands->number }, true };

	for (size_t i = 0; i < ARRAY_SIZE(operands->registers); i++) {
		const struct value *part = &registers[operands->registers[i]];

		total.is_known &= part->is_known && !(part->sum.slot && total.sum.slot);
		total.sum.slot |= part->sum.slot;
		total.sum.offset += part->sum.offset;
		total.sum.has_thread_pointer |= part->sum.has_thread_pointer;
		total.sum.is_call_result |= part->sum.is_call_result;
	}
	return total;
}

static struct value result_of(enum operand_use use, struct value value)
{
	bool is_number = value.is_known && !value.sum.slot && !value.sum.has_thread_pointer;

	if (use == USE_CONSTANT || use == USE_ADDRESS)
		return value;
	return (struct value){ { .slot = value.sum.offset, .is_call_result = use == USE_CALL },
			       is_number && (use == USE_LOAD || use == USE_CALL) };
}

void references_find(const uint8_t *code, size_t size, uint64_t address, struct references *out)
{
	struct value registers[OPERAND_REGISTERS] = {
		[OPERAND_NONE] = { .is_known = true },
		[OPERAND_THREAD_POINTER] = { { .has_thread_pointer = true }, true },
	};
	struct operands operands;

	out->count = 0;
	for (size_t at = 0; out->count < MAX_REFERENCES &&
			    operands_decode(code + at, size - at, address + at, &operands);
	     at += operands.size) {
		struct value value = add_up(&operands, registers);
		bool is_accessed = operands.use == USE_LOAD || operands.use == USE_ACCESS;

		if (value.is_known && (is_accessed || operands.use == USE_ADDRESS)) {
			out->items[out->count] = value.sum;
			out->items[out->count++].is_accessed = is_accessed;
		}
		if (operands.out != OPERAND_NONE)
			registers[operands.out] = result_of(operands.use, value);
	}
}
