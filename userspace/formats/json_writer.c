#include "formats/json_writer.h"

#include <inttypes.h>
#include <math.h>

#include "common/text.h"

static bool needs_escape(uint32_t code_point)
{
	return code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0) ||
	       code_point == 0x2028 || code_point == 0x2029;
}

static void write_string(FILE *out, const char *text)
{
	putc_unlocked('"', out);
	while (*text) {
		uint32_t code_point;
		size_t length = text_decode_utf8(text, &code_point);

		if (!length)
			fprintf(out, "\\\\x%02x", (uint8_t)*text++);
		else if (code_point == '"' || code_point == '\\')
			fprintf(out, "\\%c", *text);
		else if (needs_escape(code_point) ||
			 (code_point == '<' && (text[1] == '/' || text[1] == '!')))
			fprintf(out, "\\u%04x", code_point);
		else
			fwrite_unlocked(text, 1, length, out);
		text += length;
	}
	putc_unlocked('"', out);
}

static void start_value(struct json_writer *json, const char *key)
{
	if (json->has_value)
		putc_unlocked(',', json->out);
	if (json->depth && json->depth <= json->indented_depth)
		fprintf(json->out, "\n%*s", 2 * (int)json->depth, "");
	else if (json->has_value && json->indented_depth)
		putc_unlocked(' ', json->out);
	if (key) {
		write_string(json->out, key);
		fputs_unlocked(json->indented_depth ? ": " : ":", json->out);
	}
	json->has_value = true;
}

void json_open(struct json_writer *json, const char *key, char bracket)
{
	start_value(json, key);
	putc_unlocked(bracket, json->out);
	json->depth++;
	json->has_value = false;
}

void json_close(struct json_writer *json, char bracket)
{
	if (json->depth-- <= json->indented_depth && json->has_value)
		fprintf(json->out, "\n%*s", 2 * (int)json->depth, "");
	putc_unlocked(bracket, json->out);
	json->has_value = true;
	if (!json->depth)
		putc_unlocked('\n', json->out);
}

void json_string(struct json_writer *json, const char *key, const char *value)
{
	start_value(json, key);
	if (value)
		write_string(json->out, value);
	else
		fputs_unlocked("null", json->out);
}

void json_number(struct json_writer *json, const char *key, uint64_t value)
{
	char digits[20];
	char *first = digits + sizeof(digits);

	/* Flame graphs hold millions of these, and printf() would take most of their time. */
	do {
		*--first = '0' + value % 10;
		value /= 10;
	} while (value);
	start_value(json, key);
	fwrite_unlocked(first, 1, digits + sizeof(digits) - first, json->out);
}

void json_signed(struct json_writer *json, const char *key, int64_t value)
{
	start_value(json, key);
	fprintf(json->out, "%" PRId64, value);
}

void json_real(struct json_writer *json, const char *key, double value)
{
	start_value(json, key);
	if (isfinite(value))
		fprintf(json->out, "%.6g", value);
	else
		fputs_unlocked("null", json->out);
}

void json_bool(struct json_writer *json, const char *key, bool value)
{
	start_value(json, key);
	fputs_unlocked(value ? "true" : "false", json->out);
}
