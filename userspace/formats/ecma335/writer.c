#include "formats/ecma335/writer.h"

#include "common/text.h"

#define LITERAL_TOKEN 0x70000000
#define ALL_HEAPS_WIDE 7
#define GUID_SIZE 16
#define FILE_ALIGNMENT 0x200
#define SECTION_ADDRESS 0x2000 /* and the alignment of sections */
#define CLI_HEADER_SIZE 72
#define FAT_METHOD_HEADER 0x3003
#define MAX_STACK 8

static void heap_deinit(struct assembly_heap *heap)
{
	buffer_deinit(&heap->bytes);
	intern_table_deinit(&heap->values);
	vector_deinit(&heap->offsets);
}

void assembly_writer_deinit(struct assembly_writer *writer)
{
	for (size_t i = 0; i < SCHEMA_TABLE_COUNT; i++)
		intern_table_deinit(&writer->tables[i]);
	heap_deinit(&writer->strings);
	heap_deinit(&writer->literals);
	heap_deinit(&writer->blobs);
	buffer_deinit(&writer->code);
}

void assembly_write_number(struct buffer *out, uint32_t value)
{
	if (value < 0x80)
		buffer_u8(out, value);
	else if (value < 0x4000)
		buffer_u16(out, __builtin_bswap16(0x8000 | value));
	else
		buffer_u32(out, __builtin_bswap32(0xc0000000 | value));
}

uint32_t assembly_writer_row(struct assembly_writer *writer, enum metadata_table table,
			     struct assembly_row row)
{
	uint32_t id = intern(&writer->tables[table], &row, sizeof(row));

	writer->failed |= id == INTERN_FAILED;
	return id + 1;
}

/* Each heap starts with an empty value. */
static uint32_t add_to_heap(struct assembly_writer *writer, struct assembly_heap *heap,
			    const void *data, size_t size)
{
	uint32_t id = intern(&heap->values, data, size);

	if (id < heap->offsets.count)
		return heap->offsets.items[id];
	if (!heap->bytes.size)
		buffer_u8(&heap->bytes, 0);
	uint32_t offset = heap->bytes.size;

	if (heap != &writer->strings)
		assembly_write_number(&heap->bytes, size);
	buffer_append(&heap->bytes, data, size);
	writer->failed |=
		id == INTERN_FAILED || heap->bytes.failed || !vector_push(&heap->offsets, offset);
	return offset;
}

uint32_t assembly_writer_string(struct assembly_writer *writer, const char *text)
{
	return *text ? add_to_heap(writer, &writer->strings, text, strlen(text) + 1) : 0;
}

uint32_t assembly_writer_blob(struct assembly_writer *writer, const struct buffer *bytes)
{
	writer->failed |= bytes->failed;
	return bytes->size ? add_to_heap(writer, &writer->blobs, bytes->data, bytes->size) : 0;
}

uint32_t assembly_writer_literal(struct assembly_writer *writer, const char *text)
{
	CLEANUP(buffer_deinit) struct buffer units = {};

	text_append_utf16(&units, text);
	buffer_u8(&units, 1); /* it may hold more than ASCII */
	writer->failed |= units.failed;
	return LITERAL_TOKEN |
	       (units.failed ? 0 : add_to_heap(writer, &writer->literals, units.data, units.size));
}

uint32_t assembly_writer_body(struct assembly_writer *writer, const struct buffer *code)
{
	uint32_t address = SECTION_ADDRESS + CLI_HEADER_SIZE + writer->code.size;

	buffer_u16(&writer->code, FAT_METHOD_HEADER);
	buffer_u16(&writer->code, MAX_STACK);
	buffer_u32(&writer->code, code->size);
	buffer_u32(&writer->code, 0); /* no locals */
	buffer_append(&writer->code, code->data, code->size);
	buffer_align(&writer->code, sizeof(uint32_t));
	writer->failed |= code->failed || writer->code.failed;
	return address;
}

static void write_tables(const struct assembly_writer *writer, struct buffer *out)
{
	uint32_t row_counts[64] = {};
	uint64_t present = 0;

	for (size_t i = 0; i < SCHEMA_TABLE_COUNT; i++) {
		row_counts[i] = writer->tables[i].values.count;
		present |= (uint64_t)(row_counts[i] != 0) << i;
	}
	buffer_append(out, (uint8_t[]){ 0, 0, 0, 0, 2, 0, ALL_HEAPS_WIDE, 1 }, 8); /* version 2.0 */
	buffer_u64(out, present);
	buffer_u64(out, 0); /* none is sorted */
	for (size_t i = 0; i < SCHEMA_TABLE_COUNT; i++)
		buffer_append(out, &row_counts[i], row_counts[i] ? sizeof(*row_counts) : 0);
	for (size_t i = 0; i < SCHEMA_TABLE_COUNT; i++) {
		vector_for_each(value, &writer->tables[i].values) {
			const struct assembly_row *row = value->data;

			for (size_t j = 0; j < SCHEMA_MAX_COLUMNS; j++)
				buffer_append(
					out, &row->cells[j],
					schema_column_width(i, j, row_counts, ALL_HEAPS_WIDE));
		}
	}
	buffer_u32(out, 0); /* readers fetch cells as whole words */
}

