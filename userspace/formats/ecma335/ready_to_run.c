#include "formats/ecma335/ready_to_run.h"

#define SIGNATURE 0x525452
#define MAX_SECTIONS 64
#define ARRAY_BLOCK_SIZE 16

struct byte_source ready_to_run_section(const struct pe_image *image, uint32_t header,
					uint32_t type)
{
	uint32_t fields[4];  /* a signature, versions, flags and the number of sections */
	uint32_t section[3]; /* its type, address and size */
	struct byte_source bytes = pe_image_slice(image, header, sizeof(fields));

	if (!byte_source_read(&bytes, 0, fields, sizeof(fields)) || fields[0] != SIGNATURE)
		return (struct byte_source){};
	bytes = pe_image_slice(image, header + sizeof(fields),
			       min_u64(fields[3], MAX_SECTIONS) * sizeof(section));
	for (size_t at = 0; byte_source_read(&bytes, at, section, sizeof(section));
	     at += sizeof(section)) {
		if (section[0] == type)
			return pe_image_slice(image, section[1], section[2]);
	}
	return (struct byte_source){};
}

/* The low bits that are set count the bytes that follow. Four announce a whole word. */
uint32_t native_number(const struct byte_source *table, uint64_t *position)
{
	uint8_t bytes[1 + sizeof(uint32_t)];
	struct cursor number = byte_source_peek(table, *position, bytes, sizeof(bytes));
	uint32_t value = cursor_u8(&number);
	int more = (int)min_u64(__builtin_ctz(~value), sizeof(uint32_t));

	*position += 1 + more;
	if (more == sizeof(uint32_t))
		return cursor_u32(&number);
	for (int i = 1; i <= more; i++)
		value |= (uint32_t)cursor_u8(&number) << 8 * i;
	return value >> (more + 1);
}

/* The array is an index of blocks, each of them a binary tree. */
bool native_array_find(const struct byte_source *table, uint32_t index, uint64_t *position)
{
	*position = 0;

	uint32_t header = native_number(table, position);
	uint32_t width = 1U << min_u64(header & 3, 2);
	uint32_t block = 0;

	if (index >= header >> 2 ||
	    !byte_source_read(table, *position + (uint64_t)index / ARRAY_BLOCK_SIZE * width, &block,
			      width))
		return false;
	*position += block;
	for (uint32_t bit = ARRAY_BLOCK_SIZE / 2; bit; bit /= 2) {
		uint64_t start = *position;
		uint32_t node = native_number(table, position);

		/* A node with no children holds one element, and says which. */
		if (!(node & 3))
			return node >> 2 == index % ARRAY_BLOCK_SIZE && *position < table->size;
		if (!(node & (index & bit ? 2 : 1)))
			return false;
		if (index & bit)
			*position = start + (node >> 2);
	}
	return *position < table->size;
}
