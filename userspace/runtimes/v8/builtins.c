#include "runtimes/v8/builtins.h"

#include <errno.h>

#define MAX_BUILTINS 8192
#define MIN_BUILTINS 1024
#define MAX_BLOB_SIZE (16 << 20)
#define MAX_BUILTIN_NAME 128
#define CODE_ALIGNMENT 32
#define FIRST_BUILTIN "DeoptimizationEntry_Eager"
#define MAX_VARIABLES_SIZE (8 << 20)
#define NEIGHBOURS 8   /* words between the variables that point at the blob and at its data */
#define BLOB_HASHES 24 /* bytes before the table of extents */
#define PROBED_ROWS 16
#define MAX_EXTENT_WORDS 8
#define SCANNED_PIECE (128 << 10)
#define SCANNED_OVERLAP 1024
#define MAX_SCANNED_SIZE (96 << 20)

/* A row of the table of names. */
struct builtin_row {
	uint64_t name;
	uint32_t kind;
	uint32_t padding;
	uint64_t detail;
};

struct search {
	struct v8_builtins *builtins;
	const struct runtime_image *image;
	struct memory *memory;
	struct extent text;
	struct extent constants;
	uint64_t data; /* the blob's */
	uint64_t rows;
	bool has_sizes;
};

/* The length of a row of extents in words, or 0. Each row starts with an offset and a size. */
static size_t probe_extents(const struct search *search, uint64_t data)
{
	uint32_t words[MAX_EXTENT_WORDS * PROBED_ROWS];

	if (image_read(search->image, data + BLOB_HASHES, words, sizeof(words)) != sizeof(words))
		return 0;
	for (size_t stride = 3; stride <= MAX_EXTENT_WORDS; stride++) {
		size_t row = 0;

		while (row < PROBED_ROWS && words[row * stride] % CODE_ALIGNMENT == 0 &&
		       words[row * stride] < MAX_BLOB_SIZE && words[row * stride + 1] &&
		       words[row * stride + 1] < MAX_BLOB_SIZE &&
		       (!row || words[row * stride] != words[(row - 1) * stride]))
			row++;
		if (row == PROBED_ROWS)
			return stride;
	}
	return 0;
}

static int compare_builtins(const void *a, const void *b)
{
	return compare_u64(((const struct v8_builtin *)a)->offset,
			   ((const struct v8_builtin *)b)->offset);
}

/* Two neighbouring variables point at the blob and at its data. */
static size_t find_blob(struct search *search)
{
	struct extent variables = image_section(search->image, ".bss");
	size_t count =
		min_u64(variables.end - variables.start, MAX_VARIABLES_SIZE) / sizeof(uint64_t);
	cleanup_free uint64_t *words = calloc(count + 1, sizeof(*words));

	if (!words || !memory_read(search->memory, variables.start, words, count * sizeof(*words)))
		return 0;
	for (size_t i = 0; i < count; i++) {
		if (!extent_holds(search->text, words[i]) || words[i] % CODE_ALIGNMENT)
			continue;
		for (size_t j = i - min_u64(i, NEIGHBOURS); j < min_u64(i + NEIGHBOURS, count);
		     j++) {
			size_t stride = extent_holds(search->constants, words[j])
						? probe_extents(search, words[j])
						: 0;

			if (stride) {
				search->builtins->blob.start = words[i];
				search->data = words[j];
				return stride;
			}
		}
	}
	return 0;
}

static bool is_row(const struct search *search, const struct builtin_row *row)
{
	return extent_holds(search->constants, row->name) && row->kind < 16;
}

