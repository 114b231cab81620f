/*
 * The JavaScript functions of one process that its samples have met, with the lines of their
 * scripts. A function is a SharedFunctionInfo, and its key tells it from whatever the collector
 * puts at the same address later.
 */
#pragma once

#include "common/hash_map.h"
#include "runtimes/reader/reader.h"
#include "runtimes/v8/heap.h"

#define V8_NO_POSITION UINT32_MAX

/* A ScopeInfo has a name and a kind for each local, or from this many on a table of names. */
#define V8_LISTED_LOCALS 75
#define V8_SCOPE_LOCAL_COUNT 24

struct v8_function;

/* A zeroed table is empty. */
struct v8_functions {
	struct hash_map functions;
	struct hash_map scripts;
	struct hash_map best; /* some of `functions`, by key and script length */
	struct share *share;  /* that `memory` was taken from */
	size_t memory;
};

void v8_functions_deinit(struct v8_functions *table);
/* Forgets all if there are too many. Until the next call, the functions that are found last. */
void v8_functions_trim(struct v8_functions *table);

/* The script's id in the upper half and the function's in the lower, or 0 if it has no script. */
uint64_t v8_function_key(const struct v8_heap *heap, uint64_t shared);
/* NULL unless the function at `shared` has this key, or had it when it was first found. */
const struct v8_function *v8_function_find(struct v8_functions *table, const struct v8_heap *heap,
					   uint64_t shared, uint64_t key);
/*
 * A function that the collector is moving can be read only in part, or not at all. This gives an
 * earlier, fuller reading in place of such a `function`. Isolates number their scripts alike, so it
 * takes the script's length to tell theirs apart.
 */
const struct v8_function *v8_function_best_reading(struct v8_functions *table,
						   const struct v8_heap *heap,
						   const struct v8_function *function, uint64_t key,
						   uint32_t script_length);
/*
 * Its name is such as "total /app/cart.js:3:15". `position` counts characters from the start of the
 * script, or is V8_NO_POSITION.
 */
void v8_function_add_frame(const struct v8_function *function, uint32_t position,
			   struct frame_names *names);
