/* An assembly's reference to its PDB, the PDB that it embeds, and a PDB by itself. */
#include "formats/ecma335/pdb.h"
#include "formats/ecma335/signature.h"
#include "tests/fuzz/support.h"

#define MAX_ROWS 256
#define MAX_INFLATED_SIZE (1 << 20)

static void read_methods(const struct byte_source *root)
{
	CLEANUP(vector_deinit) sequence_point_vector points = {};
	CLEANUP(buffer_deinit) struct buffer storage = {};
	CLEANUP(buffer_deinit) struct buffer text = {};
	struct metadata metadata;

	if (!metadata_parse(&metadata, root))
		return;
	for (uint32_t row = 1; row < MAX_ROWS; row++) {
		uint32_t signature = metadata_cell(&metadata, TABLE_METHOD, row, METHOD_SIGNATURE);

		points.count = text.size = 0;
		signature_spell(&(struct signature_scope){ &metadata },
				metadata_blob(&metadata, signature, &storage), &text);
		if (pdb_read_points(&metadata, row, &points) && points.count &&
		    pdb_read_document(&metadata, points.items[0].document, &text)) {
			fuzz_touch_text((char *)text.data);
			fuzz_reached();
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(buffer_deinit) struct buffer inflated = {};
	struct byte_source bytes = byte_source_over(data, size);
	struct pdb_reference reference;
	struct pe_image image;

	read_methods(&bytes);
	if (!pe_image_parse(&image, &bytes, false))
		return 0;
	bytes = pe_image_metadata(&image);
	read_methods(&bytes);
	if (pdb_find_reference(&image, &reference) &&
	    pdb_inflate(&reference.embedded, MAX_INFLATED_SIZE, &inflated)) {
		fuzz_touch_text(reference.path);
		bytes = byte_source_over(inflated.data, inflated.size);
		read_methods(&bytes);
	}
	return 0;
}
