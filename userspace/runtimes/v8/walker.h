/*
 * V8's frames are on the native stack, and each holds its function. The walker emits one frame for
 * each, while the function cannot yet have moved:
 *
 *	method    the SharedFunctionInfo
 *	check     its key, as v8_function_key() gives it
 *	position  in an interpreted frame, the offset from its tagged BytecodeArray, else 0
 *	flags     V8_FRAME_IS_PROVEN, and above it the low bits of the script's length
 *	anchor    the frame pointer
 */
#pragma once

#include "runtimes/reader/walker.h"
#include "runtimes/v8/layout.h"

/* The function was read at the time of the sample, or else the frame holds its bytecode. */
#define V8_FRAME_IS_PROVEN MANAGED_FIRST_OWN_FLAG
#define V8_FRAME_LENGTH_UNIT (2 * V8_FRAME_IS_PROVEN)

void v8_write_walker(struct walker *walker, const struct v8_layout *layout);
