/*
 * Call frame information. The input is a byte of flags, the size of an .eh_frame_hdr in a byte,
 * that section, and then an .eh_frame or a .debug_frame.
 */
#include "unwind/cfi/cfi.h"

#include "tests/fuzz/support.h"

#define FLAG_ARM64 1
#define FLAG_DEBUG_FRAME 2
#define HEADER_ADDRESS 0x2000
#define STACK_ADDRESS 0x7000
#define MAX_FUNCTIONS 32
#define PAGE_SIZE 4096 /* callers ask for no more at a time */

static void use_function(const struct architecture *architecture,
			 const struct cfi_function *function, const struct unwind_memory *stack)
{
	CLEANUP(span_list_deinit) struct span_list list = { .end = UINT64_MAX };
	struct registers registers = { .known = (UINT64_C(1) << DWARF_REGISTERS) - 1 };
	uint64_t end = function->start + min_u64(function->end - function->start, PAGE_SIZE);

	cfi_add_rules(architecture, function, 0, function->start, end, &list);
	list.start = function->start;
	list.end = end;
	fuzz_check_spans(&list);
	for (size_t i = 0; i < DWARF_REGISTERS; i++)
		registers.values[i] = STACK_ADDRESS + 8 * i;
	cfi_step(architecture, function, function->start + (function->end - function->start) / 2,
		 stack, &registers);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size);
	uint8_t flags = cursor_u8(&input);
	struct cursor header_bytes = cursor_slice(&input, cursor_u8(&input));
	struct cursor frame_bytes = cursor_slice(&input, cursor_remaining(&input));
	struct cfi_section header = { header_bytes.data, header_bytes.size, HEADER_ADDRESS, NULL };
	struct cfi_section frames = { frame_bytes.data, frame_bytes.size,
				      cfi_header_frames_address(header), NULL };
	struct unwind_memory stack = { .start = STACK_ADDRESS, .bytes = data, .size = size };
	CLEANUP(cfi_table_deinit) struct cfi_table table = {};
	struct cfi_function function;

	if (input.failed || !cfi_table_init(&table, frames, header, flags & FLAG_DEBUG_FRAME))
		return 0;
	for (size_t rank = 0; rank < min_u64(table.count, MAX_FUNCTIONS); rank++) {
		uint64_t gap_start = 0;
		uint64_t gap_end = UINT64_MAX;

		if (!cfi_table_get(&table, rank, &function))
			continue;
		use_function(flags & FLAG_ARM64 ? &arm64_architecture : &x86_64_architecture,
			     &function, &stack);
		uint64_t address = function.end;

		if (cfi_table_find(&table, address, &function, &gap_start, &gap_end))
			assert(function.start <= address && address < function.end);
		else
			assert(gap_start <= address && address <= gap_end);
	}
	return 0;
}
