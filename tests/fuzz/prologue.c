/*
 * Rules from machine code. The input is four bytes (flags, the shape, where the wanted part starts,
 * and the entry point) and then the code.
 */
#include "common/cursor.h"
#include "tests/fuzz/support.h"
#include "unwind/analysis/analysis.h"

#define FLAG_ARM64 1
#define FLAG_STARTS_ANYWHERE 2
#define FLAG_INTERRUPTED 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size);
	uint8_t flags = cursor_u8(&input);
	const struct architecture *architecture =
		flags & FLAG_ARM64 ? &arm64_architecture : &x86_64_architecture;
	struct code_piece piece = { .starts_anywhere = flags & FLAG_STARTS_ANYWHERE };

	piece.shape = cursor_u8(&input) % (SHAPE_FUNCTIONS + 1);
	piece.start = cursor_u8(&input);
	piece.entry_point = cursor_u8(&input);
	piece.size = piece.end = cursor_remaining(&input);
	piece.bytes = cursor_bytes(&input, piece.size);
	piece.has_entry_point = piece.entry_point && piece.entry_point < piece.size;
	if (piece.start >= piece.size || !architecture->decode)
		return 0;

	CLEANUP(span_list_deinit) struct span_list list = { .end = piece.size };

	analyze_code(architecture, &piece, &list);
	fuzz_check_spans(&list);
	analyze_forward(architecture, piece.bytes, piece.size, piece.start,
			flags & FLAG_INTERRUPTED);
	architecture->ends_in_clone(piece.bytes, piece.size);
	architecture->plt_header_size(piece.bytes, piece.size);
	return 0;
}
