#include "runtimes/php/patterns.h"

#include "common/arch.h"
#include "runtimes/reader/shared_frame.h"

#define MAX_PATTERN_PAGES 64
#define SAVED_SIZE 48 /* the return address and five registers, of which rbp is the last */

/* Pushes, a move of three bytes, and then the subtraction that makes room for locals. */
static const uint8_t pushes[] = { 0x53, 0x41, 0x57, 0x41, 0x56, 0x41, 0x55, 0x55 };
#define SUBTRACTION (sizeof(pushes) + 3)

/* The size of the frame that the code at `start` sets up, or 0. */
static uint32_t frame_size(struct memory *memory, uint64_t start)
{
	uint8_t code[SUBTRACTION + 7];
	const uint8_t *subtraction = code + SUBTRACTION;
	uint32_t locals;

	if (!memory_read(memory, start, code, sizeof(code)) ||
	    memcmp(code, pushes, sizeof(pushes)) != 0)
		return 0;
	memcpy(&locals, subtraction + 3, sizeof(locals));
	if (memcmp(subtraction, "\x48\x83\xec", 3) == 0)
		return SAVED_SIZE + (uint8_t)locals;
	return memcmp(subtraction, "\x48\x81\xec", 3) == 0 && locals < (1 << 20)
		       ? SAVED_SIZE + locals
		       : 0;
}

/* Narrows the bounds by the prologues that start in a page. False if it cannot be read. */
static bool narrow_to_pattern(struct memory *memory, uint64_t page, uint64_t address,
			      struct extent *bounds)
{
	uint8_t bytes[UNWIND_PAGE_SIZE + sizeof(pushes) - 1];
	size_t size = sizeof(bytes);

	if (!memory_read(memory, page, bytes, size) &&
	    !memory_read(memory, page, bytes, size = UNWIND_PAGE_SIZE))
		return false;
	for (const uint8_t *at = bytes;
	     (at = memmem(at, bytes + size - at, pushes, sizeof(pushes))); at++) {
		uint64_t start = page + (at - bytes);

		if (start <= address)
			bounds->start = start;
		else
			bounds->end = min_u64(bounds->end, start);
	}
	return true;
}

bool pattern_find_code(struct memory *memory, uint64_t address, struct runtime_code *code)
{
	uint64_t page = address & ~(uint64_t)(UNWIND_PAGE_SIZE - 1);
	struct extent bounds = { 0, UINT64_MAX };

	if (ARCH_HOST == ARCH_ARM64)
		return false;
	for (uint64_t i = 0; i < MAX_PATTERN_PAGES && !bounds.start; i++) {
		if (!narrow_to_pattern(memory, page - i * UNWIND_PAGE_SIZE, address, &bounds))
			return false;
	}
	uint32_t size = bounds.start ? frame_size(memory, bounds.start) : 0;
	struct unwind_rule rule = SHARED_FRAME_RULE(size);

	rule.fp_offset = -SAVED_SIZE;
	rule.flags = UNWIND_FP_SAVED;
	code->identity = (struct code_identity){ bounds.start, size };
	return size && shared_frame_find_within(memory, address, bounds, rule, "[pcre jit]", code);
}

bool pattern_is_present(struct memory *memory, const struct code_identity *identity)
{
	return frame_size(memory, identity->method) == identity->check;
}
