/* Writes the protobuf wire format. The field numbers are those of pprof's profile.proto. */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/text.h"

enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE = 2,
	PROFILE_MAPPING = 3,
	PROFILE_LOCATION = 4,
	PROFILE_FUNCTION = 5,
	PROFILE_STRING_TABLE = 6,
	PROFILE_TIME_NANOS = 9,
	PROFILE_DURATION_NANOS = 10,
	PROFILE_PERIOD_TYPE = 11,
	PROFILE_PERIOD = 12,
	PROFILE_COMMENT = 13,
	PROFILE_DEFAULT_SAMPLE_TYPE = 14,

	VALUE_TYPE_TYPE = 1,
	VALUE_TYPE_UNIT = 2,

	SAMPLE_LOCATION_ID = 1,
	SAMPLE_VALUE = 2,
	SAMPLE_LABEL = 3,

	LABEL_KEY = 1,
	LABEL_STRING = 2,
	LABEL_NUMBER = 3,
	LABEL_NUMBER_UNIT = 4,

	MAPPING_ID = 1,
	MAPPING_MEMORY_START = 2,
	MAPPING_MEMORY_LIMIT = 3,
	MAPPING_FILE_OFFSET = 4,
	MAPPING_FILENAME = 5,
	MAPPING_BUILD_ID = 6,
	MAPPING_HAS_FUNCTIONS = 7,
	MAPPING_HAS_FILENAMES = 8,
	MAPPING_HAS_LINE_NUMBERS = 9,
	MAPPING_HAS_INLINE_FRAMES = 10,

	LOCATION_ID = 1,
	LOCATION_MAPPING_ID = 2,
	LOCATION_ADDRESS = 3,
	LOCATION_LINE = 4,

	LINE_FUNCTION_ID = 1,
	LINE_LINE = 2,

	FUNCTION_ID = 1,
	FUNCTION_NAME = 2,
	FUNCTION_FILENAME = 4,
};

/* For a member of a oneof, where 0 differs from no value. */
static inline void wire_present_number(struct buffer *out, unsigned field, uint64_t value)
{
	buffer_uleb128(out, field << 3);
	buffer_uleb128(out, value);
}

/* Zero is every other field's default, so it is left out. */
static inline void wire_number(struct buffer *out, unsigned field, uint64_t value)
{
	if (value)
		wire_present_number(out, field, value);
}

static inline void wire_fixed64(struct buffer *out, unsigned field, uint64_t value)
{
	buffer_uleb128(out, field << 3 | 1);
	buffer_u64(out, value);
}

/* A packed list. */
static inline void wire_list_of_one(struct buffer *out, unsigned field, uint64_t value)
{
	buffer_uleb128(out, field << 3 | 2);
	buffer_u8(out, (64 - __builtin_clzll(value | 1) + 6) / 7);
	buffer_uleb128(out, value);
}

static inline void wire_bytes(struct buffer *out, unsigned field, const void *data, size_t size)
{
	buffer_uleb128(out, field << 3 | 2);
	buffer_uleb128(out, size);
	buffer_append(out, data, size);
}

/* Moves a nested message or a packed list into `out`, which inherits its failure. */
static inline void wire_nest(struct buffer *out, unsigned field, struct buffer *nested)
{
	wire_bytes(out, field, nested->data, nested->size);
	out->failed |= nested->failed;
	nested->size = 0;
}

/* A decoder refuses the whole message for one string that is not UTF-8, so this mends it. */
static inline void wire_text(struct buffer *out, unsigned field, const char *text)
{
	struct buffer valid = {};

	text_append_valid(&valid, text, strlen(text), SIZE_MAX);
	wire_nest(out, field, &valid);
	buffer_deinit(&valid);
}

/* Steps past the next string or nested message with this number. False if there is none. */
static inline bool wire_next_bytes(struct cursor *message, unsigned field, struct cursor *contents)
{
	while (cursor_remaining(message)) {
		uint64_t tag = cursor_uleb128(message);

		switch (tag & 7) {
		case 0:
			cursor_uleb128(message);
			break;
		case 1:
			cursor_u64(message);
			break;
		case 2:
			*contents = cursor_slice(message, cursor_uleb128(message));
			if (tag >> 3 == field)
				return !message->failed;
			break;
		case 5:
			cursor_u32(message);
			break;
		default:
			message->failed = true;
		}
	}
	return false;
}
