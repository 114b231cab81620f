/* The half of symbolizer.h that takes changes. Lookups are in lookup.c. */
#include "symbolizer/symbolizer.h"

#include <string.h>

#include "symbolizer/kernel/running.h"
#include "symbolizer/state.h"

#define MEGABYTE ((size_t)1 << 20)
#define DEFAULT_CODE_BUDGET (256 * MEGABYTE)

/* A recorder shares the machine with its targets. A report can afford to be fast instead. */
static const struct limits {
	size_t memory_budget;
	size_t code_bytes;
	uint32_t site_count;
} live_limits = { 16 * MEGABYTE, 4 * MEGABYTE, 1 << 18 },
  report_limits = { 1024 * MEGABYTE, 128 * MEGABYTE, 1 << 20 };

static int own_text(const char **text)
{
	return !*text || (*text = strdup(*text));
}

struct error *symbolizer_create(const struct symbolizer_options *options, struct symbolizer **out)
{
	const struct limits *limits = options->is_live ? &live_limits : &report_limits;
	OWNED(symbolizer) symbolizer = calloc(1, sizeof(*symbolizer));

	TRY_ALLOC(symbolizer);
	symbolizer->options = *options;
	symbolizer->options.memory_budget = options->memory_budget ?: limits->memory_budget;
	/* All three are tried, so that none is left pointing at the caller's text. */
	TRY_ALLOC(own_text(&symbolizer->options.symfs) & own_text(&symbolizer->options.kallsyms) &
		  own_text(&symbolizer->options.build_id_cache));
	space_table_init(&symbolizer->spaces, &symbolizer->modules);
	code_store_init(&symbolizer->spaces.code, options->logger, limits->code_bytes,
			options->code_budget ?: DEFAULT_CODE_BUDGET);
	symbolizer->kernel.spaces = &symbolizer->spaces;
	TRY_ALLOC(module_table_init(&symbolizer->modules, &symbolizer->options));
	TRY_ALLOC(site_table_init(&symbolizer->sites, limits->site_count));
	symbolizer->sites.shard = options->shard;
	*out = take(symbolizer);
	return NULL;
}

void symbolizer_destroy(struct symbolizer *symbolizer)
{
	if (!symbolizer)
		return;
	error_destroy(symbolizer_deliver_late_names(symbolizer, NULL));
	space_table_deinit(&symbolizer->spaces);
	module_table_deinit(&symbolizer->modules);
	free((char *)symbolizer->options.symfs);
	free((char *)symbolizer->options.kallsyms);
	free((char *)symbolizer->options.build_id_cache);
	site_table_deinit(&symbolizer->sites);
	free(symbolizer);
}

struct error *symbolizer_fork(struct symbolizer *symbolizer, int parent, int pid, uint64_t time)
{
	if (parent == pid)
		return NULL;
	symbolizer_exit(symbolizer, pid);

	const struct address_space *model = space_find(&symbolizer->spaces, parent);
	struct address_space *child = space_change(&symbolizer->spaces, pid);

	TRY_ALLOC(child);
	child->born_time = time;
	if (model && parent != KERNEL_PID)
		space_inherit(child, model);
	return NULL;
}

struct error *symbolizer_exec(struct symbolizer *symbolizer, int pid, uint64_t time)
{
	struct address_space *space = space_change(&symbolizer->spaces, pid);

	TRY_ALLOC(space);
	space_restart(&symbolizer->spaces, space, time);
	return NULL;
}

struct error *symbolizer_doubt_mappings(struct symbolizer *symbolizer, int pid)
{
	struct address_space *space = space_change(&symbolizer->spaces, pid);

	TRY_ALLOC(space && space_doubt_mappings(&symbolizer->spaces, space));
	return NULL;
}

void symbolizer_exit(struct symbolizer *symbolizer, int pid)
{
	space_remove(&symbolizer->spaces, pid);
}

struct error *symbolizer_map(struct symbolizer *symbolizer, int pid, uint64_t time,
			     const struct mapping_info *info)
{
	struct space_table *spaces = &symbolizer->spaces;
	struct mapping mapping = mapping_from_info(info);

	if (mapping.start == mapping.end)
		return NULL;
	if (pid == KERNEL_PID && !mapping.module)
		return kernel_map(&symbolizer->kernel, time, info);
	struct address_space *space = space_find(spaces, pid) ?: space_change(spaces, pid);

	TRY_ALLOC(space);
	module_table_limit_files(&symbolizer->modules);
	TRY_ALLOC(mapping.module || space_describe_mapping(spaces, space, time, info, &mapping));
	return space_map(spaces, space, time, &mapping, info->is_doubtful);
}

struct error *symbolizer_map_running_kernel(struct symbolizer *symbolizer)
{
	return running_kernel_map(&symbolizer->kernel);
}

