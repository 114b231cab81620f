#include "formats/ecma335/pe.h"

#include <unistd.h>

#define POINTER_OFFSET 0x3c
#define SIGNATURE 0x4550
#define PE32_PLUS 0x20b
#define EXCEPTION_DIRECTORY 3
#define DEBUG_DIRECTORY 6
#define CLI_DIRECTORY 14
#define CLI_METADATA_OFFSET 8
#define USUAL_HEADERS_SIZE 1024

bool pe_parse(struct pe_file *pe, uint64_t base, struct cursor headers)
{
	if (cursor_u16(&headers) != ('M' | 'Z' << 8))
		return false;
	cursor_seek(&headers, POINTER_OFFSET);
	cursor_seek(&headers, cursor_u32(&headers));
	uint32_t signature = cursor_u32(&headers);

	*pe = (struct pe_file){ .base = base, .machine = cursor_u16(&headers) };
	pe->section_count = min_u64(cursor_u16(&headers), PE_MAX_SECTIONS);
	cursor_bytes(&headers, 12); /* a time, and the symbol table */
	uint16_t optional_size = cursor_u16(&headers);

	cursor_u16(&headers); /* flags */
	struct cursor optional = cursor_slice(&headers, optional_size);
	size_t directories = cursor_u16(&optional) == PE32_PLUS ? 112 : 96;

	cursor_seek(&optional, directories + EXCEPTION_DIRECTORY * sizeof(uint64_t));
	pe->function_table = cursor_u32(&optional);
	pe->function_table_size = cursor_u32(&optional);
	cursor_seek(&optional, directories + DEBUG_DIRECTORY * sizeof(uint64_t));
	pe->debug_directory = cursor_u32(&optional);
	pe->debug_directory_size = cursor_u32(&optional);
	cursor_seek(&optional, directories + CLI_DIRECTORY * sizeof(uint64_t));
	pe->cli_header = cursor_u32(&optional);
	for (uint32_t i = 0; i < pe->section_count; i++) {
		cursor_bytes(&headers, 12); /* the name, and the size in memory */
		cursor_copy(&headers, &pe->sections[i], sizeof(pe->sections[i]));
		cursor_bytes(&headers, 16); /* relocations, line numbers and flags */
	}
	return !headers.failed && signature == SIGNATURE;
}

uint64_t pe_offset_of(const struct pe_file *pe, uint32_t address)
{
	for (uint32_t i = 0; i < pe->section_count; i++) {
		uint32_t within = address - pe->sections[i].address;

		if (within < pe->sections[i].size)
			return pe->base + pe->sections[i].offset + within;
	}
	return 0;
}

bool pe_read(const struct pe_file *pe, int fd, uint32_t address, void *out, size_t size)
{
	uint64_t offset = pe_offset_of(pe, address);

	return offset && pread(fd, out, size, (off_t)offset) == (ssize_t)size;
}

bool pe_image_parse(struct pe_image *image, const struct byte_source *bytes, bool is_mapped)
{
	uint8_t headers[PE_HEADERS_SIZE];

	*image = (struct pe_image){ .bytes = *bytes, .is_mapped = is_mapped };
	/* What follows the headers of a mapped image need not be readable. */
	return pe_parse(&image->pe, 0, byte_source_peek(bytes, 0, headers, USUAL_HEADERS_SIZE)) ||
	       pe_parse(&image->pe, 0, byte_source_peek(bytes, 0, headers, sizeof(headers)));
}

struct byte_source pe_image_slice(const struct pe_image *image, uint32_t address, uint32_t size)
{
	uint64_t position = image->is_mapped ? address : pe_offset_of(&image->pe, address);

	return byte_source_slice(&image->bytes, position, position ? size : 0);
}

struct byte_source pe_image_metadata(const struct pe_image *image)
{
	uint32_t place[2];
	struct byte_source header =
		pe_image_slice(image, image->pe.cli_header, CLI_METADATA_OFFSET + sizeof(place));

	byte_source_read(&header, CLI_METADATA_OFFSET, place, sizeof(place));
	return pe_image_slice(image, place[0], place[1]);
}
