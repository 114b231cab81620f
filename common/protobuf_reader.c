#include "common/protobuf_reader.h"

#define MAX_FIELD_NUMBER ((1u << 29) - 1)

enum wire_type {
	WIRE_VARINT = 0,
	WIRE_FIXED64 = 1,
	WIRE_BYTES = 2,
	WIRE_FIXED32 = 5,
};

bool protobuf_next(struct cursor *message, struct protobuf_field *field)
{
	if (!cursor_remaining(message))
		return false;
	uint64_t tag = cursor_uleb128(message);
	size_t start = message->position;

	*field = (struct protobuf_field){ .number = tag >> 3 };
	message->failed |= tag >> 3 == 0 || tag >> 3 > MAX_FIELD_NUMBER;
	switch (tag & 7) {
	case WIRE_VARINT:
		field->value = cursor_uleb128(message);
		break;
	case WIRE_FIXED64:
		field->value = cursor_u64(message);
		break;
	case WIRE_FIXED32:
		field->value = cursor_u32(message);
		break;
	case WIRE_BYTES:
		field->bytes = cursor_slice(message, cursor_uleb128(message));
		return !message->failed;
	default:
		message->failed = true;
	}
	field->bytes = cursor_over(message->data + start, message->position - start);
	return !message->failed;
}

struct protobuf_field protobuf_find(struct cursor message, uint32_t number)
{
	struct protobuf_field found = {};

	for (struct protobuf_field field; protobuf_next(&message, &field);) {
		if (field.number == number)
			found = field;
	}
	return message.failed ? (struct protobuf_field){} : found;
}
