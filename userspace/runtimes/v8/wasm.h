/*
 * WebAssembly's code lies outside the heap, and only C++ objects describe it. No build says where
 * their members are, so the containers among them are recognised by pointers that lead back.
 */
#pragma once

#include "runtimes/reader/reader.h"
#include "runtimes/v8/heap.h"

/* It starts zeroed, but for `variables`. */
struct v8_wasm {
	struct extent variables; /* of the image */
	uint64_t modules;        /* the tree of all code spaces, once it is found */
	uint64_t next_search;    /* the time of the next look for it */
	/* Where each function's name is, in the module that was last asked about. */
	uint64_t named_bytes;
	uint64_t named_size;
	VECTOR(uint32_t) name_offsets;
};

struct v8_wasm_code {
	uint64_t start;
	uint64_t size;
	uint64_t module;
	uint64_t object;
	int32_t function; /* negative for a table of jumps or a stub */
};

void v8_wasm_deinit(struct v8_wasm *wasm);
/* Finds the first code of a process, which takes many reads. */
bool v8_wasm_search(struct v8_wasm *wasm, const struct v8_heap *heap, uint64_t address,
		    struct v8_wasm_code *out);
/* Finds any code, once a search has found some. */
bool v8_wasm_find(const struct v8_wasm *wasm, const struct v8_heap *heap, uint64_t address,
		  struct v8_wasm_code *out);
/* Appends the name that the module gives a function, or else "wasm-function[N]". */
bool v8_wasm_name(struct v8_wasm *wasm, const struct v8_heap *heap, uint64_t module,
		  int32_t function, struct buffer *name);
/* Adds the frames at `address`, with those of inlined calls. */
bool v8_wasm_add_frames(struct v8_wasm *wasm, const struct v8_heap *heap,
			const struct v8_wasm_code *code, uint64_t address,
			struct frame_names *names);
