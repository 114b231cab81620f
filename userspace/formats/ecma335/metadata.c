#include "formats/ecma335/metadata.h"

#include <sys/stat.h>

#include "formats/ecma335/pe.h"

#define MAX_METADATA_SIZE (64 << 20)
#define MAX_BLOB_SIZE (1 << 20)
#define MAX_UNSORTED_ROWS 65536
#define HAS_EXTRA_WORD 0x40

/* Columns. */
#define TYPE_REF_SCOPE 0
#define NESTED_INNER 0
#define NESTED_OUTER 1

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

	for (size_t i = 0; i < SCHEMA_TABLE_COUNT; i++) {
		struct metadata_rows *rows = &metadata->tables[i];

		for (size_t j = 0; j < SCHEMA_MAX_COLUMNS; j++) {
			rows->size += schema_column_width(i, j, row_counts, wide_heaps);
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
