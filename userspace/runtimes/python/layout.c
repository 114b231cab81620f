#include "runtimes/python/layout.h"

#include <string.h>

#include "bpf/abi/walker.h"

#define FIRST_MINOR 8
#define FIRST_DESCRIBED_MINOR 13
#define LARGEST_OFFSET 1024
#define TABLE_WORDS 80

/* These versions get only security fixes, so their layouts are final. */
static const struct python_layout fixed_layouts[FIRST_DESCRIBED_MINOR - FIRST_MINOR] = {
	{ 8, 16, 48, 72, 2, { 24, 176 }, { 24, 32, 104 }, { 40, 104, 112, 120, 176 } },
	{ 9, 16, 48, 72, 2, { 24, 176 }, { 24, 32, 104 }, { 40, 104, 112, 120, 176 } },
	{ 10, 16, 48, 72, 2, { 24, 176 }, { 24, 32, 96 }, { 40, 104, 112, 120, 176 } },
	{ 11, 16, 48, 72, 2, { 56, 152 }, { 48, 32, 56, 68 }, { 72, 112, 128, 136, 184 } },
	{ 12, 16, 40, 56, 2, { 56 }, { 8, 0, 56, 70 }, { 68, 112, 128, 136, 192 } },
};

/* Later ones open _PyRuntime with a table of offsets. These are indices of its words. */
static const struct table_shape {
	uint8_t top_frame;
	uint8_t frame;
	uint8_t code;
} table_shapes[PYTHON_LAST_MINOR + 1 - FIRST_DESCRIBED_MINOR] = {
	{ 23, 28, 34 },
	{ 26, 31, 39 },
	{ 26, 39, 47 },
};

static uint32_t find_minor_version(const struct runtime_image *image)
{
	uint32_t version = 0;

	if (image_export(image, "Py_Version").start) {
		image_read(image, image_export(image, "Py_Version").start, &version,
			   sizeof(version));
		return version >> 24 == 3 ? version >> 16 & 0xff : 0;
	}
	/* Each of these functions was new in its version. */
	if (image_export(image, "PyIter_Send").start)
		return 10;
	if (image_export(image, "PyCMethod_New").start)
		return 9;
	return image_export(image, "PyCode_NewWithPosOnlyArgs").start ? 8 : 0;
}

static bool read_table(const struct runtime_image *image, uint32_t minor,
		       struct python_layout *layout)
{
	const struct table_shape *shape = &table_shapes[minor - FIRST_DESCRIBED_MINOR];
	uint64_t table[TABLE_WORDS] = {};

	image_read(image, image_export(image, "_PyRuntime").start, table, sizeof(table));
	if (memcmp(table, "xdebugpy", sizeof(*table)) != 0 || (table[1] >> 16 & 0xff) != minor)
		return false;
	const uint64_t *frame = &table[shape->frame];
	const uint64_t *code = &table[shape->code];
	bool is_free_threaded = table[2];
	bool has_copies = is_free_threaded && minor >= 14;
	uint32_t header = is_free_threaded ? 32 : 16;

	*layout = (struct python_layout){
		.minor = minor,
		.header = header,
		.ascii_header = header + 24,
		.wide_header = header + 40,
		.kind_bit = has_copies ? 8 : 2,
		.thread.top = table[shape->top_frame],
		.frame = { frame[1], frame[2], frame[3], frame[5], has_copies ? frame[7] : 0 },
		.code = { code[5], code[1], code[3], code[4], code[9], has_copies ? code[10] : 0 },
	};
	/* The table starts each struct with its size, which shows if it has another shape. */
	return layout->thread.top < LARGEST_OFFSET && frame[0] == frame[4] + sizeof(uint64_t) &&
	       frame[5] < frame[4] && code[0] < LARGEST_OFFSET && code[9] < code[0] &&
	       code[5] < code[1] && code[1] < code[3] && code[3] < code[4] && code[4] < code[9] &&
	       python_fixed_size(layout) <= WALKER_HASHED_BYTES;
}

/* A fork of CPython, or a build that traces references, has other sizes. */
static bool has_size(const struct runtime_image *image, const struct python_layout *layout,
		     const char *type, uint64_t expected)
{
	uint64_t size = 0;

	image_read(image, image_export(image, type).start + layout->header + 16, &size,
		   sizeof(size));
	return size == expected;
}

struct target_error *python_layout_find(const struct runtime_image *image,
					struct python_layout *layout)
{
	uint32_t minor = layout->minor = find_minor_version(image);

	if (minor < FIRST_MINOR || minor > PYTHON_LAST_MINOR)
		return target_error_create(0,
					   "its Python functions are not shown, as mixprof reads "
					   "only CPython 3.%d to 3.%d",
					   FIRST_MINOR, PYTHON_LAST_MINOR);
	if (minor < FIRST_DESCRIBED_MINOR)
		*layout = fixed_layouts[minor - FIRST_MINOR];
	if ((minor >= FIRST_DESCRIBED_MINOR && !read_table(image, minor, layout)) ||
	    !has_size(image, layout, "PyCode_Type", layout->code.size) ||
	    !has_size(image, layout, "PyUnicode_Type", layout->wide_header + sizeof(uint64_t)))
		return target_error_create(0,
					   "its Python functions are not shown, as this build of "
					   "3.%u has an unknown layout; use a release of CPython",
					   minor);
	return NULL;
}
