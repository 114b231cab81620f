/* Rules for machine code that has no CFI, from following what it does to the stack. */
#pragma once

#include "unwind/arch/architecture.h"
#include "unwind/spans.h"

#define MAX_ANALYZED_SIZE (1 << 20)

enum code_shape {
	SHAPE_METHOD,        /* one function, entered at its first byte, with its handlers */
	SHAPE_FRAME_POINTER, /* keeps a frame record outside prologues and epilogues */
	SHAPE_STUBS,         /* small pieces, each with an entry of its own */
	SHAPE_REPLACEABLE,   /* a method whose frame pointer may not survive its calls */
	SHAPE_FUNCTIONS,     /* a stretch of compiled functions */
	SHAPE_FIXED_FRAME,   /* one function, whose frame has a known size outside its edges */
};

struct code_piece {
	const uint8_t *bytes;
	uint32_t size;
	enum code_shape shape;
	/* The part that needs rules. The rest is there for jumps to lead into. */
	uint32_t start;
	uint32_t end;
	bool starts_anywhere; /* `start` may be in the middle of an instruction */
	bool has_entry_point; /* a program starts at `entry_point` */
	uint32_t entry_point;
	/* For a fixed frame, which has the saved frame pointer and return address at its top. */
	uint32_t frame_size;
	uint32_t body;           /* an instruction at which the frame is complete */
	const uint32_t *entries; /* those at which it has yet to be made, the surest first */
	uint32_t entry_count;
};

/* Adds rules by offset into the piece. The architecture must have a decoder. */
void analyze_code(const struct architecture *architecture, const struct code_piece *piece,
		  struct span_list *list);
/* The rule at one instruction, if the code that follows proves one. Else of kind NONE. */
struct unwind_rule analyze_forward(const struct architecture *architecture, const uint8_t *bytes,
				   uint32_t size, uint32_t offset, bool is_interrupted);
