/* The half of symbolizer.h that takes changes. Lookups are in lookup.c. */
#include "symbolizer/symbolizer.h"

#include <string.h>

#include "symbolizer/kernel/symbols.h"
#include "symbolizer/space/address_space.h"

#define MEGABYTE ((size_t)1 << 20)
#define DEFAULT_CODE_BUDGET (256 * MEGABYTE)

/* A recorder shares the machine with its targets. A report can afford to be fast instead. */
static const struct limits {
	size_t memory_budget;
	size_t code_bytes;
	size_t cached_frames;
} live_limits = { 16 * MEGABYTE, 4 * MEGABYTE, 1 << 14 },
  report_limits = { 1024 * MEGABYTE, 128 * MEGABYTE, 1 << 19 };

static bool copy_option(const char **copy, const char *text)
{
	*copy = text ? strdup(text) : NULL;
	return *copy || !text;
}

struct error *symbolizer_create(const struct symbolizer_options *options, struct symbolizer **out)
{
	const struct limits *limits = options->is_live ? &live_limits : &report_limits;
	OWNED(symbolizer) symbolizer = calloc(1, sizeof(*symbolizer));

	TRY_ALLOC(symbolizer);
	symbolizer->options.logger = options->logger;
	symbolizer->options.is_live = options->is_live;
	symbolizer->options.targets = options->targets;
	symbolizer->options.memory_budget = options->memory_budget ?: limits->memory_budget;
	TRY_ALLOC(copy_option(&symbolizer->options.symfs, options->symfs));
	TRY_ALLOC(copy_option(&symbolizer->options.kallsyms, options->kallsyms));
	TRY_ALLOC(copy_option(&symbolizer->options.build_id_cache, options->build_id_cache));
	symbolizer->modules.search.options = &symbolizer->options;
	symbolizer->modules.last_id = &symbolizer->last_id;
	symbolizer->mapping_owner.release = mapping_release;
	code_store_init(&symbolizer->code, options->logger, limits->code_bytes,
			options->code_budget ?: DEFAULT_CODE_BUDGET);
	TRY_ALLOC(frame_cache_init(&symbolizer->cache, limits->cached_frames));
	*out = take(symbolizer);
	return NULL;
}

void symbolizer_destroy(struct symbolizer *symbolizer)
{
	if (!symbolizer)
		return;
	hash_map_for_each(entry, &symbolizer->processes)
		process_destroy(symbolizer, entry->pointer);
	hash_map_deinit(&symbolizer->processes);
	symbolizer_collect(symbolizer);
	late_claims_deinit(&symbolizer->late_claims);
	vector_deinit(&symbolizer->retired_mappings);
	code_store_deinit(&symbolizer->code);
	module_table_deinit(&symbolizer->modules);
	free((char *)symbolizer->options.symfs);
	free((char *)symbolizer->options.kallsyms);
	free((char *)symbolizer->options.build_id_cache);
	frame_cache_deinit(&symbolizer->cache);
	free(symbolizer);
}

/* Starts a change to a process. NULL if memory ran out. */
static struct process *begin_change(struct symbolizer *symbolizer, int pid)
{
	symbolizer_collect(symbolizer);
	module_table_limit_files(&symbolizer->modules);
	return process_get(symbolizer, pid);
}

struct error *symbolizer_fork(struct symbolizer *symbolizer, int parent, int pid, uint64_t time)
{
	if (parent == pid)
		return NULL;
	symbolizer_exit(symbolizer, pid);

	const struct process *model =
		parent == KERNEL_PID ? NULL : process_find(symbolizer, parent);
	struct process *child = begin_change(symbolizer, pid);

	TRY_ALLOC(child);
	child->born_time = time;
	if (model) {
		child->mappings = range_map_copy(&model->mappings);
		child->code = range_map_copy(&model->code);
		child->traits = model->traits;
	}
	process_touch(symbolizer, child, max_u64(time, model ? model->changed_time : 0));
	return NULL;
}

struct error *symbolizer_exec(struct symbolizer *symbolizer, int pid, uint64_t time)
{
	struct process *process = begin_change(symbolizer, pid);

	TRY_ALLOC(process);
	process_reset(symbolizer, process, time);
	return NULL;
}

