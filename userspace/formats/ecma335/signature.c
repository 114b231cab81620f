#include "formats/ecma335/signature.h"

#include "formats/ecma335/types.h"

#define MAX_DEPTH 24
#define MAX_LENGTH 16384
#define MAX_RANK 32
#define SIGNATURE_IS_GENERIC 0x10
#define UNKNOWN_TYPE "pMT: 0"

struct spelling {
	const struct signature_scope *scope;
	struct cursor blob; /* it fails for any other fault too */
	struct buffer *out;
};

static const char *const primitives[] = {
	[0x01] = "void",           [0x02] = "bool",   [0x03] = "wchar",          [0x04] = "int8",
	[0x05] = "unsigned int8",  [0x06] = "int16",  [0x07] = "unsigned int16", [0x08] = "int32",
	[0x09] = "unsigned int32", [0x0a] = "int64",  [0x0b] = "unsigned int64", [0x0c] = "float32",
	[0x0d] = "float64",        [0x0e] = "string", [0x16] = "refany",         [0x18] = "int",
	[0x19] = "unsigned int",   [0x1c] = "object",
};

static void add_text(struct spelling *spelling, const char *text)
{
	buffer_append(spelling->out, text, strlen(text));
	spelling->blob.failed |= spelling->out->size > MAX_LENGTH;
}

static void add_class(struct spelling *spelling)
{
	uint32_t token = metadata_number(&spelling->blob);
	enum metadata_table table = token & 1 ? TABLE_TYPE_REF : TABLE_TYPE_DEF;
	char text[METADATA_MAX_STRING];

	if (!spelling->scope->metadata || (token & 3) > 1) {
		add_text(spelling, UNKNOWN_TYPE);
		return;
	}
	const char *name =
		metadata_text(spelling->scope->metadata, table, token >> 2, TYPE_NAME, text);

	spelling->blob.failed |= !*name;
	add_text(spelling, "class ");
	add_text(spelling, name);
}

static void add_loaded_type(struct spelling *spelling)
{
	const struct signature_scope *scope = spelling->scope;
	uint64_t address = cursor_u64(&spelling->blob);
	size_t length = spelling->out->size;

	add_text(spelling, "class ");
	if (scope->add_loaded_type &&
	    scope->add_loaded_type(scope->context, address, spelling->out))
		return;
	spelling->out->size = length;
	add_text(spelling, UNKNOWN_TYPE);
}

static void add_array_shape(struct spelling *spelling)
{
	struct cursor *blob = &spelling->blob;

	add_text(spelling, "[");
	for (uint32_t rank = min_u64(metadata_number(blob), MAX_RANK); rank > 1; rank--)
		add_text(spelling, ",");
	add_text(spelling, "]");
	/* The sizes, then the lower bounds. */
	for (int list = 0; list < 2; list++) {
		for (uint32_t count = min_u64(metadata_number(blob), MAX_RANK); count; count--)
			metadata_number(blob);
	}
}

static void add_type(struct spelling *spelling, int depth);

static void add_types(struct spelling *spelling, uint32_t count, int depth)
{
	for (uint32_t i = 0; i < count && !spelling->blob.failed; i++) {
		add_text(spelling, i ? "," : "");
		add_type(spelling, depth);
	}
}

static void add_instance(struct spelling *spelling, int depth)
{
	struct buffer *out = spelling->out;
	size_t start = out->size;

	add_type(spelling, depth);
	/* The name of a loaded generic definition ends in its own parameters. */
	while (start < out->size && out->data[start] != '[')
		start++;
	out->size = start;
	add_text(spelling, "<");
	add_types(spelling, metadata_number(&spelling->blob), depth);
	add_text(spelling, ">");
}

static void add_parameters(struct spelling *spelling, int depth)
{
	if (cursor_u8(&spelling->blob) & SIGNATURE_IS_GENERIC)
		metadata_number(&spelling->blob);

	uint32_t count = metadata_number(&spelling->blob);
	size_t length = spelling->out->size;

	/* The result type is no part of the name. */
	add_type(spelling, depth);
	spelling->out->size = length;
	add_text(spelling, "(");
	add_types(spelling, count, depth);
	add_text(spelling, ")");
}

static void add_type(struct spelling *spelling, int depth)
{
	struct cursor *blob = &spelling->blob;
	uint8_t kind = cursor_u8(blob);

	blob->failed |= ++depth > MAX_DEPTH;
	if (blob->failed)
		return;
	switch (kind) {
	case ELEMENT_CLASS:
	case ELEMENT_VALUE_TYPE:
		add_class(spelling);
		break;
	case ELEMENT_INTERNAL:
		add_loaded_type(spelling);
		break;
	case ELEMENT_POINTER:
	case ELEMENT_BY_REFERENCE:
	case ELEMENT_VECTOR:
		add_type(spelling, depth);
		add_text(spelling, kind == ELEMENT_VECTOR    ? "[]"
				   : kind == ELEMENT_POINTER ? "*"
							     : "&");
		break;
	case ELEMENT_ARRAY:
		add_type(spelling, depth);
		add_array_shape(spelling);
		break;
	case ELEMENT_GENERIC_INSTANCE:
		add_instance(spelling, depth);
		break;
	case ELEMENT_CLASS_PARAMETER:
	case ELEMENT_METHOD_PARAMETER:
		buffer_printf(spelling->out, "%s%u", kind == ELEMENT_CLASS_PARAMETER ? "!" : "!!",
			      metadata_number(blob));
		break;
	case ELEMENT_FUNCTION_POINTER:
		add_text(spelling, "fnptr ");
		add_parameters(spelling, depth);
		break;
	case ELEMENT_REQUIRED_MODIFIER:
	case ELEMENT_OPTIONAL_MODIFIER:
		metadata_number(blob);
		add_type(spelling, depth);
		break;
	case ELEMENT_INTERNAL_MODIFIER:
		cursor_bytes(blob, 1 + sizeof(uint64_t));
		add_type(spelling, depth);
		break;
	case ELEMENT_SENTINEL:
		add_type(spelling, depth);
		break;
	default:
		if (kind < ARRAY_SIZE(primitives) && primitives[kind])
			add_text(spelling, primitives[kind]);
		else
			blob->failed = true;
	}
}

bool signature_spell(const struct signature_scope *scope, struct cursor blob, struct buffer *out)
{
	struct spelling spelling = { scope, blob, out };

	add_parameters(&spelling, 0);
	return !spelling.blob.failed && !out->failed;
}
