#include "formats/ecma335/pdb.h"

#include <zlib.h>

#define MAX_DEBUG_ENTRIES 16
#define DEBUG_CODE_VIEW 2
#define DEBUG_EMBEDDED_PDB 17
#define PORTABLE_VERSION 0x504d
#define CODE_VIEW_SIGNATURE 0x53445352
#define EMBEDDED_SIGNATURE 0x4244504d
#define GUID_SIZE 16

/* Columns. */
#define DOCUMENT_NAME 0
#define DEBUG_DOCUMENT 0
#define DEBUG_POINTS 1

struct debug_entry {
	uint32_t flags;
	uint32_t stamp;
	uint16_t major_version;
	uint16_t minor_version;
	uint32_t type;
	uint32_t size;
	uint32_t address;
	uint32_t offset;
};

static bool read_code_view(const struct byte_source *data, uint32_t stamp,
			   struct pdb_reference *out)
{
	uint8_t bytes[PDB_MAX_PATH];
	struct cursor record = byte_source_peek(data, 0, bytes, sizeof(bytes));
	uint32_t signature = cursor_u32(&record);

	cursor_copy(&record, out->id, GUID_SIZE);
	memcpy(out->id + GUID_SIZE, &stamp, sizeof(stamp));
	cursor_u32(&record); /* the age */
	snprintf(out->path, sizeof(out->path), "%s", cursor_string(&record));
	return signature == CODE_VIEW_SIGNATURE && !record.failed;
}

bool pdb_find_reference(const struct pe_image *image, struct pdb_reference *out)
{
	struct byte_source directory =
		pe_image_slice(image, image->pe.debug_directory, image->pe.debug_directory_size);
	struct debug_entry entry;
	bool is_found = false;

	out->embedded = (struct byte_source){};
	for (size_t i = 0; i < MAX_DEBUG_ENTRIES &&
			   byte_source_read(&directory, i * sizeof(entry), &entry, sizeof(entry));
	     i++) {
		struct byte_source data = pe_image_slice(image, entry.address, entry.size);

		if (entry.type == DEBUG_EMBEDDED_PDB)
			out->embedded = data;
		if (entry.type == DEBUG_CODE_VIEW && entry.minor_version == PORTABLE_VERSION &&
		    !is_found)
			is_found = read_code_view(&data, entry.stamp, out);
	}
	return is_found;
}

bool pdb_inflate(const struct byte_source *embedded, size_t limit, struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer storage = {};
	struct cursor packed = byte_source_load(embedded, limit, &storage);
	uint32_t signature = cursor_u32(&packed);
	uint32_t size = cursor_u32(&packed);
	z_stream stream = { .avail_in = cursor_remaining(&packed), .avail_out = size };

	out->size = 0;
	if (signature != EMBEDDED_SIGNATURE || !size || size > limit)
		return false;
	stream.next_in = storage.data + packed.position;
	stream.next_out = buffer_extend(out, size);
	if (!stream.next_out || inflateInit2(&stream, -MAX_WBITS) != Z_OK)
		return false;

	bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END && !stream.avail_out;

	inflateEnd(&stream);
	return is_whole;
}

bool pdb_parse(struct metadata *pdb, const struct byte_source *file,
	       const uint8_t id[static PDB_ID_SIZE])
{
	uint8_t own_id[PDB_ID_SIZE];

	return metadata_parse(pdb, file) &&
	       byte_source_read(&pdb->pdb_header, 0, own_id, sizeof(own_id)) &&
	       memcmp(own_id, id, sizeof(own_id)) == 0;
}

bool pdb_read_points(const struct metadata *pdb, uint32_t method, sequence_point_vector *out)
{
	CLEANUP(buffer_deinit) struct buffer storage = {};
	struct cursor blob = metadata_blob(
		pdb, metadata_cell(pdb, TABLE_METHOD_DEBUG, method, DEBUG_POINTS), &storage);
	struct sequence_point point = {};

	metadata_number(&blob); /* the signature of its locals */
	point.document = metadata_cell(pdb, TABLE_METHOD_DEBUG, method, DEBUG_DOCUMENT)
				 ?: metadata_number(&blob);
	for (bool is_first = true, has_line = false; cursor_remaining(&blob); is_first = false) {
		uint32_t step = metadata_number(&blob);

		if (!step && !is_first) {
			point.document = metadata_number(&blob);
			continue;
		}
		point.il_offset += step;

		uint32_t line_count = metadata_number(&blob);
		uint32_t column_count = metadata_number(&blob);

		/* The compiler's own code has a point with no extent. */
		if (!line_count && !column_count)
			continue;
		point.line +=
			has_line ? (uint32_t)metadata_signed_number(&blob) : metadata_number(&blob);
		has_line = true;
		metadata_number(&blob); /* the column */
		if (!vector_push(out, point))
			return false;
	}
	return !blob.failed;
}

bool pdb_read_document(const struct metadata *pdb, uint32_t document, struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer storage = {};
	CLEANUP(buffer_deinit) struct buffer part = {};
	struct cursor parts = metadata_blob(
		pdb, metadata_cell(pdb, TABLE_DOCUMENT, document, DOCUMENT_NAME), &storage);
	uint8_t separator = cursor_u8(&parts);
	size_t limit = out->size + PDB_MAX_PATH;

	if (parts.size > PDB_MAX_PATH)
		return false;
	while (cursor_remaining(&parts)) {
		struct cursor text = metadata_blob(pdb, metadata_number(&parts), &part);

		if (out->size + text.size > limit)
			return false;
		if (text.size)
			buffer_append(out, text.data, text.size);
		if (separator && cursor_remaining(&parts))
			buffer_u8(out, separator);
	}
	buffer_u8(out, '\0');
	return !parts.failed && !out->failed;
}
