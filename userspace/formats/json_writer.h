/* Writes JSON as it goes, with the commas in place. Strings are safe inside an HTML script too. */
#pragma once

#include <stdio.h>

#include "common/macros.h"

struct json_writer {
	FILE *out;
	unsigned indented_depth; /* values nested deeper than this share a line */
	unsigned depth;
	bool has_value; /* in the innermost open object or array */
};

/* `key` is NULL for the top value and inside an array. `bracket` is one of {, [, ] and }. */
void json_open(struct json_writer *json, const char *key, char bracket);
void json_close(struct json_writer *json, char bracket);
/* Bytes that are not UTF-8 become the text \xNN. NULL becomes null. */
void json_string(struct json_writer *json, const char *key, const char *value);
void json_number(struct json_writer *json, const char *key, uint64_t value);
void json_signed(struct json_writer *json, const char *key, int64_t value);
/* What is not finite becomes null. */
void json_real(struct json_writer *json, const char *key, double value);
void json_bool(struct json_writer *json, const char *key, bool value);
