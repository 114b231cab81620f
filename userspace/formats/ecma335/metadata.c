#include "formats/ecma335/metadata.h"

#include <sys/stat.h>

#include "formats/ecma335/pe.h"

#define MAX_METADATA_SIZE (64 << 20)
#define METADATA_SIGNATURE 0x424a5342
#define MAX_BLOB_SIZE (1 << 20)
#define MAX_UNSORTED_ROWS 65536
#define HAS_EXTRA_WORD 0x40

/* Columns. */
#define TYPE_REF_SCOPE 0
#define NESTED_INNER 0
#define NESTED_OUTER 1

/* A column's type is the number of the table whose rows it refers to, or one of these. */
enum column {
	FIRST_CODED = 0x40,
	TYPE_DEF_OR_REF = FIRST_CODED,
	HAS_CONSTANT,
	HAS_ATTRIBUTE,
	HAS_MARSHAL,
	HAS_SECURITY,
	MEMBER_PARENT,
	HAS_SEMANTICS,
	METHOD_DEF_OR_REF,
	FORWARDED,
	IMPLEMENTATION,
	ATTRIBUTE_TYPE,
	SCOPE,
	TYPE_OR_METHOD,
	U16,
	U32,
	STRING,
	GUID,
	BLOB,
};

/* A coded index has a tag of `bits` bits, and is short if all these tables are. */
static const struct {
	uint8_t bits;
	uint8_t tables[24];
} coded_indexes[] = {
	{ 2, { 0x02, 0x01, 0x1b } },
	{ 2, { 0x04, 0x08, 0x17 } },
	{ 5, { 0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x0e, 0x17, 0x14, 0x11,
	       0x1a, 0x1b, 0x20, 0x23, 0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b } },
	{ 1, { 0x04, 0x08 } },
	{ 2, { 0x02, 0x06, 0x20 } },
	{ 3, { 0x02, 0x01, 0x1a, 0x06, 0x1b } },
	{ 1, { 0x14, 0x17 } },
	{ 1, { 0x06, 0x0a } },
	{ 1, { 0x04, 0x06 } },
	{ 2, { 0x26, 0x23, 0x27 } },
	{ 3, { 0x06, 0x0a } },
	{ 2, { 0x1a, 0x23, 0x01 } },
	{ 1, { 0x02, 0x06 } },
};

static const uint8_t schema[METADATA_TABLE_COUNT][METADATA_MAX_COLUMNS] = {
	[0x00] = { U16, STRING, GUID, GUID, GUID },                    /* Module */
	[0x01] = { SCOPE, STRING, STRING },                            /* TypeRef */
	[0x02] = { U32, STRING, STRING, TYPE_DEF_OR_REF, 0x04, 0x06 }, /* TypeDef */
	[0x03] = { 0x04 },                                             /* FieldPtr */
	[0x04] = { U16, STRING, BLOB },                                /* Field */
	[0x05] = { 0x06 },                                             /* MethodPtr */
	[0x06] = { U32, U16, U16, STRING, BLOB, 0x08 },                /* MethodDef */
	[0x07] = { 0x08 },                                             /* ParamPtr */
	[0x08] = { U16, U16, STRING },                                 /* Param */
	[0x09] = { 0x02, TYPE_DEF_OR_REF },                            /* InterfaceImpl */
	[0x0a] = { MEMBER_PARENT, STRING, BLOB },                      /* MemberRef */
	[0x0b] = { U16, HAS_CONSTANT, BLOB },                          /* Constant */
	[0x0c] = { HAS_ATTRIBUTE, ATTRIBUTE_TYPE, BLOB },              /* CustomAttribute */
	[0x0d] = { HAS_MARSHAL, BLOB },                                /* FieldMarshal */
	[0x0e] = { U16, HAS_SECURITY, BLOB },                          /* DeclSecurity */
	[0x0f] = { U16, U32, 0x02 },                                   /* ClassLayout */
	[0x10] = { U32, 0x04 },                                        /* FieldLayout */
	[0x11] = { BLOB },                                             /* StandAloneSig */
	[0x12] = { 0x02, 0x14 },                                       /* EventMap */
	[0x13] = { 0x14 },                                             /* EventPtr */
	[0x14] = { U16, STRING, TYPE_DEF_OR_REF },                     /* Event */
	[0x15] = { 0x02, 0x17 },                                       /* PropertyMap */
	[0x16] = { 0x17 },                                             /* PropertyPtr */
	[0x17] = { U16, STRING, BLOB },                                /* Property */
	[0x18] = { U16, 0x06, HAS_SEMANTICS },                         /* MethodSemantics */
	[0x19] = { 0x02, METHOD_DEF_OR_REF, METHOD_DEF_OR_REF },       /* MethodImpl */
	[0x1a] = { STRING },                                           /* ModuleRef */
	[0x1b] = { BLOB },                                             /* TypeSpec */
	[0x1c] = { U16, FORWARDED, STRING, 0x1a },                     /* ImplMap */
	[0x1d] = { U32, 0x04 },                                        /* FieldRVA */
	[0x1e] = { U32, U32 },                                         /* EncLog */
	[0x1f] = { U32 },                                              /* EncMap */
	[0x20] = { U32, U32, U32, U32, BLOB, STRING, STRING },         /* Assembly */
	[0x21] = { U32 },                                              /* AssemblyProcessor */
	[0x22] = { U32, U32, U32 },                                    /* AssemblyOS */
	[0x23] = { U32, U32, U32, BLOB, STRING, STRING, BLOB },        /* AssemblyRef */
	[0x24] = { U32, 0x23 },                                        /* AssemblyRefProcessor */
	[0x25] = { U32, U32, U32, 0x23 },                              /* AssemblyRefOS */
	[0x26] = { U32, STRING, BLOB },                                /* File */
	[0x27] = { U32, U32, STRING, STRING, IMPLEMENTATION },         /* ExportedType */
	[0x28] = { U32, U32, STRING, IMPLEMENTATION },                 /* ManifestResource */
	[0x29] = { 0x02, 0x02 },                                       /* NestedClass */
	[0x2a] = { U16, U16, TYPE_OR_METHOD, STRING },                 /* GenericParam */
	[0x2b] = { METHOD_DEF_OR_REF, BLOB },                          /* MethodSpec */
	[0x2c] = { 0x2a, TYPE_DEF_OR_REF },                            /* GenericParamConstraint */
	[0x30] = { BLOB, GUID, BLOB, GUID },                           /* Document */
	[0x31] = { 0x30, BLOB },                                       /* MethodDebugInformation */
};

