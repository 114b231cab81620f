#include <string.h>

#include "runtimes/mono/attach/accesses.h"

/* Follows addresses from `adrp`, through `add`, to a load or store with an unsigned offset. */
size_t find_accesses_arm64(const uint8_t *code, size_t size, uint64_t address, struct access *out,
			   size_t capacity)
{
	uint64_t known[32] = {};
	size_t count = 0;

	for (size_t at = 0; at + 4 <= size && count < capacity; at += 4) {
		uint32_t word;

		memcpy(&word, code + at, sizeof(word));

		unsigned int destination = word & 31;
		unsigned int base = (word >> 5) & 31;
		uint64_t immediate = (word >> 10) & 0xfff;

		if ((word & 0x9f000000) == 0x90000000) {
			uint64_t pages = ((word >> 3) & 0x1ffffc) | ((word >> 29) & 3);

			pages = (pages ^ 0x100000) - 0x100000;
			known[destination] = ((address + at) & ~UINT64_C(0xfff)) + (pages << 12);
		} else if ((word & 0xffc00000) == 0x91000000) {
			known[destination] = known[base] ? known[base] + immediate : 0;
		} else if ((word & 0x3f800000) == 0x39000000) {
			bool is_load = word & (1 << 22);
			unsigned int width = 1 << (word >> 30);
			struct access access = { is_load ? ACCESS_LOAD_GLOBAL : ACCESS_STORE_GLOBAL,
						 width, known[base] + immediate * width };

			if (!known[base])
				access.kind = ACCESS_LOAD_FIELD;
			if (known[base] || (is_load && base == 0))
				out[count++] = access;
			if (is_load)
				known[destination] = 0;
		}
	}
	return count;
}
