#include "common/cursor.h"

struct cursor cursor_slice(struct cursor *cursor, uint64_t size)
{
	const void *bytes = cursor_bytes(cursor, size);

	return cursor->failed ? (struct cursor){ .failed = true } : cursor_over(bytes, size);
}

void cursor_seek(struct cursor *cursor, uint64_t position)
{
	if (position > cursor->size)
		cursor->failed = true;
	if (!cursor->failed)
		cursor->position = position;
}

static uint64_t read_leb128(struct cursor *cursor, bool is_signed)
{
	uint64_t value = 0;

	for (unsigned int shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_u8(cursor);

		/* Of the tenth byte only one bit fits. The others must repeat the sign. */
		if (shift == 63 && byte != 0 && byte != (is_signed ? 0x7f : 1))
			break;
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte & 0x80)
			continue;
		if (is_signed && (byte & 0x40) && shift + 7 < 64)
			value |= UINT64_MAX << (shift + 7);
		return cursor->failed ? 0 : value;
	}
	cursor->failed = true;
	return 0;
}

uint64_t cursor_uleb128(struct cursor *cursor)
{
	return read_leb128(cursor, false);
}

int64_t cursor_sleb128(struct cursor *cursor)
{
	return (int64_t)read_leb128(cursor, true);
}

const char *cursor_string(struct cursor *cursor)
{
	size_t remaining = cursor_remaining(cursor);
	size_t length =
		remaining ? strnlen((const char *)cursor->data + cursor->position, remaining) : 0;
	const char *text = cursor_bytes(cursor, length + 1);

	return text ? text : "";
}