static uint8_t column_width(uint8_t column, const uint32_t *row_counts, uint8_t wide_heaps)
{
	if (column == U16 || column == U32)
		return column == U16 ? 2 : 4;
	if (column >= STRING)
		return wide_heaps & (1 << (column - STRING)) ? 4 : 2;
	if (column < FIRST_CODED)
		return row_counts[column] > UINT16_MAX ? 4 : 2;
	for (const uint8_t *table = coded_indexes[column - FIRST_CODED].tables; *table; table++) {
		if (row_counts[*table] >> (16 - coded_indexes[column - FIRST_CODED].bits))
			return 4;
	}
	return 2;
}

static bool read_tables(struct metadata *metadata)
{
	uint32_t row_counts[64] = {};
	uint8_t bytes[32 + sizeof(row_counts)];
	struct cursor header = byte_source_peek(&metadata->rows, 0, bytes, sizeof(bytes));

	cursor_seek(&header, 6);
	uint8_t wide_heaps = cursor_u8(&header);

	cursor_seek(&header, 8);
	uint64_t present = cursor_u64(&header);

	metadata->sorted_tables = cursor_u64(&header);
	for (size_t i = 0; i < ARRAY_SIZE(row_counts); i++)
		row_counts[i] = (present >> i) & 1 ? cursor_u32(&header) : 0;

	uint64_t end = header.position + (wide_heaps & HAS_EXTRA_WORD ? sizeof(uint32_t) : 0);

	for (size_t i = 0; i < METADATA_TABLE_COUNT; i++) {
		struct metadata_rows *rows = &metadata->tables[i];

		for (size_t j = 0; j < METADATA_MAX_COLUMNS && schema[i][j]; j++) {
			rows->size += column_width(schema[i][j], row_counts, wide_heaps);
			rows->column_starts[j + 1] = rows->size;
		}
		rows->count = row_counts[i];
		rows->start = end;
		end += (uint64_t)rows->count * rows->size;
	}
	return !header.failed && end <= metadata->rows.size;
}

bool metadata_parse(struct metadata *metadata, const struct byte_source *root)
{
	uint8_t bytes[512];
	struct cursor header = byte_source_peek(root, 0, bytes, sizeof(bytes));

	*metadata = (struct metadata){};
	if (cursor_u32(&header) != METADATA_SIGNATURE)
		return false;
	cursor_seek(&header, 12);
	cursor_bytes(&header, cursor_u32(&header) + UINT64_C(2)); /* the version and flags */
	for (int count = cursor_u16(&header); count > 0 && !header.failed; count--) {
		uint32_t offset = cursor_u32(&header);
		struct byte_source stream = byte_source_slice(root, offset, cursor_u32(&header));
		const char *name = cursor_string(&header);

		cursor_seek(&header, align_up(header.position, 4));
		/* The second is for tables that are still being added to. */
		if (strcmp(name, "#~") == 0 || strcmp(name, "#-") == 0)
			metadata->rows = stream;
		else if (strcmp(name, "#Strings") == 0)
			metadata->strings = stream;
		else if (strcmp(name, "#Blob") == 0)
			metadata->blobs = stream;
		else if (strcmp(name, "#Pdb") == 0)
			metadata->pdb_header = stream;
	}
	return read_tables(metadata);
}