struct error *symbolizer_set_traits(struct symbolizer *symbolizer, int pid,
				    const struct process_traits *traits)
{
	struct address_space *space = space_change(&symbolizer->spaces, pid);

	TRY_ALLOC(space);
	space->traits = *traits;
	return NULL;
}

static const char *better_name(const struct symbolizer_options *options, const char *name)
{
	return (name && options->rename ? options->rename(options->rename_context, name) : NULL)
		       ?: name;
}

struct error *symbolizer_load_code(struct symbolizer *symbolizer, int pid, uint64_t time,
				   const struct code_info *announced)
{
	struct code_info renamed = *announced;
	const struct code_info *code = &renamed;
	struct module_table *modules = &symbolizer->modules;
	struct address_space *space = space_change(&symbolizer->spaces, pid);

	TRY_ALLOC(space);
	renamed.name = better_name(&symbolizer->options, code->name);
	if (!code->name || !code->size || code->size > UINT32_MAX ||
	    code->size > UINT64_MAX - code->start)
		return NULL;
	TRY(code_table_load(&space->code, time, space->code_lost_time, code,
			    module_table_new_id(modules)));

	const struct mapping *mapping = space_find_mapping(space, DOUBTFUL_TIME - 1, code->start);
	const struct module *shared = &modules->jit->module;
	struct symbol symbol = code_symbol(code);

	if (mapping && mapping->module->kind == MODULE_NATIVE) {
		shared = mapping->module;
		symbol.offset += mapping->offset - mapping->start;
	}
	for (struct module_entry *own = space_own_module(space, shared); own; own = own->previous)
		late_names_add(&symbolizer->late_code, modules, own, &symbol, code->is_late);
	return NULL;
}

struct error *symbolizer_deliver_late_names(struct symbolizer *symbolizer,
					    const struct site_receiver *receiver)
{
	if (!symbolizer->late_code.capacity)
		return NULL;
	return late_names_deliver(&symbolizer->late_code, &symbolizer->modules, receiver);
}

static void note_lost_code(struct symbolizer *symbolizer, struct address_space *space,
			   uint64_t time)
{
	space->code_lost_time = max_u64(space->code_lost_time, time);
	space->change_id = module_table_new_id(&symbolizer->modules);
}

void symbolizer_unload_code(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t start,
			    uint64_t size)
{
	struct address_space *space = space_find(&symbolizer->spaces, pid);
	uint64_t end = start + min_u64(size ?: 1, UINT64_MAX - start);

	if (space && code_table_unload(&space->code, time, start, end))
		note_lost_code(symbolizer, space, time);
}

void symbolizer_trim(struct symbolizer *symbolizer)
{
	running_kernel_check_modules(&symbolizer->kernel);
	module_table_trim(&symbolizer->modules);
}

void symbolizer_set_budgets(struct symbolizer *symbolizer, size_t tables, size_t jit_names)
{
	symbolizer->options.memory_budget = tables;
	symbolizer->spaces.code.budget = jit_names;
}

size_t symbolizer_jit_memory(const struct symbolizer *symbolizer)
{
	return symbolizer->spaces.code.memory;
}

size_t symbolizer_shed_code(struct symbolizer *symbolizer, uint64_t time, size_t size, int *pid)
{
	struct address_space *largest = NULL;

	hash_map_for_each(entry, &symbolizer->spaces.spaces) {
		struct address_space *space = entry->pointer;

		if (!largest || code_table_count(&space->code) > code_table_count(&largest->code))
			largest = space;
	}
	if (!largest || !code_table_count(&largest->code))
		return 0;
	size_t count = code_table_erase_unseen(&largest->code, size);

	note_lost_code(symbolizer, largest, time);
	*pid = largest->pid;
	return count;
}

struct error *symbolizer_define_module(struct symbolizer *symbolizer, const struct module *fields,
				       struct module **out)
{
	struct module_entry *entry = module_create(&symbolizer->modules, fields);

	TRY_ALLOC(entry);
	entry->is_defined = true;
	entry->references++;
	*out = &entry->module;
	return NULL;
}

void symbolizer_release_module(struct module *module)
{
	if (module)
		module_entry_of(module)->references--;
}

struct error *symbolizer_define_symbol(struct symbolizer *symbolizer, struct module *module,
				       const struct symbol *fields)
{
	struct module_entry *entry = module_entry_of(module);
	struct symbol symbol = *fields;

	symbol.name = better_name(&symbolizer->options, symbol.name);
	TRY_ALLOC(module_define_symbol(&symbolizer->modules, entry, &symbol));
	late_names_add(&symbolizer->late_code, &symbolizer->modules, entry, &symbol, true);
	return NULL;
}

struct error *symbolizer_define_unnamed_function(struct module *module, uint64_t offset,
						 uint64_t size)
{
	TRY_ALLOC(module_define_unnamed_function(module_entry_of(module), offset, size));
	return NULL;
}
