#include "runtimes/dotnet/tables/modules.h"

#define FILE_IMAGE 8
#define LAYOUT_IS_MAPPED 1

struct image_layout {
	uint64_t virtual_table;
	uint64_t base;
	uint32_t size;
	uint32_t flags;
};

/* .NET 8's SBuffer. */
struct sized_buffer {
	uint32_t size;
	uint32_t capacity;
	uint64_t flags;
	uint64_t bytes;
};

/* The runtime saves a copy for debuggers whenever it loads one of the module's types. */
static struct byte_source find_emitted_metadata(struct clr_process *clr, uint64_t module)
{
	uint64_t copy = memory_u64(clr->memory, module + clr->layout.module_dynamic_metadata);
	struct sized_buffer buffer;

	if (clr->layout.version > 8)
		return clr_bytes(clr, copy + sizeof(uint32_t), memory_u32(clr->memory, copy),
				 false);
	memory_read(clr->memory, copy, &buffer, sizeof(buffer));
	return clr_bytes(clr, buffer.bytes, buffer.size, false);
}

static bool open_image(struct clr_process *clr, uint64_t image, bool is_permanent,
		       struct pe_image *out)
{
	struct image_layout layout;

	memory_read(clr->memory, memory_u64(clr->memory, image + clr->layout.image_loaded_layout),
		    &layout, sizeof(layout));

	struct byte_source bytes = clr_bytes(clr, layout.base, layout.size, is_permanent);

	return pe_image_parse(out, &bytes, layout.flags & LAYOUT_IS_MAPPED);
}

static struct clr_module *remember(struct clr_process *clr, uint64_t address,
				   struct clr_module *module)
{
	cleanup_free struct clr_module *copy = malloc(sizeof(*copy));

	if (!copy || !clr_hold_memory(clr, sizeof(*copy)) ||
	    !hash_map_put(&clr->modules, address, copy))
		return module;
	*copy = *module;
	copy->is_remembered = true;
	return take(copy);
}

struct clr_module *clr_module_open(struct clr_process *clr, uint64_t address, bool is_permanent,
				   struct clr_module *scratch)
{
	struct clr_module *known = hash_map_get(&clr->modules, address);

	if (known)
		return known;

	uint64_t file = memory_u64(clr->memory, address + clr->layout.module_file);
	uint64_t image = memory_u64(clr->memory, file + FILE_IMAGE);

	*scratch = (struct clr_module){};
	if (image && !open_image(clr, image, is_permanent, &scratch->image))
		return NULL;

	struct byte_source root =
		image ? pe_image_metadata(&scratch->image) : find_emitted_metadata(clr, address);

	if (!metadata_parse(&scratch->metadata, &root))
		return NULL;
	return image && is_permanent ? remember(clr, address, scratch) : scratch;
}

void clr_forget_modules(struct clr_process *clr)
{
	hash_map_for_each(entry, &clr->modules)
		buffer_deinit(&((struct clr_module *)entry->pointer)->embedded_pdb);
	hash_map_free_all(&clr->modules);
}