static void scan_for_rows(struct search *search, const uint8_t *bytes, size_t size,
			  uint64_t address)
{
	struct builtin_row rows[PROBED_ROWS];

	for (size_t at = 0; !search->rows && at + sizeof(rows) <= size; at += sizeof(uint64_t)) {
		size_t count = 0;

		do
			memcpy(&rows[count], bytes + at + count * sizeof(*rows), sizeof(*rows));
		while (is_row(search, &rows[count]) && ++count < PROBED_ROWS);

		char name[sizeof(FIRST_BUILTIN)] = "";

		if (count == PROBED_ROWS &&
		    image_read(search->image, rows[0].name, name, sizeof(name)) &&
		    memcmp(name, FIRST_BUILTIN, sizeof(name)) == 0)
			search->rows = address + at;
	}
}

/* The table starts with the prefixes and the breakpoints, once for each width of operand. */
static void scan_for_sizes(struct search *search, const uint8_t *bytes, size_t size)
{
	static const uint8_t starts[][8] = {
		{ 1, 1, 1, 1, 1, 2, 3, 4 },
		{ 1, 1, 1, 1, 1, 3, 5, 7 },
		{ 1, 1, 1, 1, 1, 5, 9, 13 },
	};
	struct v8_bytecode_sizes *sizes = &search->builtins->bytecode_sizes;
	const uint8_t *end = bytes + size;

	for (const uint8_t *first = bytes;
	     !search->has_sizes &&
	     (first = memmem(first, end - first, starts[0], sizeof(*starts))) &&
	     first + sizeof(*sizes) <= end;
	     first++) {
		const uint8_t *second = memmem(first, sizeof(*sizes->bytes) + sizeof(*starts),
					       starts[1], sizeof(*starts));

		search->has_sizes = second && memcmp(second + (second - first), starts[2],
						     sizeof(*starts)) == 0;
		for (size_t i = 0; search->has_sizes && i < ARRAY_SIZE(starts); i++)
			memcpy(sizes->bytes[i], first + i * (second - first), second - first);
	}
}

/* The tables lie within a few megabytes of the blob's data, among far more that is not V8's. */
static void scan_constants(struct search *search, uint8_t *piece)
{
	uint64_t middle = search->data - search->data % sizeof(uint64_t);

	for (uint64_t i = 0; i < MAX_SCANNED_SIZE / SCANNED_PIECE; i++) {
		uint64_t distance = (i + 1) / 2 * SCANNED_PIECE;
		uint64_t at = i % 2 ? middle - distance : middle + distance;

		if (search->rows && search->has_sizes)
			return;
		if (at + SCANNED_PIECE <= search->constants.start || at >= search->constants.end)
			continue;
		at = max_u64(at, search->constants.start);

		size_t size = image_read(search->image, at, piece, SCANNED_PIECE + SCANNED_OVERLAP);

		scan_for_rows(search, piece, size, at);
		scan_for_sizes(search, piece, size);
	}
}

/* In position-independent code, only the process has the pointers to the names. */
static void scan_relocated(struct search *search, uint8_t *piece)
{
	struct extent section = image_section(search->image, ".data.rel.ro");
	uint64_t end = min_u64(section.end, section.start + MAX_VARIABLES_SIZE);

	for (uint64_t at = section.start; !search->rows && at < end; at += SCANNED_PIECE) {
		size_t size = min_u64(SCANNED_PIECE + SCANNED_OVERLAP, end - at);

		if (memory_read(search->memory, at, piece, size))
			scan_for_rows(search, piece, size, at);
	}
}

/* Neither table gives its length. The list ends where either stops making sense. */
static void read_list(struct search *search, size_t stride)
{
	struct v8_builtins *builtins = search->builtins;
	struct builtin_row row;
	uint32_t extent[2];

	memory_start_caching(search->memory);
	for (uint64_t i = 0; i < MAX_BUILTINS; i++) {
		uint32_t name = builtins->names.size;

		if (!memory_read(search->memory, search->rows + i * sizeof(row), &row,
				 sizeof(row)) ||
		    !is_row(search, &row) ||
		    !memory_read(search->memory,
				 search->data + BLOB_HASHES + i * stride * sizeof(*extent), extent,
				 sizeof(extent)) ||
		    extent[0] % CODE_ALIGNMENT || (uint64_t)extent[0] + extent[1] > MAX_BLOB_SIZE ||
		    !memory_string(search->memory, row.name, MAX_BUILTIN_NAME, &builtins->names) ||
		    !vector_push(&builtins->list,
				 (struct v8_builtin){ extent[0], extent[1], name }))
			break;
		buffer_u8(&builtins->names, '\0');
	}
	memory_stop_caching(search->memory);
}

