#include "runtimes/dotnet/tables/layout.h"

#include <string.h>

#define MAX_DATA_SIZE (4 << 20)
#define MAX_DESCRIPTOR_SIZE (256 << 10)
#define VERSION_MARK "@(#)Version "
#define DESCRIPTOR_MAGIC "DNCCDAC"
#define FIRST_WITH_WHOLE_DESCRIPTOR 10
#define UNREAD "so its methods are named only in a launch, or with -p or --attach"

/* Measured on x86-64. */
static const struct clr_layout layouts[] = {
	{ .version = 8,
	  .method_size = 8,
	  .module_allocator = 248,
	  .module_file = 272,
	  .module_flags = 280,
	  .module_ready_to_run = 1152,
	  .module_dynamic_metadata = 1688,
	  .image_loaded_layout = 120,
	  .ready_to_run_entry_points = 432,
	  .allocator_serial = 2136,
	  .domain_slot = 21,
	  .domain_versions = 2520 },
	{ .version = 9,
	  .method_size = 16,
	  .module_allocator = 248,
	  .module_file = 280,
	  .module_flags = 296,
	  .module_ready_to_run = 984,
	  .module_dynamic_metadata = 1120,
	  .image_loaded_layout = 120,
	  .ready_to_run_entry_points = 432,
	  .allocator_serial = 2456 },
	{ .version = 10,
	  .method_size = 16,
	  .module_allocator = 176,
	  .module_file = 216,
	  .module_flags = 232,
	  .module_ready_to_run = 704,
	  .module_dynamic_metadata = 840,
	  .image_loaded_layout = 128,
	  .ready_to_run_entry_points = 360,
	  .allocator_serial = 1856 },
};

static const struct described_field {
	const char *type;
	const char *field;
	size_t place;
	uint32_t distance; /* from the field that is described to the one that is wanted */
} described_fields[] = {
	{ "Module", "LoaderAllocator", offsetof(struct clr_layout, module_allocator) },
	{ "Module", "PEAssembly", offsetof(struct clr_layout, module_file) },
	{ "Module", "Flags", offsetof(struct clr_layout, module_flags) },
	{ "Module", "ReadyToRunInfo", offsetof(struct clr_layout, module_ready_to_run) },
	{ "Module", "DynamicMetadata", offsetof(struct clr_layout, module_dynamic_metadata) },
	{ "LoaderAllocator", "ReferenceCount", offsetof(struct clr_layout, allocator_serial), 16 },
	{ "PEImage", "LoadedImageLayout", offsetof(struct clr_layout, image_loaded_layout) },
	{ "ReadyToRunInfo", "EntryPointToMethodDescMap",
	  offsetof(struct clr_layout, ready_to_run_entry_points) },
};

/* The major version, or 0. */
static uint32_t find_version(const struct elf_file *file)
{
	CLEANUP(buffer_deinit) struct buffer data = {};

	if (!elf_file_read_section(file, ".data", MAX_DATA_SIZE, &data))
		return 0;
	buffer_u8(&data, '\0');

	const char *mark =
		data.failed ? NULL
			    : memmem(data.data, data.size, VERSION_MARK, strlen(VERSION_MARK));

	return mark ? strtoul(mark + strlen(VERSION_MARK), NULL, 10) : 0;
}

/* The descriptor's JSON, for free(). NULL if there is none, as in a single-file program. */
static char *read_descriptor(const struct runtime_image *image, struct memory *memory)
{
	struct {
		char magic[8];
		uint32_t flags;
		uint32_t size;
		uint64_t text;
	} header;

	if (!memory_read(memory, image_export(image, "DotNetRuntimeContractDescriptor").start,
			 &header, sizeof(header)) ||
	    memcmp(header.magic, DESCRIPTOR_MAGIC, sizeof(header.magic)) != 0 ||
	    header.size > MAX_DESCRIPTOR_SIZE)
		return NULL;

	char *text = calloc(1, header.size + 1);

	if (text)
		memory_read(memory, header.text, text, header.size);
	return text;
}

/* A type is "TYPE":{"FIELD":OFFSET,...}, with no spaces. An offset may come as [OFFSET,"TYPE"]. */
static void read_offset(const char *descriptor, const struct described_field *row,
			struct clr_layout *layout)
{
	char key[64];

	snprintf(key, sizeof(key), "\"%s\":{", row->type);
	const char *start = strstr(descriptor, key);
	int length = snprintf(key, sizeof(key), "\"%s\":", row->field);
	const char *found = start ? memmem(start, strcspn(start, "}"), key, length) : NULL;

	if (found)
		*(uint32_t *)((char *)layout + row->place) =
			strtoul(found + length + (found[length] == '['), NULL, 10) + row->distance;
}

struct target_error *clr_layout_find(const struct runtime_image *image, struct memory *memory,
				     struct clr_layout *layout)
{
	cleanup_free char *descriptor = read_descriptor(image, memory);
	uint32_t version = find_version(image->file);

	*layout = (struct clr_layout){};
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
		if (layouts[i].version == version)
			*layout = layouts[i];
	}
	if (!layout->version)
		return target_error_create(0, "its runtime is not .NET 8, 9 or 10, " UNREAD);
	if (image->file->header.e_machine != EM_X86_64 &&
	    (!descriptor || version < FIRST_WITH_WHOLE_DESCRIPTOR))
		return target_error_create(0, "this build of .NET is read only on x86-64, " UNREAD);
	for (size_t i = 0; descriptor && i < ARRAY_SIZE(described_fields); i++)
		read_offset(descriptor, &described_fields[i], layout);
	return NULL;
}