void symbolizer_exit(struct symbolizer *symbolizer, int pid)
{
	process_destroy(symbolizer, hash_map_remove(&symbolizer->processes, (uint32_t)pid));
	symbolizer_collect(symbolizer);
}

struct error *symbolizer_map(struct symbolizer *symbolizer, int pid, uint64_t time,
			     const struct mapping_info *mapping)
{
	struct process *process = begin_change(symbolizer, pid);

	TRY_ALLOC(process);
	return process_map(symbolizer, process, time, mapping);
}

struct error *symbolizer_set_traits(struct symbolizer *symbolizer, int pid,
				    const struct process_traits *traits)
{
	struct process *process = begin_change(symbolizer, pid);

	TRY_ALLOC(process);
	process->traits = *traits;
	process_touch(symbolizer, process, 0);
	return NULL;
}

struct error *symbolizer_load_code(struct symbolizer *symbolizer, int pid, uint64_t time,
				   const struct code_info *code)
{
	struct process *process = begin_change(symbolizer, pid);
	struct late_claims *claims = &symbolizer->late_claims;
	struct module_table *modules = &symbolizer->modules;

	TRY_ALLOC(process);
	if (!code->name || !code->size || code->size > UINT32_MAX ||
	    code->size > UINT64_MAX - code->start)
		return NULL;

	const struct mapping *mapping =
		process_find_mapping(symbolizer, process, UINT64_MAX, code->start);
	uint64_t end = code->start + code->size;
	bool is_in_gap = mapping && end <= mapping->end && process->jit &&
			 mapping->module == &process->jit->module &&
			 !range_map_first(&process->code, code->start, end);

	(is_in_gap ? process_extend : process_touch)(symbolizer, process, time);
	TRY(code_table_load(&process->code, time, process->code_lost_time, code));
	if (mapping && mapping->module->kind == MODULE_NATIVE) {
		late_claims_add(claims, modules, module_entry_of(mapping->module),
				code->start - mapping->start + mapping->offset, code);
	} else {
		late_claims_add(claims, modules, process->jit, code->start, code);
		late_claims_add(claims, modules, process->previous_jit, code->start, code);
	}
	return NULL;
}

bool symbolizer_take_late_name(struct symbolizer *symbolizer, struct late_name *out)
{
	return late_claims_take(&symbolizer->late_claims, &symbolizer->last_id, out);
}

void symbolizer_unload_code(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t start,
			    uint64_t size)
{
	struct process *process = process_find(symbolizer, pid);
	uint64_t end = start + min_u64(size ?: 1, UINT64_MAX - start);

	symbolizer_collect(symbolizer);
	if (process && code_table_unload(&process->code, time, start, end)) {
		process->code_lost_time = max_u64(process->code_lost_time, time);
		process_touch(symbolizer, process, time);
	}
}

void symbolizer_trim(struct symbolizer *symbolizer)
{
	kernel_check_modules(symbolizer);
	symbolizer_collect(symbolizer);
	module_table_trim(&symbolizer->modules);
}

void symbolizer_set_budgets(struct symbolizer *symbolizer, size_t tables, size_t jit_names)
{
	symbolizer->options.memory_budget = tables;
	symbolizer->code.budget = jit_names;
}

size_t symbolizer_jit_memory(const struct symbolizer *symbolizer)
{
	return symbolizer->code.memory;
}

size_t symbolizer_shed_code(struct symbolizer *symbolizer, uint64_t time, size_t size, int *pid)
{
	struct process *largest = NULL;

	hash_map_for_each(entry, &symbolizer->processes) {
		struct process *process = entry->pointer;

		if (!largest || range_map_count(&process->code) > range_map_count(&largest->code))
			largest = process;
	}
	if (!largest || !range_map_count(&largest->code))
		return 0;
	size_t count = code_table_erase_unseen(&largest->code, size);

	largest->code_lost_time = max_u64(largest->code_lost_time, time);
	process_touch(symbolizer, largest, 0);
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

struct error *symbolizer_define_symbol(struct symbolizer *symbolizer, struct module *module,
				       const struct symbol *fields)
{
	struct module_entry *entry = module_entry_of(module);
	uint32_t version = entry->defined_version;

	TRY_ALLOC(module_define_symbol(&symbolizer->modules, entry, fields));
	symbolizer->redefinitions += entry->defined_version != version;
	return NULL;
}