/* Builtins follow each other with a little padding, which proves that the table is theirs. */
static bool is_contiguous(struct v8_builtins *builtins)
{
	uint64_t end = 0;

	vector_sort(&builtins->list, compare_builtins);
	vector_for_each(builtin, &builtins->list) {
		if (builtin->offset - end > MEMORY_PAGE_SIZE)
			return false;
		end = builtin->offset + builtin->size;
	}
	builtins->blob.end = builtins->blob.start + end;
	return builtins->list.count >= MIN_BUILTINS;
}

struct target_error *v8_builtins_load(struct v8_builtins *builtins,
				      const struct runtime_image *image, struct memory *memory)
{
	struct search search = { builtins, image, memory, image_section(image, ".text"),
				 image_section(image, ".rodata") };
	size_t stride = find_blob(&search);

	if (!stride && search.text.end)
		return target_error_create(EAGAIN, "V8 is starting");
	cleanup_free uint8_t *piece = malloc(SCANNED_PIECE + SCANNED_OVERLAP);

	if (!piece)
		return target_error_for_shortage(ENOMEM);
	scan_relocated(&search, piece);
	scan_constants(&search, piece);
	if (search.rows)
		read_list(&search, stride);
	if (!is_contiguous(builtins) || builtins->names.failed ||
	    !image_read(image, builtins->blob.start, builtins->first_bytes,
			sizeof(builtins->first_bytes)))
		return target_error_create(0, V8_UNKNOWN_BUILD
					   "its builtins were not found" V8_REMEDY);
	return NULL;
}

void v8_builtins_deinit(struct v8_builtins *builtins)
{
	vector_deinit(&builtins->list);
	buffer_deinit(&builtins->names);
}

uint64_t v8_blob_at(struct v8_builtins *builtins, struct memory *memory, uint64_t address)
{
	uint8_t bytes[sizeof(builtins->first_bytes)];

	if (extent_holds(builtins->blob, address))
		return builtins->blob.start;
	for (uint64_t *copy = builtins->copies; copy < builtins->copies + V8_BLOB_COPIES; copy++) {
		if (!*copy || address - *copy >= builtins->blob.end - builtins->blob.start)
			continue;
		/* A worker's copy ends with it. Where nothing can be read, nothing else has come.
		 */
		if (!memory_read(memory, *copy, bytes, sizeof(bytes)) ||
		    memcmp(bytes, builtins->first_bytes, sizeof(bytes)) == 0)
			return *copy;
		*copy = 0;
	}
	return 0;
}

uint64_t v8_blob_search(struct v8_builtins *builtins, struct memory *memory, uint64_t address)
{
	uint8_t bytes[sizeof(builtins->first_bytes)];

	for (uint64_t start = address - address % MEMORY_PAGE_SIZE;
	     address - start < builtins->blob.end - builtins->blob.start &&
	     memory_read(memory, start, bytes, sizeof(bytes));
	     start -= MEMORY_PAGE_SIZE) {
		if (memcmp(bytes, builtins->first_bytes, sizeof(bytes)) == 0)
			return builtins->copies[builtins->copy_count++ % V8_BLOB_COPIES] = start;
	}
	return 0;
}

const struct v8_builtin *v8_builtin_at(const struct v8_builtins *builtins, uint64_t offset)
{
	const struct v8_builtin *first = builtins->list.items;

	for (size_t count = builtins->list.count; count > 1; count -= count / 2) {
		if (first[count / 2].offset <= offset)
			first += count / 2;
	}
	return offset - first->offset < first->size ? first : NULL;
}
