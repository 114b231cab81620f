#include "formats/ecma335/metadata.h"

#include "formats/ecma335/pe.h"

#define MAX_METADATA_SIZE (64 << 20)
#define METADATA_SIGNATURE 0x424a5342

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

static bool read_tables(struct metadata *metadata, struct cursor *stream)
{
	uint32_t row_counts[64] = {};

	cursor_seek(stream, 6);
	uint8_t wide_heaps = cursor_u8(stream);

	cursor_seek(stream, 8);
	uint64_t present = cursor_u64(stream);

	cursor_u64(stream); /* which are sorted */
	for (size_t i = 0; i < ARRAY_SIZE(row_counts); i++)
		row_counts[i] = (present >> i) & 1 ? cursor_u32(stream) : 0;
	for (size_t i = 0; i < METADATA_TABLE_COUNT; i++) {
		struct metadata_rows *rows = &metadata->tables[i];

		for (size_t j = 0; j < METADATA_MAX_COLUMNS && schema[i][j]; j++) {
			rows->size += column_width(schema[i][j], row_counts, wide_heaps);
			rows->column_starts[j + 1] = rows->size;
		}
		rows->count = row_counts[i];
		rows->start = cursor_array(stream, rows->count, rows->size);
	}
	return !stream->failed;
}

static bool read_streams(struct metadata *metadata, struct cursor root)
{
	struct cursor tables = { .failed = true };

	if (cursor_u32(&root) != METADATA_SIGNATURE)
		return false;
	cursor_seek(&root, 12);
	cursor_bytes(&root, cursor_u32(&root) + UINT64_C(2)); /* the version and flags */
	for (int count = cursor_u16(&root); count > 0 && !root.failed; count--) {
		struct cursor all = cursor_over(root.data, root.size);

		cursor_seek(&all, cursor_u32(&root));

		struct cursor stream = cursor_slice(&all, cursor_u32(&root));
		const char *name = cursor_string(&root);

		cursor_seek(&root, align_up(root.position, 4));
		if (strcmp(name, "#~") == 0)
			tables = stream;
		else if (strcmp(name, "#Strings") == 0)
			metadata->strings = stream;
		else if (strcmp(name, "#Blob") == 0)
			metadata->blobs = stream;
	}
	return read_tables(metadata, &tables);
}

struct error *metadata_init(struct metadata *metadata, int fd)
{
	uint8_t headers[PE_HEADERS_SIZE];
	ssize_t length = pread(fd, headers, sizeof(headers), 0);
	struct pe_file pe;
	uint32_t cli[4]; /* its size, its version, and the metadata's address and size */

	*metadata = (struct metadata){};
	if (length < 0 || !pe_parse(&pe, 0, cursor_over(headers, length)) ||
	    !pe_read(&pe, fd, pe.cli_header, cli, sizeof(cli)) || !cli[3])
		return error_create("not a .NET assembly");

	uint32_t size = cli[3];

	if (size > MAX_METADATA_SIZE)
		return error_create("the assembly has more than %d MiB of metadata",
				    MAX_METADATA_SIZE >> 20);
	TRY_ALLOC(metadata->bytes = malloc(size));
	if (!pe_read(&pe, fd, cli[2], metadata->bytes, size) ||
	    !read_streams(metadata, cursor_over(metadata->bytes, size)))
		return error_create("the assembly's metadata is damaged");
	return NULL;
}

void metadata_deinit(struct metadata *metadata)
{
	free(take(metadata->bytes));
}

uint32_t metadata_cell(const struct metadata *metadata, enum metadata_table table, uint32_t row,
		       unsigned int column)
{
	const struct metadata_rows *rows = &metadata->tables[table];
	const uint8_t *starts = rows->column_starts;
	uint32_t value = 0;

	if (row && row <= rows->count)
		memcpy(&value, rows->start + (size_t)(row - 1) * rows->size + starts[column],
		       starts[column + 1] - starts[column]);
	return value;
}

const char *metadata_string(const struct metadata *metadata, uint32_t index)
{
	struct cursor strings = metadata->strings;

	cursor_seek(&strings, index);
	return cursor_string(&strings);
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

struct cursor metadata_blob(const struct metadata *metadata, uint32_t index)
{
	struct cursor blobs = metadata->blobs;

	cursor_seek(&blobs, index);
	return cursor_slice(&blobs, metadata_number(&blobs));
}

uint32_t metadata_lower_bound(const struct metadata *metadata, enum metadata_table table,
			      unsigned int column, uint32_t value)
{
	uint32_t low = 1;
	uint32_t high = metadata->tables[table].count + 1;

	while (low < high) {
		uint32_t middle = low + (high - low) / 2;

		if (metadata_cell(metadata, table, middle, column) < value)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}