static void write_metadata(struct assembly_writer *writer, struct buffer *out)
{
	static const char version[12] = "v4.0.30319";
	CLEANUP(buffer_deinit) struct buffer tables = {};
	CLEANUP(buffer_deinit) struct buffer guids = {};
	const struct {
		const char *name;
		struct buffer *bytes;
	} streams[] = {
		{ "#~", &tables },
		{ "#Strings", &writer->strings.bytes },
		{ "#US", &writer->literals.bytes },
		{ "#GUID", &guids },
		{ "#Blob", &writer->blobs.bytes },
	};
	uint32_t offset = 20 + sizeof(version);

	write_tables(writer, &tables);
	buffer_append(&guids, "mixprof profile", GUID_SIZE);
	buffer_u32(out, METADATA_SIGNATURE);
	buffer_append(out, (uint16_t[]){ 1, 1, 0, 0 }, 8); /* version 1.1 */
	buffer_u32(out, sizeof(version));
	buffer_append(out, version, sizeof(version));
	buffer_append(out, (uint16_t[]){ 0, ARRAY_SIZE(streams) }, 4);
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		offset += 2 * sizeof(uint32_t) + align_up(strlen(streams[i].name) + 1, 4);
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		buffer_align(streams[i].bytes, sizeof(uint32_t));
		buffer_u32(out, offset);
		buffer_u32(out, streams[i].bytes->size);
		buffer_string(out, streams[i].name);
		buffer_align(out, sizeof(uint32_t));
		offset += streams[i].bytes->size;
	}
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		buffer_append(out, streams[i].bytes->data, streams[i].bytes->size);
		out->failed |= streams[i].bytes->failed;
	}
}

/* A 32-bit library with one section, which starts with the CLI header. ECMA-335, II.25.2. */
static void write_headers(uint32_t size, FILE *out)
{
	enum {
		PE = 0x80 / 4,
		OPTIONAL = PE + 6,
		SECTION = OPTIONAL + 56
	};
	uint32_t padded = align_up(size, FILE_ALIGNMENT);
	const uint32_t words[FILE_ALIGNMENT / sizeof(uint32_t)] = {
		[0] = 'M' | 'Z' << 8,
		[0x3c / 4] = PE * 4,
		[PE] = 'P' | 'E' << 8,
		[PE + 1] = 0x14c | 1 << 16,    /* any machine; one section */
		[PE + 5] = 224 | 0x2022 << 16, /* the next header's size; a library */
		[OPTIONAL] = 0x10b,
		[OPTIONAL + 1] = padded,
		[OPTIONAL + 5] = SECTION_ADDRESS,
		[OPTIONAL + 7] = 0x10000000, /* the image's base */
		[OPTIONAL + 8] = SECTION_ADDRESS,
		[OPTIONAL + 9] = FILE_ALIGNMENT,
		[OPTIONAL + 10] = 4, /* the versions of the system and the subsystem */
		[OPTIONAL + 12] = 4,
		[OPTIONAL + 14] = SECTION_ADDRESS + align_up(size, SECTION_ADDRESS),
		[OPTIONAL + 15] = FILE_ALIGNMENT,
		[OPTIONAL + 17] = 3 | 0x8540U << 16, /* a console program, which may be moved */
		[OPTIONAL + 18] = 0x100000, /* its stack and heap, reserved and committed */
		[OPTIONAL + 19] = 0x1000,
		[OPTIONAL + 20] = 0x100000,
		[OPTIONAL + 21] = 0x1000,
		[OPTIONAL + 23] = 16, /* directories, of which the 15th is the CLI header */
		[OPTIONAL + 52] = SECTION_ADDRESS,
		[OPTIONAL + 53] = CLI_HEADER_SIZE,
		[SECTION] = '.' | 't' << 8 | 'e' << 16 | 'x' << 24,
		[SECTION + 1] = 't',
		[SECTION + 2] = size,
		[SECTION + 3] = SECTION_ADDRESS,
		[SECTION + 4] = padded,
		[SECTION + 5] = FILE_ALIGNMENT,
		[SECTION + 9] = 0x60000020, /* code, to be read and run */
	};

	fwrite(words, 1, sizeof(words), out);
}

struct error *assembly_writer_finish(struct assembly_writer *writer, const char *name, FILE *out)
{
	CLEANUP(buffer_deinit) struct buffer metadata = {};
	CLEANUP(buffer_deinit) struct buffer section = {};
	uint32_t title = assembly_writer_string(writer, name);

	assembly_writer_row(writer, TABLE_MODULE, (struct assembly_row){ { 0, title, 1 } });
	assembly_writer_row(writer, TABLE_ASSEMBLY, (struct assembly_row){ { [5] = title } });
	assembly_writer_row(writer, TABLE_TYPE_DEF,
			    (struct assembly_row){ { 0, assembly_writer_string(writer, "<Module>"),
						     0, 0, 1, 1 } });
	write_metadata(writer, &metadata);

	/* Its size, version 2.5, the metadata, and a flag for holding only IL. */
	const uint32_t header[CLI_HEADER_SIZE / sizeof(uint32_t)] = {
		CLI_HEADER_SIZE, 2 | 5 << 16, SECTION_ADDRESS + CLI_HEADER_SIZE + writer->code.size,
		metadata.size, 1
	};

	buffer_append(&section, header, sizeof(header));
	buffer_append(&section, writer->code.data, writer->code.size);
	buffer_append(&section, metadata.data, metadata.size);
	uint32_t size = section.size;

	buffer_align(&section, FILE_ALIGNMENT);
	TRY_ALLOC(!writer->failed && !metadata.failed && !section.failed);
	write_headers(size, out);
	fwrite(section.data, 1, section.size, out);
	return NULL;
}
