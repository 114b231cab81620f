/* The machine code in V8's heap: where a piece starts, and where in the source it is. */
#pragma once

#include "runtimes/v8/functions.h"
#include "runtimes/v8/positions.h"

enum v8_code_kind {
	V8_CODE_STUB,
	V8_CODE_REGEXP,
	V8_CODE_BASELINE,
	V8_CODE_MAGLEV,
	V8_CODE_TURBOFAN,
};

struct v8_code {
	enum v8_code_kind kind;
	uint64_t start;
	uint64_t size;
	uint64_t data;      /* baseline code's bytecode, or the data for deoptimising */
	uint64_t positions; /* its table of bytecode offsets, or of source positions */
};

/* Looks for the header before `address`, since nothing need point at code that is still running. */
bool v8_code_find(const struct v8_heap *heap, uint64_t address, struct v8_code *out);
/* The function that optimised code was compiled for, or 0 if the code does not say. */
uint64_t v8_code_function(const struct v8_heap *heap, const struct v8_code *code);
struct v8_position v8_position_in(const struct v8_heap *heap, uint64_t table, int64_t offset);

/* The BytecodeArray that a function, or baseline code's data, leads to. Else 0. */
uint64_t v8_bytecode_of(const struct v8_heap *heap, uint64_t object);
/* These give a position in the script, or V8_NO_POSITION. */
uint32_t v8_bytecode_position(const struct v8_heap *heap, uint64_t bytecode, int64_t offset);
uint32_t v8_baseline_position(const struct v8_heap *heap, const struct v8_bytecode_sizes *sizes,
			      const struct v8_code *code, uint64_t address);
