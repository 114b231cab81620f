/* The half of store.h that turns an offset into a symbol and into source lines. */
#include "common/hash.h"
#include "symbolizer/dwarf/source_lines.h"
#include "symbolizer/elf/demangle.h"
#include "symbolizer/elf/plt.h"
#include "symbolizer/module/store.h"

#define MAX_UNNAMED_FUNCTIONS (1 << 16) /* kept for one module */

struct stored_symbol *stored_symbol_create(struct module_table *table, const struct symbol *fields)
{
	struct stored_symbol *stored =
		malloc(offsetof(struct stored_symbol, symbol) + symbol_size(fields));

	if (stored) {
		stored->shared.references = 0;
		symbol_copy(&stored->symbol, fields)->id = module_table_new_id(table);
	}
	return stored;
}

static const struct symbol *symbol_of(const struct range *range)
{
	return &container_of(range->value, struct stored_symbol, shared)->symbol;
}

bool module_define_symbol(struct module_table *table, struct module_entry *entry,
			  const struct symbol *fields)
{
	uint64_t end = fields->offset + min_u64(fields->size ?: 1, UINT64_MAX - fields->offset);
	struct stored_symbol *stored = stored_symbol_create(table, fields);
	struct range_map *symbols = &entry->defined_symbols;
	uint64_t next = fields->offset;
	bool is_placed = true;

	if (!stored)
		return false;
	stored->shared.references = 1;
	/* In a file, a function inside another keeps its name. JIT code replaces what was there. */
	range_map_for_each(piece, symbols, fields->offset, end) {
		const struct symbol *old = symbol_of(&piece);

		module_renew_scope(table, entry);
		if (entry->module.kind == MODULE_NATIVE && old->size < fields->size &&
		    old->offset >= fields->offset && old->size <= end - old->offset) {
			is_placed &= range_map_assign(symbols, next, piece.start, &stored->shared);
			next = piece.end;
		}
	}
	is_placed &= range_map_assign(symbols, next, end, &stored->shared);
	range_value_drop(symbols->owner, &stored->shared);
	return is_placed;
}

const struct symbol *module_defined_symbol(const struct module_entry *entry, uint64_t offset)
{
	const struct range *range = range_map_find(&entry->defined_symbols, offset);

	return range ? symbol_of(range) : NULL;
}

/* A Go or NativeAOT program holds C code too. */
static enum runtime_id runtime_at(const struct module_entry *entry, uint64_t offset)
{
	uint64_t address;

	if ((!entry->go.function_count && !entry->aot) ||
	    !elf_file_address(entry->file, offset, &address))
		return RUNTIME_ID_NONE;
	if (entry->aot)
		return native_aot_is_managed(entry->aot, address) ? RUNTIME_ID_DOTNET
								  : RUNTIME_ID_NONE;
	return go_table_find(&entry->go, address, &(struct go_function){}) ? RUNTIME_ID_GO
									   : RUNTIME_ID_NONE;
}

bool module_define_unnamed_function(struct module_entry *entry, uint64_t offset, uint64_t size)
{
	return !size || size > UINT32_MAX || size > UINT64_MAX - offset ||
	       range_map_count(&entry->unnamed_functions) >= MAX_UNNAMED_FUNCTIONS ||
	       range_map_assign(&entry->unnamed_functions, offset, offset + size, NULL);
}

uint32_t module_function_offset(struct module_entry *entry, uint64_t offset, bool may_read)
{
	const struct range *known = range_map_find(&entry->unnamed_functions, offset);
	struct extent extent;
	uint64_t address;

	if (known)
		return offset - known->start;
	if (!may_read || !elf_file_address(entry->file, offset, &address) ||
	    !eh_frame_find_function(entry->file, &entry->eh_frame, address, &extent) ||
	    address - extent.start > offset || elf_file_has_changed(entry->file))
		return 0;
	module_define_unnamed_function(entry, offset - (address - extent.start),
				       extent.end - extent.start);
	return address - extent.start;
}

const struct symbol *module_keep_symbol(struct module_table *table, struct module_entry *entry,
					uint64_t offset, uint64_t size, const char *name)
{
	uint64_t key = hash_combine(hash_combine(0, offset), size);
	struct stored_symbol *stored = hash_map_get(&entry->symbols, key);

	if (stored)
		return stored->symbol.offset == offset && stored->symbol.size == size
			       ? &stored->symbol
			       : NULL;
	if (!name)
		return NULL;
	stored = stored_symbol_create(table,
				      &(struct symbol){ .offset = offset,
							.size = size,
							.name = name,
							.runtime = runtime_at(entry, offset) });
	if (!stored || !hash_map_put(&entry->symbols, key, stored)) {
		free(stored);
		return NULL;
	}
	entry->symbol_memory += sizeof(*stored) + strlen(name) + 3 * sizeof(struct hash_entry);
	return &stored->symbol;
}

