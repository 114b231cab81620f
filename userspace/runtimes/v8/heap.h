/*
 * Reads objects in V8's heap. An object is its tagged pointer, and offsets count from its real
 * start. The collector may have moved or freed it, so each step checks a type.
 */
#pragma once

#include "common/buffer.h"
#include "runtimes/v8/layout.h"
#include "target/memory.h"

#define V8_WORD 8
#define V8_TAG 1
#define V8_WEAK_BIT 2
#define V8_MAP_TYPE 12    /* where a map has the type of its objects */
#define V8_ARRAY_LENGTH 8 /* for arrays of words and of bytes */
#define V8_ARRAY_DATA 16
#define V8_STRING_LENGTH 12
#define V8_SHARED_DATA 8 /* where a SharedFunctionInfo has its bytecode or baseline code */
#define V8_NO_TYPE UINT16_MAX
#define V8_CACHED_MAPS 128
#define V8_CACHED_LINES 32
#define V8_LINE_SIZE 256
#define V8_STREAM_MAPS 4

/* The maps of V8's own objects never move. It starts zeroed. */
struct v8_maps {
	uint64_t addresses[V8_CACHED_MAPS];
	uint16_t types[V8_CACHED_MAPS];
	uint64_t streams[V8_STREAM_MAPS]; /* those of instructions, which isolates may share */
	uint32_t stream_count;
};

/* Lets one read serve all the fields of an object. It lasts for one question, and starts zeroed. */
struct v8_lines {
	uint64_t addresses[V8_CACHED_LINES];
	uint8_t bytes[V8_CACHED_LINES][V8_LINE_SIZE];
};

struct v8_heap {
	const struct v8_layout *layout;
	struct memory *memory;
	struct v8_maps *maps;
	struct v8_lines *lines; /* NULL to read each field anew */
};

/* These give 0 if the field cannot be read. */
uint64_t v8_field(const struct v8_heap *heap, uint64_t object, uint64_t offset);
uint32_t v8_field32(const struct v8_heap *heap, uint64_t object, uint64_t offset);

/* A small integer is the upper half of its word. */
static inline int32_t v8_integer(const struct v8_heap *heap, uint64_t object, uint64_t offset)
{
	return (int32_t)v8_field32(heap, object, offset + sizeof(uint32_t));
}

static inline bool v8_is_object(uint64_t word)
{
	return word % V8_WORD == V8_TAG && word > MEMORY_PAGE_SIZE && word >> 48 == 0;
}

/* V8_NO_TYPE if it is no object. */
uint16_t v8_type(const struct v8_heap *heap, uint64_t object);
uint32_t v8_length(const struct v8_heap *heap, uint64_t array);
/* 0 past the array's end. A weak reference comes back as a strong one. */
uint64_t v8_element(const struct v8_heap *heap, uint64_t array, uint32_t index);
/* Replaces `out` with the contents of an array of bytes, unless it is implausibly long. */
bool v8_read_bytes(const struct v8_heap *heap, uint64_t array, struct buffer *out);

/* Gets a run of a string's characters, which are `width` bytes each. */
typedef void v8_text_visitor(void *context, const void *characters, size_t count, int width);

/* Visits the first `limit` characters in order. False if it is not a readable string. */
bool v8_visit_string(const struct v8_heap *heap, uint64_t string, uint32_t limit,
		     v8_text_visitor *visit, void *context);
/* Appends as much of a string as fits in a name, as UTF-8 with an uncounted NUL. */
bool v8_read_name(const struct v8_heap *heap, uint64_t string, struct buffer *out);
