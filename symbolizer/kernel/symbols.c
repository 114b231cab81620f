#include "symbolizer/kernel/symbols.h"

#include <limits.h>

#include "common/text.h"
#include "symbolizer/elf/build_id.h"
#include "symbolizer/kernel/kallsyms.h"

#define MAX_ANCHOR_SIZE 32
#define MAX_PROGRAM_SIZE (64 * 1024)

struct kernel_module {
	bool is_core; /* the kernel proper */
	bool is_started;
	uint64_t start;
	/* A symbol whose address was recorded, since the kernel moves at each boot. */
	char anchor[MAX_ANCHOR_SIZE];
	uint64_t anchor_address;
	uint64_t shift;          /* from a sampled address to one in the table */
	struct kallsyms *reader; /* until the core's symbols end */
	uint64_t read_up_to;
	struct kernel_table table;
};

void kernel_module_destroy(struct kernel_module *module)
{
	if (!module)
		return;
	kallsyms_destroy(module->reader);
	kernel_table_deinit(&module->table);
	free(module);
}

/* "/lib/modules/6.1/snd-pcm.ko.xz" is "[snd_pcm]" in kallsyms. */
static void bracket_name(const char *path, char name[NAME_MAX])
{
	const char *base = text_base_name(path);

	if (base[0] == '[')
		snprintf(name, NAME_MAX, "%s", base);
	else
		snprintf(name, NAME_MAX, "[%.*s]", (int)min_u64(strcspn(base, "."), 128), base);
	for (char *dash = name; (dash = strchr(dash, '-'));)
		*dash = '_';
}

static struct module_entry *find_core(const struct module_table *modules)
{
	vector_for_each(entry, &modules->all) {
		if ((*entry)->references && (*entry)->kernel && (*entry)->kernel->is_core)
			return *entry;
	}
	return NULL;
}

/*
 * perf lists no build-ids in a pipe or with -z, and a cut file has lost them. Its mapping of the
 * kernel ends at _etext, or at _edata in later versions, and no other build has both ends the same.
 */
static bool spans_running_kernel(const struct mapping_info *info)
{
	if (!info->start || kallsyms_text_start(NULL) != info->start)
		return false;
	OWNED(kallsyms) reader = kallsyms_create(KALLSYMS_PATH);
	struct kallsyms_line line;

	while (reader && kallsyms_next(reader, &line) && !line.module) {
		if (line.address == info->start + info->size &&
		    (strcmp(line.name, "_etext") == 0 || strcmp(line.name, "_edata") == 0))
			return true;
	}
	return false;
}

struct module_entry *kernel_module_for(struct module_table *table, const struct mapping_info *info,
				       struct mapping *mapping)
{
	const char *path = info->path ?: "";
	bool is_core = text_starts_with(path, "[kernel.kallsyms") ||
		       text_starts_with(text_base_name(path), "vmlinux");
	const char *anchor = is_core ? strchr(path, ']') : NULL;
	char name[NAME_MAX];
	struct module fields = { .kind = MODULE_KERNEL,
				 .path = is_core ? KERNEL_PATH : name,
				 .build_id = info->build_id,
				 .unnamed_cause = UNNAMED_KERNEL_HIDDEN };

	bracket_name(path, name);
	if (is_core && !info->build_id.size && !find_core(table) && spans_running_kernel(info)) {
		fields.build_id = build_id_from_notes_file(KERNEL_NOTES_PATH);
		table->search.is_own_kernel = true;
	}
	/* Old perf maps the kernel from 0. Its offset is always the anchor's address. */
	if (is_core && !mapping->start && info->offset < mapping->end)
		mapping->start = info->offset;
	mapping->offset = mapping->start;

	struct file_identity identity = { .build_id = fields.build_id, .inode = mapping->start };
	struct module_entry *entry = module_for_file(table, &fields, &identity, 0);

	if (!entry || entry->kernel)
		return entry;
	entry->kernel = calloc(1, sizeof(*entry->kernel));
	if (!entry->kernel)
		return NULL;
	entry->kernel->is_core = is_core;
	entry->kernel->start = mapping->start;
	entry->kernel->anchor_address = info->offset ?: info->start;
	snprintf(entry->kernel->anchor, MAX_ANCHOR_SIZE, "%s",
		 anchor && anchor[1] ? anchor + 1 : "_text");
	return entry;
}

/* Where to read the symbols of the kernel that was sampled. */
static struct kallsyms *open_kallsyms(struct symbolizer *symbolizer,
				      const struct module_entry *core)
{
	const struct build_id *id = &core->module.build_id;
	struct kallsyms *saved = NULL;
	char path[PATH_MAX];

	if (symbolizer->options.is_live)
		return symbolizer->kernel.is_hidden ? NULL : kallsyms_create(KALLSYMS_PATH);
	if (symbolizer->options.kallsyms)
		return kallsyms_create(symbolizer->options.kallsyms);
	struct build_id running = build_id_from_notes_file(KERNEL_NOTES_PATH);

	if (build_id_matches(&running, id) && kallsyms_text_start(NULL))
		return kallsyms_create(KALLSYMS_PATH);
	if (search_cache_path(&symbolizer->modules.search, id, "/kallsyms", path, sizeof(path)))
		saved = kallsyms_create(path);
	return saved;
}

