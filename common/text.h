/* Names come from targets, so they may hold anything. These helpers keep them mere text. */
#pragma once

#include <string.h>

#include "common/buffer.h"
#include "common/cursor.h"

static inline bool text_starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool text_ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text);

	return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The length of the mark that some editors put at the start of a file, or 0. */
static inline size_t text_byte_order_mark_length(const char *text)
{
	return text_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
}

/* What follows the last slash. */
static inline const char *text_base_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

/* The length of the valid UTF-8 sequence that starts `text`, or 0. Sets `code_point`. */
size_t text_decode_utf8(const char *text, uint32_t *code_point);
/* Appends one character, and no NUL. */
void text_append_utf8(struct buffer *text, uint32_t code_point);
/*
 * Appends as many whole characters of `size` bytes as fit in `limit`, and no NUL. A NUL, or a byte
 * that is not valid UTF-8, becomes U+FFFD. False if some did not fit.
 */
bool text_append_valid(struct buffer *out, const void *bytes, size_t size, size_t limit);
/* Appends no NUL. A byte that is not valid UTF-8 becomes U+FFFD. */
void text_append_utf16(struct buffer *out, const char *text);
/* Reads a NUL-terminated UTF-16 string into `text` as UTF-8, and returns it. Never NULL. */
const char *text_read_utf16(struct cursor *cursor, struct buffer *text);

/*
 * Appends `text` as valid UTF-8 that is safe on a terminal: control characters and invalid bytes
 * become \xNN. Like buffer_printf(), it leaves an uncounted NUL at the end.
 */
void text_append_printable(struct buffer *out, const char *text);

/* Trims blanks and decodes %XX, in place. NULL if an escape is malformed or stands for NUL. */
char *text_percent_decode(char *text);
