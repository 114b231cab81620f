#include "formats/aot/references.h"

#include "formats/ecma335/types.h"

#define CORE_LIBRARY "System.Private.CoreLib"
#define CANON_ASSEMBLY "System.Private.Canon"
#define MAX_DEPTH 32
#define SIGNATURE_IS_GENERIC 0x10
#define SIGNATURE_OF_INSTANCE 0x0a

/* Coded indexes (ECMA-335, II.24.2.6), for the tables that are referred to here. */
#define SCOPE_OF_ASSEMBLY(row) ((row) << 2 | 2)
#define SCOPE_OF_TYPE(row) ((row) << 2 | 3)
#define TYPE_OF_REFERENCE(row) ((row) << 2 | 1)
#define PARENT_OF_REFERENCE(row) ((row) << 3 | 1)
#define PARENT_OF_INSTANCE(row) ((row) << 3 | 4)
#define METHOD_OF_REFERENCE(row) ((row) << 1 | 1)

struct copy {
	struct references *references;
	const struct known_assembly *assembly;
	struct cursor from; /* it fails for any other fault too */
	struct buffer *to;
};

static const char *const primitives[] = {
	[0x02] = "Boolean",
	"Char",
	"SByte",
	"Byte",
	"Int16",
	"UInt16",
	"Int32",
	"UInt32",
	"Int64",
	"UInt64",
	"Single",
	"Double",
	"String",
	[0x18] = "IntPtr",
	"UIntPtr",
	[0x1c] = "Object",
};

static bool is_core_type(struct type_definition type, const char *name)
{
	return strcmp(type.assembly->name, CORE_LIBRARY) == 0 &&
	       type_is_named(&type.assembly->metadata, TABLE_TYPE_DEF, type.row, "System", name);
}

bool references_is_canon(struct type_definition type)
{
	return is_core_type(type, "__Canon");
}

/* With no version, which any version satisfies. */
static uint32_t refer_to_assembly(struct assembly_writer *writer, const char *name)
{
	return assembly_writer_row(
		writer, TABLE_ASSEMBLY_REF,
		(struct assembly_row){
			{ [ASSEMBLY_REF_NAME] = assembly_writer_string(writer, name) } });
}

static uint32_t refer_to_type(struct references *references, const struct known_assembly *assembly,
			      enum metadata_table table, uint32_t row, int depth)
{
	const struct metadata *metadata = &assembly->metadata;
	struct assembly_writer *writer = &references->writer;
	uint32_t outer = depth < MAX_DEPTH ? metadata_outer_type(metadata, table, row) : 0;
	uint32_t scope = table == TABLE_TYPE_REF ? metadata_cell(metadata, table, row, 0) : 0;
	const char *home = assembly->name;
	char text[METADATA_MAX_STRING];
	struct assembly_row reference = {};

	if ((scope & 3) == SCOPE_OF_ASSEMBLY(0))
		home = metadata_text(metadata, TABLE_ASSEMBLY_REF, scope >> 2, ASSEMBLY_REF_NAME,
				     text);
	if (table == TABLE_TYPE_DEF &&
	    references_is_canon((struct type_definition){ assembly, row })) {
		home = CANON_ASSEMBLY;
		references->has_shared_code = true;
	}
	reference.cells[0] =
		outer ? SCOPE_OF_TYPE(refer_to_type(references, assembly, table, outer, depth + 1))
		      : SCOPE_OF_ASSEMBLY(refer_to_assembly(writer, home));
	for (unsigned int column = TYPE_NAME; column <= TYPE_NAMESPACE; column++)
		reference.cells[column] = assembly_writer_string(
			writer, metadata_text(metadata, table, row, column, text));
	return assembly_writer_row(writer, TABLE_TYPE_REF, reference);
}

static bool is_struct(struct type_definition type)
{
	const struct metadata *metadata = &type.assembly->metadata;
	uint32_t base = metadata_cell(metadata, TABLE_TYPE_DEF, type.row, TYPE_DEF_BASE);
	enum metadata_table table = base & 1 ? TABLE_TYPE_REF : TABLE_TYPE_DEF;

	return !(base & 2) && !is_core_type(type, "Enum") &&
	       (type_is_named(metadata, table, base >> 2, "System", "ValueType") ||
		type_is_named(metadata, table, base >> 2, "System", "Enum"));
}

void references_write_type(struct references *references, struct type_definition type,
			   struct buffer *signature)
{
	uint32_t arity = type_definition_arity(type);

	for (size_t i = 0; i < ARRAY_SIZE(primitives); i++) {
		if (primitives[i] && is_core_type(type, primitives[i])) {
			buffer_u8(signature, i);
			return;
		}
	}
	if (arity)
		buffer_u8(signature, ELEMENT_GENERIC_INSTANCE);
	buffer_u8(signature, is_struct(type) ? ELEMENT_VALUE_TYPE : ELEMENT_CLASS);
	assembly_write_number(signature,
			      TYPE_OF_REFERENCE(refer_to_type(references, type.assembly,
							      TABLE_TYPE_DEF, type.row, 0)));
	if (arity)
		assembly_write_number(signature, arity);
}

