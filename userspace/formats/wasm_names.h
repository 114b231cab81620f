/* The names of a WebAssembly module's functions, for frames that have only an index. */
#pragma once

#include "common/error.h"
#include "common/hash_map.h"
#include "formats/ecma335/byte_source.h"

#define WASM_HEADER "\0asm\1\0\0" /* with its NUL */

/* The list in a module's name section: a count, then each index and name. Empty if it has none. */
struct byte_source wasm_function_names(const struct byte_source *module);

/* A zeroed table is empty. */
struct wasm_names {
	struct hash_map offsets; /* by index, into `text` */
	struct buffer text;
};

/* From a module, or from the "INDEX:NAME" lines that Emscripten writes for .NET. */
struct error *wasm_names_load(struct wasm_names *names, const char *path);
void wasm_names_deinit(struct wasm_names *names);
/* For a frame such as "wasm-function[7]" or "$func7"; else NULL. `names` is a struct wasm_names. */
const char *wasm_names_find(const void *context, const char *frame);