static bool load_symbols(struct module_table *table, struct module_entry *entry)
{
	GElf_Shdr header;

	if (entry->elf_symbols)
		return true;
	if (!elf_file_section_of_type(entry->file, SHT_SYMTAB, &header))
		module_debug_file(table, entry);
	if (elf_file_has_changed(entry->file))
		return false;
	entry->go = go_table_of(entry->file);
	entry->plt_bounds = plt_bounds(entry->file);
	entry->elf_symbols = elf_symbols_create(entry->file, entry->debug);
	if (!entry->elf_symbols)
		return false;
	entry->aot = native_aot_create(entry->file, entry->debug);
	entry->module.has_unusual_names =
		elf_symbols_use_mini_debug(entry->elf_symbols) ||
		(entry->go.function_count && !elf_symbols_have_locals(entry->elf_symbols));
	return true;
}

static const struct symbol *go_symbol(struct module_table *table, struct module_entry *entry,
				      uint64_t offset, uint64_t address)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	struct go_function function;

	if (!go_table_find(&entry->go, address, &function) ||
	    !go_table_text(&entry->go, function.name, &name) || elf_file_has_changed(entry->file))
		return NULL;
	return module_keep_symbol(table, entry, offset - (address - function.start),
				  function.end - function.start, (const char *)name.data);
}

/* Keeps only the managed ones among a function's aliases, if it has any. */
static void respell_methods(const struct native_aot *aot, struct buffer *name)
{
	cleanup_free char *aliases = strdup((const char *)name->data);
	CLEANUP(buffer_deinit) struct buffer method = {};
	size_t count = 0;

	for (char *rest = aliases, *alias; (alias = strsep(&rest, " |"));) {
		method.size = 0;
		if (!native_aot_name_method(aot, alias, &method) || method.failed)
			continue;
		name->size = count ? name->size : 0;
		buffer_printf(name, "%s%s", count++ ? " | " : "", (const char *)method.data);
	}
}

const struct symbol *module_file_symbol(struct module_table *table, struct module_entry *entry,
					uint64_t offset)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	struct extent extent;
	uint64_t address;

	if (!elf_file_address(entry->file, offset, &address) || !load_symbols(table, entry))
		return NULL;
	bool is_stub = !elf_symbols_find(entry->elf_symbols, address, &extent);

	if (is_stub && (address < entry->plt_bounds.start || address >= entry->plt_bounds.end ||
			!plt_find(entry->file, address, &extent)))
		return go_symbol(table, entry, offset, address);
	uint64_t start = offset - (address - extent.start);
	uint64_t size = extent.end - extent.start;
	const struct symbol *known = module_keep_symbol(table, entry, start, size, NULL);

	if (known)
		return known;
	if (!(is_stub ? plt_name(entry->file, entry->elf_symbols, extent, &name)
		      : elf_symbols_name(entry->elf_symbols, extent, &name)))
		return NULL;
	if (native_aot_is_managed(entry->aot, address))
		respell_methods(entry->aot, &name);
	return module_keep_symbol(table, entry, start, size,
				  name.failed ? NULL : (const char *)name.data);
}

bool module_name_variable(struct module_table *table, struct module_entry *entry, uint64_t address,
			  struct buffer *name)
{
	if (!load_symbols(table, entry))
		return false;
	elf_variables_load(&entry->variables, entry->file, entry->debug);

	const char *symbol = elf_variables_find(&entry->variables, address);

	if (symbol && !(entry->aot && native_aot_name_type(entry->aot, symbol, name)))
		demangle(name, symbol);
	return symbol && !name->failed;
}

size_t module_source_frames(struct module_table *table, struct module_entry *entry, uint64_t offset,
			    const struct source_frame **frames)
{
	struct go_function function;
	uint64_t address;

	if (!elf_file_address(entry->file, offset, &address))
		return 0;
	if (!entry->go_lines)
		entry->go_lines = go_lines_create(entry->file);
	if (entry->go_lines && go_table_find(&entry->go_lines->table, address, &function) &&
	    function.lines)
		return go_lines_find(entry->go_lines, &function, address, frames);
	if (!entry->has_tried_lines) {
		const struct elf_file *file = module_debug_file(table, entry) ?: entry->file;

		entry->has_tried_lines = true;
		if (elf_file_has_dwarf(file))
			entry->lines = source_lines_create(file, &table->search);
	}
	return entry->lines ? source_lines_find(entry->lines, address, frames) : 0;
}
