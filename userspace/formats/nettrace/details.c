#include "formats/nettrace/details.h"

#include "formats/ecma335/metadata.h"
#include "formats/ecma335/types.h"

#define MAX_MEMORY (256 << 20)
#define TYPE_IS_ARRAY 0x8
#define TYPE_RANK(flags) ((flags) >> 8 & 0x3f)

struct kept_bytes {
	size_t size;
	uint8_t data[];
};

void clr_details_deinit(struct clr_details *details)
{
	hash_map_free_all(&details->types);
	hash_map_free_all(&details->methods);
	buffer_deinit(&details->scratch);
	details->memory = 0;
}

struct clr_type clr_type_read(struct cursor *payload, struct buffer *text)
{
	struct clr_type type = { .id = cursor_u64(payload) };

	type.module = cursor_u64(payload);
	type.token = cursor_u32(payload);
	type.flags = cursor_u32(payload);
	type.element = cursor_u8(payload);
	type.name = text_read_utf16(payload, text);
	type.arguments = cursor_slice(payload, cursor_u32(payload) * (uint64_t)sizeof(uint64_t));
	return type;
}

static struct error *keep(struct clr_details *details, struct hash_map *map, uint64_t id,
			  const void *data, size_t size)
{
	struct hash_entry *entry = hash_map_insert(map, id);

	TRY_ALLOC(entry);
	struct kept_bytes *kept = entry->pointer;

	details->memory += size - (kept ? kept->size : -(4 * sizeof(*entry)));
	TRY_ALLOC(kept = realloc(kept, sizeof(*kept) + size));
	entry->pointer = kept;
	kept->size = size;
	memcpy(kept->data, data, size);
	return NULL;
}

static bool write_type(struct clr_details *details, uint64_t id, int depth);

static bool write_types(struct clr_details *details, struct cursor ids, int depth)
{
	buffer_uleb128(&details->scratch, ids.size / sizeof(uint64_t));
	while (cursor_remaining(&ids)) {
		if (!write_type(details, cursor_u64(&ids), depth))
			return false;
	}
	return !ids.failed;
}

static bool write_type(struct clr_details *details, uint64_t id, int depth)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	const struct kept_bytes *kept = hash_map_get(&details->types, id);
	struct buffer *out = &details->scratch;

	if (!kept || depth == CLR_DETAIL_MAX_DEPTH || out->size > CLR_DETAIL_MAX_SIZE / 2)
		return false;
	struct cursor entry = cursor_over(kept->data, kept->size);
	struct clr_type type = clr_type_read(&entry, &name);

	if (type.flags & TYPE_IS_ARRAY || type.element == ELEMENT_POINTER) {
		buffer_u8(out, type.element);
		if (type.element == ELEMENT_ARRAY)
			buffer_uleb128(out, TYPE_RANK(type.flags));
		return write_type(details, cursor_u64(&type.arguments), depth + 1);
	}
	buffer_u8(out, ELEMENT_CLASS);
	buffer_uleb128(out, type.module);
	buffer_uleb128(out, metadata_token_row(type.token, TABLE_TYPE_DEF));
	return metadata_token_row(type.token, TABLE_TYPE_DEF) &&
	       write_types(details, type.arguments, depth + 1);
}

static struct error *add_method(struct clr_details *details, struct cursor *payload)
{
	uint64_t id = cursor_u64(payload);
	uint64_t type = cursor_u64(payload);
	uint32_t row = metadata_token_row(cursor_u32(payload), TABLE_METHOD);
	uint64_t count = cursor_u32(payload);
	struct buffer *out = &details->scratch;

	cursor_u64(payload); /* the module that holds the instance */
	out->size = 0;
	buffer_u8(out, CLR_METHOD_TAG);
	bool is_known = row && write_type(details, type, 0);

	buffer_uleb128(out, row);
	is_known = is_known &&
		   write_types(details, cursor_slice(payload, count * sizeof(uint64_t)), 0);
	TRY_ALLOC(!out->failed);
	return keep(details, &details->methods, id, out->data, is_known ? out->size : 0);
}

