#include <string.h>

#include "runtimes/mono/attach/accesses.h"

#define MOV_STORE 0x89
#define MOV_LOAD 0x8b
#define TWO_BYTE_OPCODE 0x0f
#define MOVZX_WORD 0xb7
#define MODRM_WITHOUT_REGISTER 0xc7
#define RELATIVE_TO_RIP 0x05
#define RELATIVE_TO_RDI 0x87

/* Tries every byte as an opcode. That needs no decoder, and a false match fails a later check. */
size_t find_accesses_x86_64(const uint8_t *code, size_t size, uint64_t address, struct access *out,
			    size_t capacity)
{
	size_t count = 0;

	for (size_t at = 0; at + 6 <= size && count < capacity; at++) {
		uint8_t prefix = at ? code[at - 1] : 0;
		uint8_t operand = code[at + 1] & MODRM_WITHOUT_REGISTER;
		bool is_word = prefix == TWO_BYTE_OPCODE && code[at] == MOVZX_WORD;
		bool is_load = is_word || code[at] == MOV_LOAD;
		bool is_wide = (prefix & 0xf8) == 0x48;
		unsigned int width = is_word ? 2 : is_wide ? 8 : 4;
		int32_t displacement;

		memcpy(&displacement, code + at + 2, sizeof(displacement));
		if (operand == RELATIVE_TO_RIP && (is_load || code[at] == MOV_STORE))
			out[count++] =
				(struct access){ is_load ? ACCESS_LOAD_GLOBAL : ACCESS_STORE_GLOBAL,
						 width, address + at + 6 + displacement };
		else if (operand == RELATIVE_TO_RDI && is_load)
			out[count++] = (struct access){ ACCESS_LOAD_FIELD, width, displacement };
	}
	return count;
}
