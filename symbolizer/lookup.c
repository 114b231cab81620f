/* The half of symbolizer.h that answers questions. */
#include "symbolizer/kernel/running.h"
#include "symbolizer/state.h"
#include "symbolizer/symbolizer.h"
#include "target/memory.h"

#define MAX_GUESSES 32 /* made ahead; a new site wastes them */
#define UNMAPPED_SCOPE 0
#define UNUSED_SCOPE UINT64_MAX /* no site has it */

/* A run of addresses whose sites are all in one scope. */
struct region {
	uint64_t start;
	uint64_t size;
	uint64_t bias; /* an address minus its offset */
	uint64_t scope;
	struct method *method;
	const struct mapping *mapping; /* NULL inside a method */
};

static struct address_space *space_at(const struct symbolizer *symbolizer, int pid, uint64_t time)
{
	struct address_space *space = space_find(&symbolizer->spaces, pid);

	return space && time >= space->born_time ? space : NULL;
}

static bool needs_own_module(const struct module_entry *entry)
{
	return entry->module.unnamed_cause == UNNAMED_JIT && !entry->is_defined;
}

static uint64_t scope_of(const struct symbolizer *symbolizer, const struct address_space *space,
			 const struct module_entry *entry)
{
	/* Its sites have no names, so they must not be found while there is a chance of better. */
	if (entry->has_failed && module_is_worth_opening(&symbolizer->modules, entry, space->pid))
		return UNUSED_SCOPE;
	if (needs_own_module(entry))
		entry = space_own_module(space, &entry->module);
	return entry ? entry->scope : UNUSED_SCOPE;
}

static struct region find_region(const struct symbolizer *symbolizer, struct address_space *space,
				 uint64_t time, uint64_t address)
{
	struct region region = { .start = address, .size = 1, .scope = UNMAPPED_SCOPE };
	bool has_code = space && code_table_count(&space->code);
	struct range piece;

	if (has_code)
		region.method = code_table_find(&space->code, time, address, address + 1, &piece);
	if (region.method) {
		region.scope = method_id(region.method);
		return region;
	}
	const struct mapping *mapping = space ? space_find_mapping(space, time, address) : NULL;

	if (!mapping)
		return region;
	region.mapping = mapping;
	region.bias = mapping->start - mapping->offset;
	region.scope = scope_of(symbolizer, space, module_entry_of(mapping->module));
	if (!has_code || !range_map_first(&space->code.ranges, mapping->start, mapping->end)) {
		region.start = mapping->start;
		region.size = mapping->end - mapping->start;
	}
	return region;
}

/* A recording knows its own modules by build-id alone. Without one, a file could be any version. */
static bool is_unverified(const struct symbolizer *symbolizer, const struct module_entry *entry)
{
	return entry->is_defined && !entry->module.build_id.size && !symbolizer->options.symfs;
}

static const struct symbol *find_symbol(struct symbolizer *symbolizer, struct address_space *space,
					struct module_entry *entry, uint64_t offset)
{
	const struct symbol *defined = module_defined_symbol(entry, offset);

	if (defined)
		return defined;
	/* The recording may yet define a symbol here. */
	if (entry->is_defined)
		unnamed_sites_add(&entry->unnamed, offset);
	if (entry->kernel.data)
		return kernel_find_symbol(&symbolizer->kernel, entry, offset);
	if (is_unverified(symbolizer, entry) ||
	    !space_open_module(&symbolizer->spaces, space, entry))
		return NULL;
	return module_file_symbol(&symbolizer->modules, entry, offset);
}

static uint32_t add_site(struct symbolizer *symbolizer, struct address_space *space,
			 const struct region *region, uint64_t offset)
{
	struct site site = { .offset = offset, .scope = region->scope };
	struct module_entry *entry;
	struct symbol symbol;

	if (region->method) {
		entry = space->pid == KERNEL_PID ? symbolizer->modules.bpf
						 : symbolizer->modules.jit;
		symbol = method_use_symbol(region->method);
		site.symbol = &symbol;
	} else if (region->mapping) {
		entry = module_entry_of(region->mapping->module);
		site.symbol = find_symbol(symbolizer, space, entry, offset);
		if (!site.symbol && needs_own_module(entry))
			entry = space_await_name(&symbolizer->spaces, space, &entry->module,
						 offset);
		else if (!site.symbol)
			site.function_offset = module_function_offset(
				entry, offset, entry->file && !is_unverified(symbolizer, entry));
		if (!entry)
			return NO_SITE;
		site.scope = entry->scope;
	} else {
		return site_table_add(&symbolizer->sites, &site, UNMAPPED_SCOPE);
	}
	site.module = &entry->module;
	return site_table_add(&symbolizer->sites, &site, entry->scope);
}

