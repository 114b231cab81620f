#include "formats/ecma335/assembly.h"

#include "formats/ecma335/metadata.h"
#include "formats/ecma335/types.h"

#define MAX_DEPTH 24
#define MAX_NAME 4096
#define MAX_RANK 32
#define SIGNATURE_IS_GENERIC 0x10
#define METHOD_IS_PLATFORM_CALL 0x2000

/* Columns. */
#define PARAMETER_NAME 3

struct mono_assembly {
	struct metadata metadata;
	struct buffer bytes;
};

struct speller {
	const struct metadata *metadata;
	struct buffer *out;
	uint32_t class_owner; /* these two as the table of generic parameters refers to them */
	uint32_t method_owner;
	bool failed;
};

struct error *mono_assembly_create(int fd, struct mono_assembly **out)
{
	OWNED(mono_assembly) assembly = calloc(1, sizeof(*assembly));

	TRY_ALLOC(assembly);
	TRY(metadata_load(&assembly->metadata, fd, &assembly->bytes));
	*out = take(assembly);
	return NULL;
}

void mono_assembly_destroy(struct mono_assembly *assembly)
{
	if (assembly)
		buffer_deinit(&assembly->bytes);
	free(assembly);
}

uint32_t mono_assembly_method_count(const struct mono_assembly *assembly)
{
	return assembly->metadata.tables[TABLE_METHOD].count;
}

bool mono_assembly_is_platform_call(const struct mono_assembly *assembly, uint32_t method)
{
	return metadata_cell(&assembly->metadata, TABLE_METHOD, method + 1, METHOD_FLAGS) &
	       METHOD_IS_PLATFORM_CALL;
}

static void add_text(struct speller *speller, const char *text)
{
	size_t length = strlen(text);

	speller->failed |= speller->out->size + length >= MAX_NAME;
	if (!speller->failed)
		buffer_append(speller->out, text, length);
}

static void add_cell(struct speller *speller, enum metadata_table table, uint32_t row,
		     unsigned int column)
{
	char text[METADATA_MAX_STRING];

	add_text(speller, metadata_text(speller->metadata, table, row, column, text));
}

static const char *keyword_for(const char *name)
{
	static const char *const classes[] = {
		[0x01] = "Void",   [0x02] = "Boolean", [0x03] = "Char",
		[0x04] = "SByte",  [0x05] = "Byte",    [0x06] = "Int16",
		[0x07] = "UInt16", [0x08] = "Int32",   [0x09] = "UInt32",
		[0x0a] = "Int64",  [0x0b] = "UInt64",  [0x0c] = "Single",
		[0x0d] = "Double", [0x0e] = "String",  [0x16] = "TypedReference",
		[0x18] = "IntPtr", [0x19] = "UIntPtr", [0x1c] = "Object",
	};

	for (size_t type = 0; type < ARRAY_SIZE(classes); type++) {
		if (classes[type] && strcmp(classes[type], name) == 0)
			return mono_primitive_name(type);
	}
	return NULL;
}

static void add_class(struct speller *speller, enum metadata_table table, uint32_t row, int depth)
{
	char texts[2][METADATA_MAX_STRING];
	const char *name = metadata_text(speller->metadata, table, row, TYPE_NAME, texts[0]);
	const char *space = metadata_text(speller->metadata, table, row, TYPE_NAMESPACE, texts[1]);
	const char *keyword = !depth && strcmp(space, "System") == 0 ? keyword_for(name) : NULL;
	uint32_t outer = metadata_outer_type(speller->metadata, table, row);

	speller->failed |= !*name || depth > MAX_DEPTH;
	if (outer && !speller->failed) {
		add_class(speller, table, outer, depth + 1);
		add_text(speller, "/");
	}
	if (*space && !keyword) {
		add_text(speller, space);
		add_text(speller, ".");
	}
	add_text(speller, keyword ?: name);
}

static void add_class_token(struct speller *speller, uint32_t token)
{
	speller->failed |= (token & 3) > 1;
	add_class(speller, token & 1 ? TABLE_TYPE_REF : TABLE_TYPE_DEF, token >> 2, 0);
}

/* False if the owner has no such parameter. */
static bool add_parameter(struct speller *speller, uint32_t owner, uint32_t number,
			  const char *before)
{
	enum metadata_table table = TABLE_GENERIC_PARAMETER;
	uint32_t row =
		metadata_lower_bound(speller->metadata, table, PARAMETER_OWNER, owner) + number;

	if (metadata_cell(speller->metadata, table, row, PARAMETER_OWNER) != owner)
		return false;
	add_text(speller, before);
	add_cell(speller, table, row, PARAMETER_NAME);
	add_text(speller, "_REF");
	return !speller->failed;
}

