#include "runtimes/v8/positions.h"

#define OFFSET_BITS 30
#define INLINING_BITS 16
/* The first bytecodes widen the operands of the next: twice if even, and four times if odd. */
#define PREFIX_COUNT 4

struct v8_position v8_position_unpack(uint64_t bits)
{
	/* The lowest bit marks a line in V8's own sources. Both fields count from -1. */
	uint32_t offset = bits & 1 ? 0 : bits >> 1 & ((1U << OFFSET_BITS) - 1);
	int32_t inlining = (int32_t)(bits >> (1 + OFFSET_BITS) & ((1U << INLINING_BITS) - 1));

	return (struct v8_position){ offset - 1, inlining - 1 };
}

static uint64_t read_zigzag(struct cursor *table)
{
	uint64_t bits = cursor_uleb128(table);

	return bits >> 1 ^ -(bits & 1);
}

struct v8_position v8_position_at(const struct v8_layout *layout, struct cursor table,
				  int64_t offset)
{
	struct v8_position found = V8_UNKNOWN_POSITION;
	int64_t code = -1; /* the function's entry */
	uint64_t source = 0;

	while (cursor_remaining(&table)) {
		code += (uint32_t)(cursor_uleb128(&table) >> layout->position_flag_bits);
		source += read_zigzag(&table);
		if (table.failed || code > offset)
			break;
		found = v8_position_unpack(source);
	}
	return found;
}

/* The table has the size of the prologue's machine code, and then that of each bytecode's. */
bool v8_baseline_bytecode(const struct v8_bytecode_sizes *sizes, struct cursor table,
			  struct cursor bytecode, uint64_t offset, int64_t *out)
{
	uint64_t end = cursor_uleb128(&table);

	*out = -1;
	while (end <= offset) {
		*out = (int64_t)(bytecode.size - cursor_remaining(&bytecode));

		uint8_t code = cursor_u8(&bytecode);
		uint8_t size = code < PREFIX_COUNT
				       ? sizes->bytes[1 + code % 2][cursor_u8(&bytecode)]
				       : sizes->bytes[0][code];

		end += cursor_uleb128(&table);
		if (!size || !cursor_bytes(&bytecode, size - 1) || table.failed)
			return false;
	}
	return true;
}
