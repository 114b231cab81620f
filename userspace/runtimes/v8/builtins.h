/*
 * V8's builtins, the interpreter among them, are one blob in its binary, without CFI and often
 * without symbols. V8 may map the blob again beside each isolate's code. No build exports all the
 * tables that describe it, so they are found by their contents.
 */
#pragma once

#include "runtimes/reader/image.h"
#include "runtimes/v8/positions.h"
#include "target/memory.h"

#define V8_BLOB_COPIES 32

struct v8_builtin {
	uint32_t offset;
	uint32_t size;
	uint32_t name; /* an offset in `names` */
};

/* It starts zeroed. */
struct v8_builtins {
	struct extent blob;
	VECTOR(struct v8_builtin) list; /* by offset */
	struct buffer names;
	struct v8_bytecode_sizes bytecode_sizes; /* zeros if they were not found */
	uint8_t first_bytes[64];
	uint64_t copies[V8_BLOB_COPIES]; /* where those that were last found start */
	uint32_t copy_count;
};

/* The error's code is EAGAIN until V8 has made its first isolate. */
struct target_error *v8_builtins_load(struct v8_builtins *builtins,
				      const struct runtime_image *image, struct memory *memory);
void v8_builtins_deinit(struct v8_builtins *builtins);

/* The start of the blob, or of the known copy, that holds `address`. Else 0. */
uint64_t v8_blob_at(struct v8_builtins *builtins, struct memory *memory, uint64_t address);
/* The same after looking for a new copy, which takes some hundred reads. */
uint64_t v8_blob_search(struct v8_builtins *builtins, struct memory *memory, uint64_t address);
/* NULL between two builtins. */
const struct v8_builtin *v8_builtin_at(const struct v8_builtins *builtins, uint64_t offset);