static void add_parameters(struct speller *speller, uint32_t owner)
{
	uint32_t count = 0;

	while (add_parameter(speller, owner, count, count ? ", " : "<"))
		count++;
	add_text(speller, count ? ">" : "");
}

static void add_type(struct speller *speller, struct cursor *blob, int depth);

static void add_types(struct speller *speller, struct cursor *blob, uint32_t count,
		      const char *separator, int depth)
{
	for (uint32_t i = 0; i < count && !speller->failed; i++) {
		add_text(speller, i ? separator : "");
		add_type(speller, blob, depth);
	}
}

static void add_array_shape(struct speller *speller, struct cursor *blob)
{
	add_text(speller, "[");
	for (uint32_t rank = min_u64(metadata_number(blob), MAX_RANK); rank > 1; rank--)
		add_text(speller, ",");
	add_text(speller, "]");
	/* The sizes, then the lower bounds. */
	for (int list = 0; list < 2; list++) {
		for (uint32_t count = min_u64(metadata_number(blob), MAX_RANK); count; count--)
			metadata_number(blob);
	}
}

static void add_type(struct speller *speller, struct cursor *blob, int depth)
{
	uint8_t kind = cursor_u8(blob);

	speller->failed |= ++depth > MAX_DEPTH;
	if (speller->failed)
		return;
	switch (kind) {
	case ELEMENT_CLASS:
	case ELEMENT_VALUE_TYPE:
		add_class_token(speller, metadata_number(blob));
		break;
	case ELEMENT_POINTER:
	case ELEMENT_BY_REFERENCE:
	case ELEMENT_VECTOR:
		add_type(speller, blob, depth);
		add_text(speller, kind == ELEMENT_VECTOR    ? "[]"
				  : kind == ELEMENT_POINTER ? "*"
							    : "&");
		break;
	case ELEMENT_ARRAY:
		add_type(speller, blob, depth);
		add_array_shape(speller, blob);
		break;
	case ELEMENT_GENERIC_INSTANCE:
		add_type(speller, blob, depth);
		add_text(speller, "<");
		add_types(speller, blob, metadata_number(blob), ", ", depth);
		add_text(speller, ">");
		break;
	case ELEMENT_CLASS_PARAMETER:
		speller->failed |=
			!add_parameter(speller, speller->class_owner, metadata_number(blob), "");
		break;
	case ELEMENT_METHOD_PARAMETER:
		speller->failed |=
			!add_parameter(speller, speller->method_owner, metadata_number(blob), "");
		break;
	case ELEMENT_REQUIRED_MODIFIER:
	case ELEMENT_OPTIONAL_MODIFIER:
		metadata_number(blob);
		add_type(speller, blob, depth);
		break;
	default:
		speller->failed |= !mono_primitive_name(kind);
		add_text(speller, mono_primitive_name(kind) ?: "");
	}
}

static void add_signature(struct speller *speller, struct cursor blob)
{
	if (cursor_u8(&blob) & SIGNATURE_IS_GENERIC)
		metadata_number(&blob);

	uint32_t count = metadata_number(&blob);
	size_t length = speller->out->size;

	/* The result type is no part of the name. */
	add_type(speller, &blob, 0);
	speller->out->size = length;
	add_text(speller, " (");
	add_types(speller, &blob, count, ",", 0);
	add_text(speller, ")");
	speller->failed |= blob.failed;
}

bool mono_assembly_name_method(const struct mono_assembly *assembly, uint32_t method,
			       struct buffer *name)
{
	CLEANUP(buffer_deinit) struct buffer signature = {};
	const struct metadata *metadata = &assembly->metadata;
	uint32_t row = method + 1;
	/* Each class lists the first of its methods. */
	uint32_t class = metadata_type_of_method(metadata, row);
	struct speller speller = { metadata, name, class << 1, row << 1 | 1, false };

	name->size = 0;
	add_class(&speller, TABLE_TYPE_DEF, class, 0);
	add_parameters(&speller, speller.class_owner);
	add_text(&speller, ":");
	add_cell(&speller, TABLE_METHOD, row, METHOD_NAME);
	add_parameters(&speller, speller.method_owner);
	add_signature(&speller,
		      metadata_blob(metadata,
				    metadata_cell(metadata, TABLE_METHOD, row, METHOD_SIGNATURE),
				    &signature));
	buffer_printf(name, "%s", "");
	return !speller.failed && !name->failed;
}
