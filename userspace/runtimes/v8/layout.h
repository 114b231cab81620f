/*
 * Where one build of V8 keeps what is read from it. Most of that is exported for debuggers, and the
 * rest is listed for each known version.
 */
#pragma once

#include "runtimes/reader/image.h"
#include "target/error.h"

#define V8_UNKNOWN_BUILD "its JavaScript functions are not shown, as "
#define V8_REMEDY "; start it with --perf-basic-prof --interpreted-frames-native-stack"

#define V8_MAX_CODE_HEADER 128

/* Offsets in a WasmCode. */
struct v8_wasm_layout {
	uint32_t code_size; /* the sizes of its tables follow */
	uint32_t function;
	uint32_t tables;    /* 0 if calls are never inlined */
	uint32_t call_size; /* of a row in the table of inlined calls */
};

/* A field is named for its class and then for itself. */
struct v8_layout {
	uint32_t map_type;
	uint32_t shared_type;
	uint32_t script_type;
	uint32_t scope_type;
	uint32_t debug_type;
	uint32_t code_type;
	uint32_t stream_type; /* of the object that holds instructions */
	uint32_t bytecode_type;
	uint32_t byte_array_type; /* of tables of positions */

	uint32_t function_shared;
	uint32_t shared_scope;
	uint32_t shared_script;
	uint32_t shared_id;
	uint32_t debug_script; /* 0 unless a DebugInfo can take the script's place */
	uint32_t script_source;
	uint32_t script_name; /* the offsets of its first line and column follow */
	uint32_t script_id;
	uint32_t scope_locals;
	uint32_t scope_extent; /* 0 if that follows the names */
	uint32_t bytecode_start;
	uint32_t bytecode_positions;
	uint32_t code_start;  /* of the pointer to the instructions, or else of themselves */
	uint32_t code_header; /* the size of what precedes the instructions */
	uint32_t code_size;
	uint32_t code_flags;
	uint32_t code_data;
	uint32_t code_positions;

	uint32_t regexp_kind;
	uint32_t baseline_kind; /* Maglev's and TurboFan's follow */
	/* Indices in the data for deoptimising. */
	uint32_t deopt_literals;
	uint32_t deopt_function;
	uint32_t deopt_inlined_calls;
	uint32_t position_flag_bits; /* below each step of the offset in a table of positions */
	bool maglev_lacks_positions; /* and has the tables that deopt_points.c reads */

	struct v8_wasm_layout wasm;
};

/* Reads only the file. */
struct target_error *v8_layout_find(const struct runtime_image *image, struct v8_layout *out);
/* Whether the V8 in libnode.so.NUMBER is a known one. */
bool v8_knows_library(uint32_t number);
