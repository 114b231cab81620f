/*
 * The layout of a trace event's raw bytes, from the text that tracefs calls its format. That text
 * may come from a file, so nothing in it is trusted.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "common/vector.h"

#define TRACE_COMMON_SIZE 8 /* the type, two bytes of flags, and the thread */

enum trace_field_kind {
	FIELD_UNSIGNED,
	FIELD_SIGNED,
	FIELD_POINTER,
	FIELD_TEXT,
	FIELD_BYTES,
};

/* A field that is not in place holds the offset and the size of its value, in 16 bits each. */
enum trace_field_place {
	PLACE_FIXED,
	PLACE_FROM_START,
	PLACE_FROM_FIELD,
};

struct trace_field {
	char name[64];
	uint16_t offset;
	uint16_t size;
	enum trace_field_kind kind;
	enum trace_field_place place;
};

/* A zeroed format has no fields. */
struct trace_format {
	VECTOR(struct trace_field) fields;
	uint32_t fixed_size;
};

/* Lines that are not understood are left out. */
struct error *trace_format_init(struct trace_format *format, const char *text);
void trace_format_deinit(struct trace_format *format);
/* The number after "ID:", or 0. */
uint64_t trace_format_id(const char *text);

static inline bool trace_field_is_number(const struct trace_field *field)
{
	return field->kind <= FIELD_POINTER;
}

/* A field that lies outside `raw` is 0, or empty. A signed one is extended. */
uint64_t trace_field_number(const struct trace_field *field, const void *raw, size_t size);
/* Replaces what `out` holds with the value as text, and returns that. */
const char *trace_field_text(const struct trace_field *field, const void *raw, size_t size,
			     struct buffer *out);
