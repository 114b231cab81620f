#include "stream/trace_format.h"

#include <inttypes.h>

#include "common/text.h"

#define MAX_FIELDS 256
#define MAX_SHOWN_BYTES 64

static enum trace_field_kind kind_of(const char *type, bool is_array, unsigned int size,
				     bool is_signed)
{
	if (is_array)
		return strstr(type, "char") && !strstr(type, "unsigned") ? FIELD_TEXT : FIELD_BYTES;
	if (size > sizeof(uint64_t) || !size)
		return FIELD_BYTES;
	return strchr(type, '*') ? FIELD_POINTER : is_signed ? FIELD_SIGNED : FIELD_UNSIGNED;
}

/* Such as "field:char comm[16];	offset:8;	size:16;	signed:0;". */
static bool parse_field(const char *start, size_t length, struct trace_field *field)
{
	char line[512];
	char type[256];
	char offset[6];
	char size[6];
	char is_signed = '0';

	snprintf(line, sizeof(line), "%.*s", (int)min_u64(length, sizeof(line)), start);
	if (sscanf(line, " field:%255[^;]; offset:%5[0-9]; size:%5[0-9]; signed:%c", type, offset,
		   size, &is_signed) < 3)
		return false;
	bool is_array = text_ends_with(type, "]");

	if (is_array)
		type[strcspn(type, "[")] = '\0';
	char *name = strrchr(type, ' ');

	if (!name)
		return false;
	*name++ = '\0';
	*field = (struct trace_field){
		.offset = strtoul(offset, NULL, 10),
		.size = strtoul(size, NULL, 10),
		.place = text_starts_with(type, "__data_loc")  ? PLACE_FROM_START
			 : text_starts_with(type, "__rel_loc") ? PLACE_FROM_FIELD
							       : PLACE_FIXED,
	};
	field->kind = kind_of(type, is_array || field->place, field->size, is_signed == '1');
	snprintf(field->name, sizeof(field->name), "%s", name);
	return *name;
}

struct error *trace_format_init(struct trace_format *format, const char *text)
{
	*format = (struct trace_format){ .fixed_size = TRACE_COMMON_SIZE };
	for (; *text && format->fields.count < MAX_FIELDS; text += *text == '\n') {
		size_t length = strcspn(text, "\n");
		struct trace_field field;

		if (parse_field(text, length, &field)) {
			TRY_ALLOC(vector_push(&format->fields, field));
			format->fixed_size = max_u64(format->fixed_size, field.offset + field.size);
		}
		text += length;
	}
	return NULL;
}

void trace_format_deinit(struct trace_format *format)
{
	vector_deinit(&format->fields);
}

uint64_t trace_format_id(const char *text)
{
	const char *line = strstr(text, "\nID:");

	return line ? strtoull(line + strlen("\nID:"), NULL, 10) : 0;
}

static struct cursor bytes_of(const struct trace_field *field, const void *raw, size_t size)
{
	struct cursor all = cursor_over(raw, size);

	cursor_seek(&all, field->offset);
	if (field->place == PLACE_FIXED)
		return cursor_slice(&all, field->size);
	uint32_t location = cursor_u32(&all);

	cursor_seek(&all, (location & UINT16_MAX) +
				  (field->place == PLACE_FROM_FIELD ? all.position : 0));
	return cursor_slice(&all, location >> 16);
}

uint64_t trace_field_number(const struct trace_field *field, const void *raw, size_t size)
{
	struct cursor bytes = bytes_of(field, raw, size);
	size_t count = min_u64(cursor_remaining(&bytes), sizeof(uint64_t));
	uint64_t value = 0;

	cursor_copy(&bytes, &value, count);
	if (field->kind == FIELD_SIGNED && count && value >> (8 * count - 1))
		value |= UINT64_MAX << (8 * count - 1);
	return value;
}

const char *trace_field_text(const struct trace_field *field, const void *raw, size_t size,
			     struct buffer *out)
{
	struct cursor bytes = bytes_of(field, raw, size);
	uint64_t number = trace_field_number(field, raw, size);
	size_t count = cursor_remaining(&bytes);

	out->size = 0;
	buffer_printf(out, "%s", "");
	if (field->kind == FIELD_SIGNED)
		buffer_printf(out, "%" PRId64, (int64_t)number);
	else if (field->kind == FIELD_UNSIGNED)
		buffer_printf(out, "%" PRIu64, number);
	else if (field->kind == FIELD_POINTER)
		buffer_printf(out, "0x%" PRIx64, number);
	else if (field->kind == FIELD_TEXT && count)
		buffer_printf(out, "%.*s", (int)strnlen((const char *)bytes.data, count),
			      (const char *)bytes.data);
	for (size_t i = 0; field->kind == FIELD_BYTES && i < min_u64(count, MAX_SHOWN_BYTES); i++)
		buffer_printf(out, "%02x", bytes.data[i]);
	return out->failed ? "" : (const char *)out->data;
}