struct error *clr_details_add(struct clr_details *details, struct nettrace_event *event)
{
	struct cursor *payload = &event->payload;

	/* The runtime describes a method and its types anew each time that it compiles it. */
	if (details->memory > MAX_MEMORY)
		clr_details_deinit(details);
	if (event->id == METHOD_DETAILS)
		return add_method(details, payload);
	uint32_t count = cursor_u32(payload);

	for (cursor_u16(payload); count && !payload->failed; count--) {
		size_t start = payload->position;
		uint64_t id = clr_type_read(payload, &details->scratch).id;

		if (!payload->failed)
			TRY(keep(details, &details->types, id, payload->data + start,
				 payload->position - start));
	}
	return NULL;
}

/* A part of a name that a compiler made starts with angle brackets of its own. */
static size_t length_of_name(const char *text)
{
	size_t length = 0;

	for (int depth = 0; text[length]; length++) {
		if (text[length] == '<' && (depth || !length || strchr(".+/", text[length - 1])))
			depth++;
		else if (depth)
			depth -= text[length] == '>';
		else if (strchr("[]<>,*", text[length]))
			break;
	}
	return length;
}

static bool write_named_type(struct buffer *out, const char **text, int depth);

/* They follow a name, in square brackets or from MonoVM in angle ones: "Map`2[Key,Value]". */
static bool write_named_arguments(struct buffer *out, const char **text, int depth)
{
	CLEANUP(buffer_deinit) struct buffer types = {};
	uint32_t count = 0;

	if (**text && strchr("[<", **text) && !strchr(",]", (*text)[1])) {
		for (; **text != ']' && **text != '>'; count++) {
			if (!**text || (++*text, !write_named_type(&types, text, depth + 1)))
				return false;
		}
		++*text;
	}
	buffer_uleb128(out, count);
	buffer_append(out, types.data, types.size);
	return !types.failed;
}

/* Arrays and pointers are left out: CoreCLR's shared code has __Canon in place of the former. */
static bool write_named_type(struct buffer *out, const char **text, int depth)
{
	size_t length = length_of_name(*text);

	buffer_u8(out, CLR_NAMED_TYPE);
	buffer_append(out, *text, length);
	buffer_u8(out, 0);
	*text += length;
	return depth < CLR_DETAIL_MAX_DEPTH && write_named_arguments(out, text, depth) &&
	       strchr(",]>", **text);
}

struct cursor clr_details_of_method(struct clr_details *details, uint64_t id, uint64_t module,
				    uint32_t token, const char *type)
{
	const struct kept_bytes *kept = hash_map_get(&details->methods, id);
	uint32_t row = metadata_token_row(token, TABLE_METHOD);
	struct buffer *out = &details->scratch;

	if (kept && kept->size)
		return cursor_over(kept->data, kept->size);
	out->size = 0;
	buffer_u8(out, CLR_METHOD_TAG);
	buffer_u8(out, ELEMENT_CLASS);
	buffer_uleb128(out, module);
	buffer_uleb128(out, 0);
	type += length_of_name(type);

	bool is_known = row && write_named_arguments(out, &type, 0);

	buffer_uleb128(out, row);
	buffer_uleb128(out, 0);
	is_known &= !out->failed && out->size <= CLR_DETAIL_MAX_SIZE;
	return cursor_over(out->data, is_known ? out->size : 0);
}

struct cursor clr_details_of_module(struct clr_details *details, uint64_t module,
				    struct cursor rest)
{
	struct buffer *out = &details->scratch;
	uint8_t guid[CLR_GUID_SIZE] = {};

	text_read_utf16(&rest, out); /* the native image's path */
	cursor_u16(&rest);           /* the runtime's instance */
	cursor_copy(&rest, guid, sizeof(guid));
	out->size = 0;
	buffer_u8(out, CLR_MODULE_TAG);
	buffer_uleb128(out, module);
	buffer_append(out, guid, sizeof(guid));
	return cursor_over(out->data, out->failed ? 0 : out->size);
}