const struct site_table *symbolizer_reserve_sites(struct symbolizer *symbolizer, size_t count)
{
	/* A scan of the kernel can give an address a second site. */
	site_table_reserve(&symbolizer->sites, 2 * count, symbolizer->options.memory_budget / 2);
	return &symbolizer->sites;
}

/* Stops before the first address outside the region, and returns how many it guessed. */
static size_t guess_sites(const struct site_table *sites, struct region region,
			  const uint64_t *addresses, size_t count, uint32_t *restrict site_ids)
{
	size_t i = 0;

	do
		site_ids[i] = site_table_guess(sites, region.scope, addresses[i] - region.bias);
	while (++i < count && addresses[i] - region.start < region.size);
	return i;
}

unsigned int symbolizer_resolve(struct symbolizer *symbolizer, int pid, uint64_t time,
				const uint64_t *addresses, size_t count, uint32_t *site_ids,
				const struct mapping **mappings)
{
	struct address_space *space = space_at(symbolizer, pid, time);
	const struct site_table *sites = &symbolizer->sites;
	unsigned int flaws = 0;

	assert(!symbolizer->late_code.count);
	for (size_t i = 0; i < count;) {
		struct region region = find_region(symbolizer, space, time, addresses[i]);
		size_t end = i + guess_sites(sites, region, addresses + i,
					     min_u64(count - i, MAX_GUESSES), site_ids + i);

		flaws |= region.method && method_is_ambiguous(region.method) ? FLAW_AMBIGUOUS : 0;
		for (; i < end; i++) {
			uint64_t offset = addresses[i] - region.bias;
			uint32_t id = site_table_find(sites, region.scope, offset, site_ids[i]);

			if (id == NO_SITE) {
				id = add_site(symbolizer, space, &region, offset);
				end = i; /* the region's scope may have changed */
			}
			site_ids[i] = id;
			mappings[i] = region.mapping;
			flaws |= sites->sites[id].symbol ? 0 : FLAW_UNNAMED;
		}
	}
	if (pid == KERNEL_PID && flaws && running_kernel_rescan(&symbolizer->kernel, time))
		return symbolizer_resolve(symbolizer, pid, time, addresses, count, site_ids,
					  mappings);
	return flaws;
}

const struct site *symbolizer_site(struct symbolizer *symbolizer, int pid, uint64_t time,
				   uint64_t address)
{
	const struct site_table *sites = symbolizer_reserve_sites(symbolizer, 1);
	const struct mapping *mapping;
	uint32_t id;

	symbolizer_resolve(symbolizer, pid, time, &address, 1, &id, &mapping);
	return &sites->sites[id];
}

static struct source_frame announced_line(const struct symbol *symbol, uint64_t offset)
{
	size_t low = partition_point(i, 0, symbol->line_count,
				     symbol->lines[i].offset <= offset - symbol->offset);

	/* The prologue counts as part of the first line. */
	const struct code_line *line = &symbol->lines[low ? low - 1 : 0];
	uint32_t number = line->line == LINE_IS_OFFSET ? offset - symbol->offset : line->line;

	return (struct source_frame){ .file = line->file, .line = number };
}

static bool file_has_symbol(struct symbolizer *symbolizer, struct module_entry *entry,
			    const struct site *site)
{
	const struct symbol *own = module_file_symbol(&symbolizer->modules, entry, site->offset);

	return own && site->symbol && own->offset == site->symbol->offset &&
	       own->size == site->symbol->size && strcmp(own->name, site->symbol->name) == 0;
}

size_t symbolizer_source_frames(struct symbolizer *symbolizer, const struct site *site,
				struct source_frame *out, size_t capacity)
{
	struct module_entry *entry =
		site->module ? hash_map_get(&symbolizer->modules.all, site->module->id) : NULL;
	const struct source_frame *found;
	size_t count = 0;

	out[0] = (struct source_frame){};
	if (site->symbol && site->symbol->line_count)
		out[0] = announced_line(site->symbol, site->offset);
	else if (entry && !site_awaits_name(site) &&
		 space_open_module(&symbolizer->spaces, NULL, entry) &&
		 (!is_unverified(symbolizer, entry) || file_has_symbol(symbolizer, entry, site)))
		count = module_source_frames(&symbolizer->modules, entry, site->offset, &found);
	if (!count)
		return 1;
	/* If they do not all fit, those next to the outermost are left out. */
	size_t inlined = min_u64(count, capacity) - 1;

	memcpy(out, found, inlined * sizeof(*out));
	out[inlined] = found[count - 1];
	return inlined + 1;
}