struct error *metadata_load(struct metadata *metadata, int fd, struct buffer *storage)
{
	struct stat status;
	struct byte_source file = byte_source_of_file(&fd, fstat(fd, &status) ? 0 : status.st_size);
	struct byte_source root = {};
	struct pe_image image;

	if (pe_image_parse(&image, &file, false))
		root = pe_image_metadata(&image);
	if (!root.size)
		return error_create("not a .NET assembly");
	if (root.size > MAX_METADATA_SIZE)
		return error_create("the assembly has more than %d MiB of metadata",
				    MAX_METADATA_SIZE >> 20);

	struct cursor copy = byte_source_load(&root, MAX_METADATA_SIZE, storage);

	TRY_ALLOC(!storage->failed);
	root = byte_source_over(copy.data, copy.size);
	return metadata_parse(metadata, &root) ? NULL
					       : error_create("the assembly's metadata is damaged");
}

uint32_t metadata_cell(const struct metadata *metadata, enum metadata_table table, uint32_t row,
		       unsigned int column)
{
	const struct metadata_rows *rows = &metadata->tables[table];
	const uint8_t *starts = rows->column_starts;
	uint32_t value = 0;

	if (row && row <= rows->count)
		byte_source_read(&metadata->rows,
				 rows->start + (uint64_t)(row - 1) * rows->size + starts[column],
				 &value, starts[column + 1] - starts[column]);
	return value;
}

const char *metadata_text(const struct metadata *metadata, enum metadata_table table, uint32_t row,
			  unsigned int column, char out[static METADATA_MAX_STRING])
{
	struct cursor text =
		byte_source_peek(&metadata->strings, metadata_cell(metadata, table, row, column),
				 out, METADATA_MAX_STRING);

	return cursor_string(&text);
}

uint32_t metadata_number(struct cursor *blob)
{
	uint32_t value = cursor_u8(blob);
	int more = value < 0x80 ? 0 : value < 0xc0 ? 1 : 3;

	value &= more ? 0x3f : 0x7f;
	while (more--)
		value = value << 8 | cursor_u8(blob);
	return value;
}

/* The sign is in the lowest bit, and the width depends on how many bytes the number takes. */
int32_t metadata_signed_number(struct cursor *blob)
{
	size_t start = blob->position;
	uint32_t value = metadata_number(blob);
	size_t size = blob->position - start;
	int32_t range = size == 1 ? 1 << 6 : size == 2 ? 1 << 13 : 1 << 28;

	return (int32_t)(value >> 1) - (value & 1 ? range : 0);
}

struct cursor metadata_blob(const struct metadata *metadata, uint32_t index, struct buffer *storage)
{
	uint8_t bytes[sizeof(uint32_t)];
	struct cursor header = byte_source_peek(&metadata->blobs, index, bytes, sizeof(bytes));
	uint32_t size = metadata_number(&header);
	struct byte_source blob =
		byte_source_slice(&metadata->blobs, index + header.position, size);

	return byte_source_load(&blob, header.failed ? 0 : MAX_BLOB_SIZE, storage);
}

uint32_t metadata_lower_bound(const struct metadata *metadata, enum metadata_table table,
			      unsigned int column, uint32_t value)
{
	return partition_point(row, 1, metadata->tables[table].count + 1,
			       metadata_cell(metadata, table, row, column) < value);
}

static uint32_t find_nesting(const struct metadata *metadata, uint32_t type)
{
	uint32_t entry = min_u64(metadata->tables[TABLE_NESTED_CLASS].count, MAX_UNSORTED_ROWS);

	if (metadata->sorted_tables >> TABLE_NESTED_CLASS & 1)
		return metadata_lower_bound(metadata, TABLE_NESTED_CLASS, NESTED_INNER, type);
	while (entry && metadata_cell(metadata, TABLE_NESTED_CLASS, entry, NESTED_INNER) != type)
		entry--;
	return entry;
}

uint32_t metadata_outer_type(const struct metadata *metadata, enum metadata_table table,
			     uint32_t row)
{
	if (table == TABLE_TYPE_REF) {
		uint32_t scope = metadata_cell(metadata, table, row, TYPE_REF_SCOPE);

		return (scope & 3) == 3 ? scope >> 2 : 0;
	}

	uint32_t entry = find_nesting(metadata, row);

	if (metadata_cell(metadata, TABLE_NESTED_CLASS, entry, NESTED_INNER) != row)
		return 0;
	return metadata_cell(metadata, TABLE_NESTED_CLASS, entry, NESTED_OUTER);
}
