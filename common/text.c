#include "common/text.h"

#include <ctype.h>
#include <stdlib.h>

size_t text_decode_utf8(const char *text, uint32_t *code_point)
{
	static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const uint8_t *bytes = (const uint8_t *)text;

	*code_point = bytes[0];
	if (bytes[0] < 0x80)
		return 1;
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return 0;
	size_t length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
	uint32_t value = bytes[0] & (0x7f >> length);

	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		value = value << 6 | (bytes[i] & 0x3f);
	}
	if (value < smallest[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
		return 0;
	*code_point = value;
	return length;
}

static bool is_control(uint32_t code_point)
{
	return code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0);
}

void text_append_printable(struct buffer *out, const char *text)
{
	const char *pending = text;

	while (*text) {
		uint32_t code_point;
		size_t length = text_decode_utf8(text, &code_point);

		if (length && !is_control(code_point)) {
			text += length;
			continue;
		}
		buffer_append(out, pending, text - pending);
		buffer_printf(out, "\\x%02x", (uint8_t)*text);
		pending = ++text;
	}
	buffer_string(out, pending);
	if (!out->failed)
		out->size--;
}

void text_append_utf8(struct buffer *text, uint32_t code_point)
{
	static const uint8_t leads[] = { 0x00, 0xc0, 0xe0, 0xf0 };
	int trailing = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);

	buffer_u8(text, leads[trailing] | code_point >> 6 * trailing);
	while (trailing--)
		buffer_u8(text, 0x80 | (code_point >> 6 * trailing & 0x3f));
}

bool text_append_valid(struct buffer *out, const void *bytes, size_t size, size_t limit)
{
	static const char replacement[] = "\uFFFD";

	for (size_t at = 0, length; at < size; at += length ?: 1) {
		const char *next = (const char *)bytes + at;
		char character[4] = { *next };
		uint32_t point;

		if (*next & 0x80)
			memcpy(character, next, min_u64(size - at, sizeof(character)));
		length = *next ? text_decode_utf8(character, &point) : 0;
		if (__builtin_sub_overflow(limit, length ?: strlen(replacement), &limit))
			return false;
		buffer_append(out, length ? character : replacement, length ?: strlen(replacement));
	}
	return true;
}

void text_append_utf16(struct buffer *out, const char *text)
{
	for (size_t length; *text; text += length ?: 1) {
		uint32_t point;

		length = text_decode_utf8(text, &point);
		if (length == 4)
			buffer_u16(out, 0xd800 | (point - 0x10000) >> 10);
		buffer_u16(out, !length ? 0xfffd : length == 4 ? 0xdc00 | (point & 0x3ff) : point);
	}
}

const char *text_read_utf16(struct cursor *cursor, struct buffer *text)
{
	text->size = 0;
	for (uint32_t unit; (unit = cursor_u16(cursor));) {
		if (unit >= 0xd800 && unit < 0xe000) {
			struct cursor ahead = *cursor;
			uint32_t low = cursor_u16(&ahead);

			if (unit < 0xdc00 && low >= 0xdc00 && low < 0xe000) {
				unit = 0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff));
				*cursor = ahead;
			} else {
				unit = 0xfffd;
			}
		}
		text_append_utf8(text, unit);
	}
	buffer_u8(text, 0);
	return text->failed ? "" : (const char *)text->data;
}

char *text_percent_decode(char *text)
{
	char *start = text + strspn(text, " \t");
	char *end = start + strlen(start);
	char *out = start;

	while (end > start && strchr(" \t", end[-1]))
		end--;
	for (const char *in = start; in < end; in++, out++) {
		*out = *in;
		if (*in != '%')
			continue;
		if (!isxdigit((unsigned char)in[1]) || !isxdigit((unsigned char)in[2]))
			return NULL;
		*out = (char)strtol((char[]){ in[1], in[2], '\0' }, NULL, 16);
		if (!*out)
			return NULL;
		in += 2;
	}
	*out = '\0';
	return start;
}