bool symbolizer_name_variable(struct symbolizer *symbolizer, int pid, uint64_t time,
			      uint64_t address, struct buffer *name)
{
	struct address_space *space = space_at(symbolizer, pid, time);
	const struct mapping *code = NULL;
	uint64_t code_address;

	if (!space)
		return false;
	range_map_for_each(piece, &space->mappings, address - min_u64(address, INT32_MAX),
			   address) {
		const struct mapping *mapping = space_find_mapping(space, time, piece.start);

		code = mapping && mapping->module->kind == MODULE_NATIVE ? mapping : code;
	}
	struct module_entry *entry = code ? module_entry_of(code->module) : NULL;

	if (!entry || is_unverified(symbolizer, entry) ||
	    !space_open_module(&symbolizer->spaces, space, entry))
		return false;
	/* A mapping starts at a page, and its segment perhaps later. */
	vector_for_each(segment, &entry->file->segments) {
		if (segment->offset < code->offset + (code->end - code->start) &&
		    segment->offset + segment->size > code->offset) {
			code_address = segment->address - segment->offset + code->offset;
			return module_name_variable(&symbolizer->modules, entry,
						    address - code->start + code_address, name);
		}
	}
	return false;
}

uint64_t symbolizer_change_id(const struct symbolizer *symbolizer, int pid)
{
	const struct address_space *space = space_find(&symbolizer->spaces, pid);

	return space ? space->change_id : 0;
}

const struct mapping *symbolizer_find_mapping(const struct symbolizer *symbolizer, int pid,
					      uint64_t time, uint64_t address)
{
	const struct address_space *space = space_at(symbolizer, pid, time);

	return space ? space_find_mapping(space, time, address) : NULL;
}

struct process_traits symbolizer_traits(const struct symbolizer *symbolizer, int pid)
{
	const struct address_space *space = space_find(&symbolizer->spaces, pid);

	return space ? space->traits : (struct process_traits){};
}

bool symbolizer_find_code(const struct symbolizer *symbolizer, int pid, uint64_t time,
			  uint64_t address, uint64_t limit, struct loaded_code *out)
{
	struct address_space *space = space_at(symbolizer, pid, time);
	uint64_t end = max_u64(limit, address + 1);
	struct range piece;
	struct method *method =
		space ? code_table_find(&space->code, time, address, end, &piece) : NULL;

	if (method)
		*out = method_code(&symbolizer->spaces.code, method);
	return method;
}

static bool read_announced(const struct code_info *code, uint64_t address, void *out, size_t size)
{
	if (!code->bytes || size > code->start + code->size - address)
		return false;
	memcpy(out, (const char *)code->bytes + (address - code->start), size);
	return true;
}

static bool read_mapped(struct symbolizer *symbolizer, const struct address_space *space,
			const struct mapping *mapping, uint64_t address, void *out, size_t size)
{
	struct module_entry *entry = mapping ? module_entry_of(mapping->module) : NULL;

	return entry && size <= mapping->end - address &&
	       space_open_module(&symbolizer->spaces, space, entry) &&
	       elf_file_read(entry->file, address - mapping->start + mapping->offset, out, size) ==
		       size;
}

bool symbolizer_read_code(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t address,
			  void *out, size_t size)
{
	const struct address_space *space = space_at(symbolizer, pid, time);
	struct loaded_code code;

	if (!space)
		return false;
	return (symbolizer_find_code(symbolizer, pid, time, address, 0, &code) &&
		read_announced(&code.info, address, out, size)) ||
	       read_mapped(symbolizer, space, space_find_mapping(space, time, address), address,
			   out, size) ||
	       (space->target &&
		memory_read(&(struct memory){ space->target }, address, out, size));
}

/* What an unwinder is likely to load from the file, and so keep in memory. */
static size_t unwind_memory(const struct elf_file *file)
{
	static const char *const sections[] = { ".eh_frame", ".eh_frame_hdr", ".debug_frame" };
	GElf_Shdr header;
	size_t size = 1;

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		size += elf_file_section(file, sections[i], &header) ? header.sh_size : 0;
	return size;
}

struct module_files symbolizer_module_files(struct symbolizer *symbolizer, int pid,
					    struct module *module, bool with_debug)
{
	struct module_entry *entry = module_entry_of(module);
	struct module_files files = { .unwind = &entry->unwind };

	if (!space_open_module(&symbolizer->spaces, space_find(&symbolizer->spaces, pid), entry))
		return files;
	if (!entry->unwind_memory)
		entry->unwind_memory = unwind_memory(entry->file);
	files.file = entry->file;
	files.debug = with_debug ? module_debug_file(&symbolizer->modules, entry) : NULL;
	return files;
}
