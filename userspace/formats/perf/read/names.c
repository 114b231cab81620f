#include "formats/perf/read/names.h"

void perf_names_deinit(struct perf_names *names)
{
	hash_map_deinit(&names->modules);
	hash_map_deinit(&names->roles);
	recorded_labels_deinit(&names->labels);
	vector_deinit(&names->lines);
}

struct error *perf_names_add_module(struct perf_names *names, struct cursor *fields)
{
	struct recorded_module recorded;

	extension_read_module(fields, &recorded);
	if (fields->failed || hash_map_get(&names->modules, recorded.number))
		return NULL;
	names->has_unknown_causes |= recorded.has_unknown_cause;
	/* Stock perf needs JIT methods spread over many files. Here a runtime's share a module. */
	struct module **methods = &names->methods[recorded.module.runtime];
	struct module *module = recorded.role == ROLE_METHODS ? *methods : NULL;

	if (!module)
		TRY(symbolizer_define_module(names->symbolizer, &recorded.module, &module));
	if (recorded.role == ROLE_METHODS)
		*methods = module;

	struct hash_entry *role = hash_map_insert(&names->roles, recorded.number);

	TRY_ALLOC(role && hash_map_put(&names->modules, recorded.number, module));
	role->number = recorded.role;
	return NULL;
}

static bool has_role(const struct perf_names *names, uint32_t number, enum module_role role)
{
	const struct hash_entry *entry = hash_map_find(&names->roles, number);

	return entry && entry->number == role;
}

struct error *perf_names_add_symbol(struct perf_names *names, struct cursor *fields,
				    enum symbol_choice choice)
{
	struct symbol symbol;
	uint32_t number;

	TRY(extension_read_symbol(fields, &number, &symbol, &names->lines));
	struct module *module = fields->failed ? NULL : hash_map_get(&names->modules, number);
	enum symbol_choice kind =
		has_role(names, number, ROLE_ANONYMOUS) ? LATE_SYMBOLS : TIMELY_SYMBOLS;

	fields->failed = !module;
	return module && choice & kind
		       ? symbolizer_define_symbol(names->symbolizer, module, &symbol)
		       : NULL;
}

struct error *perf_names_add_unnamed_function(struct perf_names *names, struct cursor *fields)
{
	uint32_t number;
	uint64_t offset;
	uint64_t size;

	extension_read_unnamed_function(fields, &number, &offset, &size);
	struct module *module = fields->failed ? NULL : hash_map_get(&names->modules, number);

	fields->failed = !module;
	return module ? symbolizer_define_unnamed_function(module, offset, size) : NULL;
}

struct error *perf_names_resolve(struct perf_names *names, uint32_t number,
				 struct mapping_info *mapping, bool *is_needed)
{
	static const struct module nothing = { .path = "[unknown]",
					       .unnamed_cause = UNNAMED_UNMAPPED };

	*is_needed = !has_role(names, number, ROLE_TRUNCATED);
	mapping->module = hash_map_get(&names->modules, number);
	if (!number && strcmp(mapping->path, "//anon") == 0) {
		if (!names->nothing)
			TRY(symbolizer_define_module(names->symbolizer, &nothing, &names->nothing));
		mapping->module = names->nothing;
	}
	if (mapping->module) {
		mapping->path = mapping->module->path;
		mapping->build_id = mapping->module->build_id;
		if (mapping->module->kind == MODULE_KERNEL)
			mapping->offset = mapping->start;
	}
	return NULL;
}
