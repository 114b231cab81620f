#include "runtimes/dotnet/image.h"

#include "formats/ecma335/ready_to_run.h"

#define BUNDLE_ALIGNMENT 16
#define CLI_NATIVE_HEADER_OFFSET 64

#define MAX_TABLE_SIZE (64 << 20)
#define MAX_FUNCLETS 4096

/* ReadyToRun marks the operating system in the machine field. */
#define LINUX_X86_64 (0x8664 ^ 0x7b79)
#define LINUX_ARM64 (0xaa64 ^ 0x7b79)

struct image {
	struct pe_file pe;
	/* The start, on x86-64 the end, and the unwind data of each function, sorted by start. */
	uint32_t *functions;
	uint32_t function_count;
	bool has_ends;
};

/* A method's main body or one of its funclets, which follow it without a gap. */
struct function {
	uint32_t start;
	uint32_t end;
	uint32_t unwind_data;
};

/* Searches the page at `offset`, from its end. */
static bool find_headers(struct image *image, int fd, uint64_t offset)
{
	uint8_t bytes[2 * PE_HEADERS_SIZE];
	ssize_t count = pread(fd, bytes, sizeof(bytes), (off_t)offset);

	for (ssize_t at = PE_HEADERS_SIZE - BUNDLE_ALIGNMENT; at >= 0; at -= BUNDLE_ALIGNMENT) {
		if (at < count &&
		    pe_parse(&image->pe, offset + at, cursor_over(bytes + at, count - at)) &&
		    (image->pe.machine == LINUX_X86_64 || image->pe.machine == LINUX_ARM64))
			return true;
	}
	return false;
}

struct error *image_create(int fd, uint64_t mapped_offset, struct image **out)
{
	OWNED(image) image = calloc(1, sizeof(*image));

	TRY_ALLOC(image);
	*out = NULL;
	/* Code is the first section, so in a bundle the headers are at most a page before it. */
	if (!find_headers(image, fd, 0) && !find_headers(image, fd, mapped_offset) &&
	    !find_headers(image, fd, mapped_offset - PE_HEADERS_SIZE))
		return NULL;

	uint32_t size = image->pe.function_table_size;

	image->has_ends = image->pe.machine == LINUX_X86_64;
	if (!size || size > MAX_TABLE_SIZE)
		return NULL;
	TRY_ALLOC(image->functions = malloc(size));
	image->function_count = size / sizeof(uint32_t) / (2 + image->has_ends);
	if (pe_read(&image->pe, fd, image->pe.function_table, image->functions, size))
		*out = take(image);
	return NULL;
}

void image_destroy(struct image *image)
{
	if (image)
		free(image->functions);
	free(image);
}

size_t image_memory(const struct image *image)
{
	return image ? image->function_count * sizeof(struct function) : 0;
}

static const uint32_t *entry_at(const struct image *image, size_t index)
{
	return &image->functions[index * (2 + image->has_ends)];
}

static struct function function_at(const struct image *image, int fd, size_t index)
{
	const uint32_t *entry = entry_at(image, index);
	uint32_t header = 0;

	if (image->has_ends)
		return (struct function){ entry[0], entry[1], entry[2] };
	pe_read(&image->pe, fd, entry[1], &header, sizeof(header));
	return (struct function){ entry[0], entry[0] + (header & 0x3ffff) * 4, entry[1] };
}

/* The collector's data follows Windows-style unwind codes and a handler's address. */
static uint32_t find_gc_info(const struct image *image, int fd, uint32_t unwind_data)
{
	uint32_t header[2] = {};

	pe_read(&image->pe, fd, unwind_data, header, sizeof(header));
	if (image->has_ends)
		return unwind_data + 4 + align_up(2 * (uint64_t)(header[0] >> 16 & 0xff), 4) + 4;

	bool is_extended = header[0] >> 22 == 0;
	bool has_scopes = !(header[0] >> 21 & 1);
	uint32_t scopes = is_extended ? header[1] & 0xffff : header[0] >> 22 & 0x1f;
	uint32_t code_words = is_extended ? header[1] >> 16 & 0xff : header[0] >> 27;

	return unwind_data + 4 * (1 + is_extended + has_scopes * scopes + code_words + 1);
}

/* The GC info's header has the length of all the method's code. Before .NET 10 a return kind
 * precedes it. */
static uint32_t decode_code_length(const struct image *image, uint64_t bits, bool has_return_kind)
{
	bool is_fat = bits & 1;
	uint32_t length = 0;

	bits >>= is_fat ? 11 + 4 * has_return_kind : 2 + 2 * has_return_kind;
	for (int shift = 0; shift < 32; shift += 8, bits >>= 9) {
		length |= (uint32_t)(bits & 0xff) << shift;
		if (!(bits & 0x100))
			break;
	}
	return image->has_ends ? length : length * 4;
}

/* A length counts only if a function ends there, which also tells the two encodings apart. */
static uint32_t measure(const struct image *image, int fd, size_t index)
{
	struct function body = function_at(image, fd, index);
	size_t limit = min_u64(image->function_count, index + MAX_FUNCLETS);
	uint32_t end = body.end;
	uint64_t bits = 0;

	if (index + 1 < limit && *entry_at(image, index + 1) == end)
		pe_read(&image->pe, fd, find_gc_info(image, fd, body.unwind_data), &bits,
			sizeof(bits));
	uint32_t newer = decode_code_length(image, bits, false);
	uint32_t older = decode_code_length(image, bits, true);

	while (end - body.start < max_u64(newer, older) &&
	       end - body.start != min_u64(newer, older) && ++index < limit &&
	       *entry_at(image, index) == end)
		end = function_at(image, fd, index).end;
	if (end - body.start != newer && end - body.start != older)
		end = body.end;
	return end > body.start ? end - body.start : 0;
}

uint32_t image_method_size(const struct image *image, int fd, uint64_t offset)
{
	uint64_t address = UINT64_MAX;
	size_t low = 0;
	size_t high = image->function_count;

	for (uint32_t i = 0; i < image->pe.section_count; i++) {
		uint64_t within = offset - image->pe.base - image->pe.sections[i].offset;

		if (within < image->pe.sections[i].size)
			address = image->pe.sections[i].address + within;
	}
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (*entry_at(image, middle) == address)
			return measure(image, fd, middle);
		if (*entry_at(image, middle) < address)
			low = middle + 1;
		else
			high = middle;
	}
	return 0;
}

bool image_read_entry_points(const struct image *image, int fd, struct buffer *out)
{
	struct pe_image file = { image->pe, byte_source_of_file(&fd, INT64_MAX) };
	uint32_t header;

	if (!pe_read(&image->pe, fd, image->pe.cli_header + CLI_NATIVE_HEADER_OFFSET, &header,
		     sizeof(header)))
		return false;

	struct byte_source table = ready_to_run_section(&file, header, READY_TO_RUN_ENTRY_POINTS);

	return !byte_source_load(&table, MAX_TABLE_SIZE, out).failed;
}

uint64_t image_method_offset(const struct image *image, const struct buffer *entry_points,
			     uint32_t method)
{
	struct byte_source table = byte_source_over(entry_points->data, entry_points->size);
	uint64_t position;

	if (!native_array_find(&table, method, &position))
		return 0;

	/* The low bits say whether fixups follow. */
	uint32_t element = native_number(&table, &position);
	uint32_t function = element >> (element & 1 ? 2 : 1);

	if (position > table.size || function >= image->function_count)
		return 0;
	return pe_offset_of(&image->pe, *entry_at(image, function));
}
