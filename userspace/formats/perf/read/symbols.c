#include "formats/perf/read/symbols.h"

#include "formats/perf/cache/catalog.h"
#include "formats/perf/read/entries.h"

struct restorer {
	struct perf_header header;
	struct hash_map modules; /* by number */
	code_line_vector lines;
	bool is_own;
};

static void restorer_deinit(struct restorer *restorer)
{
	hash_map_for_each(entry, &restorer->modules)
		symbol_list_deinit(&((struct catalog_module *)entry->pointer)->symbols);
	hash_map_free_all(&restorer->modules);
	vector_deinit(&restorer->lines);
	perf_header_deinit(&restorer->header);
}

static struct error *add_module(struct restorer *restorer, struct cursor *fields)
{
	cleanup_free struct catalog_module *module = calloc(1, sizeof(*module));

	TRY_ALLOC(module);
	struct recorded_module *recorded = &module->recorded;

	extension_read_module(fields, recorded);
	if (fields->failed || hash_map_get(&restorer->modules, recorded->number))
		return NULL;
	recorded->module.path = NULL;
	TRY_ALLOC(recorded->perf_path =
			  intern_copy(&restorer->header.strings, recorded->perf_path));
	TRY_ALLOC(hash_map_put(&restorer->modules, recorded->number, module));
	module = NULL;
	return NULL;
}

static struct error *add_symbol(struct restorer *restorer, struct cursor *fields)
{
	struct symbol symbol;
	uint32_t number;

	TRY(extension_read_symbol(fields, &number, &symbol, &restorer->lines));
	struct catalog_module *module = hash_map_get(&restorer->modules, number);

	if (module && !fields->failed)
		TRY_ALLOC(catalog_module_list(module, &symbol));
	return NULL;
}

static struct error *add_entry(void *context, enum entry_kind kind, struct cursor *fields)
{
	struct restorer *restorer = context;
	bool has_late_names;

	restorer->is_own = true;
	if (kind == ENTRY_STREAM)
		return perf_header_add_stream_entry(&restorer->header, fields, &has_late_names);
	if (kind == ENTRY_MODULE)
		return add_module(restorer, fields);
	return kind == ENTRY_SYMBOL ? add_symbol(restorer, fields) : NULL;
}

struct error *perf_data_restore_symbols(const struct reader_input *file,
					struct build_id_cache cache,
					struct restored_symbols *restored)
{
	CLEANUP(restorer_deinit) struct restorer restorer = {};

	*restored = (struct restored_symbols){};
	if (perf_header_recognizes(file->head, file->head_size)) {
		TRY(perf_header_read(&restorer.header, file));
		TRY(perf_entries_of_file(file, &restorer.header, file->logger, add_entry,
					 &restorer));
	}
	if (!restorer.is_own)
		return error_create("%s is not a recording of mixprof's, so it holds no symbols",
				    file->path);
	TRY(perf_header_settle(&restorer.header));
	cache.arch = restorer.header.info.arch;
	hash_map_for_each(entry, &restorer.modules) {
		struct catalog_module *module = entry->pointer;
		size_t count = module->symbols.symbols.count;
		bool is_stored;

		TRY(catalog_store(&cache, &module->recorded, &module->symbols, &is_stored));
		restored->files += is_stored;
		restored->symbols += is_stored ? count : 0;
	}
	return NULL;
}
