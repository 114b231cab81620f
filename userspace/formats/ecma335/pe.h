/* The headers of a PE file (ECMA-335, II.25), which is untrusted. Addresses are relative to it. */
#pragma once

#include "formats/ecma335/byte_source.h"

#define PE_HEADERS_SIZE 4096
#define PE_MAX_SECTIONS 16

struct pe_file {
	uint64_t base; /* where it starts in its file, which may be a bundle of many */
	uint16_t machine;
	uint32_t function_table;
	uint32_t function_table_size;
	uint32_t debug_directory;
	uint32_t debug_directory_size;
	uint32_t cli_header;
	uint32_t section_count;
	struct pe_section {
		uint32_t address;
		uint32_t size;
		uint32_t offset;
	} sections[PE_MAX_SECTIONS];
};

/* `headers` holds the file's bytes from `base` on. False if they are not those of a PE file. */
bool pe_parse(struct pe_file *pe, uint64_t base, struct cursor headers);
/* The file offset of an address, or 0. */
uint64_t pe_offset_of(const struct pe_file *pe, uint32_t address);
bool pe_read(const struct pe_file *pe, int fd, uint32_t address, void *out, size_t size);

/* A PE file as a process holds it: with each section at its address, or else as it is on disk. */
struct pe_image {
	struct pe_file pe;
	struct byte_source bytes;
	bool is_mapped;
};

bool pe_image_parse(struct pe_image *image, const struct byte_source *bytes, bool is_mapped);
/* Empty unless the image holds all of it. */
struct byte_source pe_image_slice(const struct pe_image *image, uint32_t address, uint32_t size);
struct byte_source pe_image_metadata(const struct pe_image *image);