/* Byte for byte, so that it serves for signed numbers too. */
static uint32_t copy_number(struct copy *copy)
{
	size_t start = copy->from.position;
	uint32_t value = metadata_number(&copy->from);

	if (!copy->from.failed)
		buffer_append(copy->to, copy->from.data + start, copy->from.position - start);
	return value;
}

static void copy_token(struct copy *copy)
{
	uint32_t token = metadata_number(&copy->from);

	copy->from.failed |= token & 2;
	assembly_write_number(copy->to,
			      TYPE_OF_REFERENCE(refer_to_type(
				      copy->references, copy->assembly,
				      token & 1 ? TABLE_TYPE_REF : TABLE_TYPE_DEF, token >> 2, 0)));
}

static void copy_type(struct copy *copy, int depth);

static void copy_types(struct copy *copy, uint32_t count, int depth)
{
	for (; count && !copy->from.failed; count--)
		copy_type(copy, depth);
}

static void copy_signature(struct copy *copy, int depth)
{
	if (copy_number(copy) & SIGNATURE_IS_GENERIC)
		copy_number(copy);
	copy_types(copy, copy_number(copy) + 1, depth); /* the result, then the parameters */
}

static void copy_type(struct copy *copy, int depth)
{
	uint32_t kind = copy_number(copy);

	copy->from.failed |= ++depth > MAX_DEPTH;
	if (copy->from.failed || mono_primitive_name(kind))
		return;
	switch (kind) {
	case ELEMENT_CLASS:
	case ELEMENT_VALUE_TYPE:
		copy_token(copy);
		break;
	case ELEMENT_REQUIRED_MODIFIER:
	case ELEMENT_OPTIONAL_MODIFIER:
		copy_token(copy);
		copy_type(copy, depth);
		break;
	case ELEMENT_POINTER:
	case ELEMENT_BY_REFERENCE:
	case ELEMENT_VECTOR:
		copy_type(copy, depth);
		break;
	case ELEMENT_ARRAY:
		copy_type(copy, depth);
		copy_number(copy); /* the rank; then the sizes, and the lower bounds */
		for (int list = 0; list < 2; list++) {
			for (uint32_t count = copy_number(copy); count && !copy->from.failed;
			     count--)
				copy_number(copy);
		}
		break;
	case ELEMENT_GENERIC_INSTANCE:
		copy_type(copy, depth);
		copy_types(copy, copy_number(copy), depth);
		break;
	case ELEMENT_CLASS_PARAMETER:
	case ELEMENT_METHOD_PARAMETER:
		copy_number(copy);
		break;
	case ELEMENT_FUNCTION_POINTER:
		copy_signature(copy, depth);
		break;
	default:
		copy->from.failed = true;
	}
}

static struct cursor signature_of(const struct metadata *metadata, uint32_t row,
				  struct buffer *storage)
{
	return metadata_blob(metadata, metadata_cell(metadata, TABLE_METHOD, row, METHOD_SIGNATURE),
			     storage);
}

uint32_t method_arity(const struct metadata *metadata, uint32_t row)
{
	CLEANUP(buffer_deinit) struct buffer storage = {};
	struct cursor signature = signature_of(metadata, row, &storage);

	return cursor_u8(&signature) & SIGNATURE_IS_GENERIC ? metadata_number(&signature) : 0;
}

uint32_t references_add_method(struct references *references, struct type_definition type,
			       const struct buffer *owner, uint32_t row,
			       const struct buffer *arguments)
{
	CLEANUP(buffer_deinit) struct buffer storage = {};
	CLEANUP(buffer_deinit) struct buffer signature = {};
	const struct metadata *metadata = &type.assembly->metadata;
	struct assembly_writer *writer = &references->writer;
	struct copy copy = { references, type.assembly, signature_of(metadata, row, &storage),
			     &signature };
	char name[METADATA_MAX_STRING];
	struct assembly_row member = {};

	copy_signature(&copy, 0);
	if (copy.from.failed)
		return 0;
	member.cells[0] =
		owner->size
			? PARENT_OF_INSTANCE(assembly_writer_row(
				  writer, TABLE_TYPE_SPEC,
				  (struct assembly_row){ { assembly_writer_blob(writer, owner) } }))
			: PARENT_OF_REFERENCE(refer_to_type(references, type.assembly,
							    TABLE_TYPE_DEF, type.row, 0));
	member.cells[1] = assembly_writer_string(
		writer, metadata_text(metadata, TABLE_METHOD, row, METHOD_NAME, name));
	member.cells[2] = assembly_writer_blob(writer, &signature);
	row = assembly_writer_row(writer, TABLE_MEMBER_REF, member);
	if (!arguments->size)
		return TABLE_MEMBER_REF << 24 | row;
	signature.size = 0;
	buffer_u8(&signature, SIGNATURE_OF_INSTANCE);
	buffer_append(&signature, arguments->data, arguments->size);
	return TABLE_METHOD_SPEC << 24 |
	       assembly_writer_row(
		       writer, TABLE_METHOD_SPEC,
		       (struct assembly_row){ { METHOD_OF_REFERENCE(row),
						assembly_writer_blob(writer, &signature) } });
}