/* Reads one more of the core's symbols. */
static bool read_core_symbol(struct kernel_module *core, struct kallsyms_line *line)
{
	if (core->reader && kallsyms_next(core->reader, line) && !line->module) {
		kernel_table_add(&core->table, line);
		if (line->is_code && core->table.symbols.count)
			core->read_up_to =
				core->table.symbols.items[core->table.symbols.count - 1].address;
		return true;
	}
	kallsyms_destroy(take(core->reader));
	return false;
}

static void start_core(struct symbolizer *symbolizer, struct module_entry *entry)
{
	struct kernel_module *core = entry->kernel;
	struct kallsyms_line line;

	core->is_started = true;
	core->reader = core->anchor_address ? open_kallsyms(symbolizer, entry) : NULL;
	while (read_core_symbol(core, &line)) {
		if (line.address && strcmp(line.name, core->anchor) == 0) {
			core->shift = line.address - core->anchor_address;
			entry->module.unnamed_cause = UNNAMED_STRIPPED;
			return;
		}
	}
	kernel_table_deinit(&core->table);
}

/* The module, not yet read, that a line of kallsyms belongs to. */
static struct module_entry *find_unread_module(struct symbolizer *symbolizer,
					       const struct kallsyms_line *line)
{
	const struct mapping *mapping = process_find_mapping(
		symbolizer, process_find(symbolizer, KERNEL_PID), UINT64_MAX, line->address);
	struct module_entry *entry = mapping ? module_entry_of(mapping->module) : NULL;

	/* A module that has moved since the recording fails this test, and so stays unnamed. */
	return entry && entry->kernel && !entry->kernel->is_started &&
			       strcmp(entry->path, line->module) == 0
		       ? entry
		       : NULL;
}

static bool is_generated(const struct kallsyms_line *line)
{
	return strcmp(line->module, "[bpf]") == 0 || text_starts_with(line->module, "[__builtin__");
}

/* kallsyms has no sizes, so programs that were announced with theirs are left as they are. */
static void load_programs(struct symbolizer *symbolizer, struct kernel_table *programs)
{
	struct process *kernel = process_find(symbolizer, KERNEL_PID);
	struct extent extent;

	kernel_table_find(programs, 0, &extent); /* sorts them */
	vector_for_each(program, &programs->symbols) {
		const char *name = kernel_table_find(programs, program->address, &extent);

		if (!name)
			continue;
		struct method_view *known = process_find_code(symbolizer, kernel, UINT64_MAX,
							      extent.start, extent.start + 1);
		struct code_info code = { .start = extent.start,
					  .size = min_u64(extent.end - extent.start,
							  MAX_PROGRAM_SIZE),
					  .name = name,
					  .frame = CODE_FRAME_STUBS };

		if (!known || (known->code.info.frame == CODE_FRAME_STUBS &&
			       strcmp(known->symbol.name, name) != 0))
			error_destroy(code_table_load(&kernel->code, 0, 0, &code));
	}
	process_touch(symbolizer, kernel, 0);
}

void kernel_read_extras(struct symbolizer *symbolizer)
{
	CLEANUP(kernel_table_deinit) struct kernel_table programs = {};
	struct module_entry *core = find_core(&symbolizer->modules);
	struct kallsyms_line line;

	if (core && !core->kernel->is_started)
		start_core(symbolizer, core);
	/* Modules move at each boot too, and have no anchor. */
	OWNED(kallsyms)
	reader = core && !core->kernel->shift && core->kernel->table.symbols.count
			 ? open_kallsyms(symbolizer, core)
			 : NULL;

	while (reader && kallsyms_next(reader, &line)) {
		if (!line.module)
			continue;
		struct module_entry *entry = find_unread_module(symbolizer, &line);

		if (entry)
			kernel_table_add(&entry->kernel->table, &line);
		else if (symbolizer->options.is_live && is_generated(&line))
			kernel_table_add(&programs, &line);
	}
	vector_for_each(item, &symbolizer->modules.all) {
		struct kernel_module *module = (*item)->kernel;

		if (module && !module->is_core) {
			module->is_started = true;
			if (module->table.symbols.count)
				(*item)->module.unnamed_cause = UNNAMED_STRIPPED;
		}
	}
	if (programs.symbols.count)
		load_programs(symbolizer, &programs);
}

const struct symbol *kernel_find_symbol(struct symbolizer *symbolizer, struct module_entry *entry,
					uint64_t address)
{
	struct kernel_module *module = entry->kernel;
	struct kallsyms_line line;
	struct extent extent;

	if (!module->is_started && module->is_core)
		start_core(symbolizer, entry);
	else if (!module->is_started)
		kernel_read_extras(symbolizer);
	address += module->shift;
	while (module->read_up_to <= address && read_core_symbol(module, &line))
		continue;

	const char *name = kernel_table_find(&module->table, address, &extent);

	if (!name)
		return NULL;
	return module_keep_symbol(&symbolizer->modules, entry, extent.start - module->shift,
				  extent.end - extent.start, name);
}
