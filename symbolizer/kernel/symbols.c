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
	/* A symbol whose address was recorded, since the kernel moves at each boot. */
	char anchor[MAX_ANCHOR_SIZE];
	uint64_t anchor_address;
	uint64_t shift;          /* from a sampled address to one in the table */
	struct kallsyms *reader; /* until the core's symbols end */
	uint64_t read_up_to;
	struct kernel_table table;
};

static void kernel_module_destroy(void *data)
{
	struct kernel_module *module = data;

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
	hash_map_for_each(slot, &modules->all) {
		struct module_entry *entry = slot->pointer;
		const struct kernel_module *module = entry->kernel.data;

		if (entry->references && module && module->is_core)
			return entry;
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

/* Also corrects the range and offset of `mapping`. NULL if memory ran out. */
static struct module_entry *module_for(struct module_table *table, const struct mapping_info *info,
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

	struct wanted_file mapped = { .identity = { fields.build_id, .inode = mapping->start } };
	struct module_entry *entry = module_for_file(table, &fields, &mapped);

	if (!entry || entry->kernel.data)
		return entry;
	struct kernel_module *module = malloc(sizeof(*module));

	if (!module)
		return NULL;
	*module = (struct kernel_module){ .is_core = is_core,
					  .anchor_address = info->offset ?: info->start };
	snprintf(module->anchor, MAX_ANCHOR_SIZE, "%s", anchor && anchor[1] ? anchor + 1 : "_text");
	entry->kernel = (struct attachment){ module, kernel_module_destroy };
	return entry;
}

struct error *kernel_map(struct kernel *kernel, uint64_t time, const struct mapping_info *info)
{
	struct address_space *space = space_change(kernel->spaces, KERNEL_PID);
	struct mapping mapping = mapping_from_info(info);
	struct module_entry *entry = module_for(kernel->spaces->modules, info, &mapping);

	TRY_ALLOC(space && entry);
	mapping.module = &entry->module;
	return space_map(kernel->spaces, space, time, &mapping, false);
}

/* The list that the user gave, or the kernel's own if the sampled kernel is running. */
static struct kallsyms *open_original(struct kernel *kernel, const struct module_entry *core)
{
	const struct symbolizer_options *options = kernel->spaces->modules->search.options;

	if (options->is_live)
		return kernel->is_hidden ? NULL : kallsyms_create(KALLSYMS_PATH);
	if (options->kallsyms)
		return kallsyms_create(options->kallsyms);
	struct build_id running = build_id_from_notes_file(KERNEL_NOTES_PATH);

	return build_id_matches(&running, &core->module.build_id) && kallsyms_text_start(NULL)
		       ? kallsyms_create(KALLSYMS_PATH)
		       : NULL;
}

static struct kallsyms *open_saved(struct kernel *kernel, const struct module_entry *core)
{
	const struct file_search *search = &kernel->spaces->modules->search;
	char path[PATH_MAX];

	if (search->options->kallsyms || kernel->is_hidden ||
	    !search_cache_path(search, &core->module.build_id, "/kallsyms", path, sizeof(path)))
		return NULL;
	return kallsyms_create(path);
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

static bool is_anchor(const struct kernel_module *core, const struct kallsyms_line *line)
{
	return line->address && strcmp(line->name, core->anchor) == 0;
}

/* Takes over `reader`, which may be NULL. False if it does not show where the anchor is. */
static bool find_anchor(struct kernel_module *core, struct kallsyms *reader)
{
	struct kallsyms_line line;

	core->reader = reader;
	while (read_core_symbol(core, &line)) {
		if (is_anchor(core, &line)) {
			core->shift = line.address - core->anchor_address;
			return true;
		}
	}
	kernel_table_deinit(&core->table);
	core->read_up_to = 0;
	return false;
}

static bool save_list(struct kernel *kernel, const struct module_entry *core)
{
	const struct symbolizer_options *options = kernel->spaces->modules->search.options;

	if (!options->save_kallsyms || kernel->is_hidden || !core->module.build_id.size)
		return false;
	options->save_kallsyms(options->save_context, &core->module.build_id);
	return true;
}

/* A saved list comes first: it is read ten times as fast as the kernel prints its own. */
static void start_core(struct kernel *kernel, struct module_entry *entry)
{
	struct kernel_module *core = entry->kernel.data;

	core->is_started = true;
	if (!core->anchor_address)
		return;
	if (find_anchor(core, open_saved(kernel, entry)) ||
	    (save_list(kernel, entry) && find_anchor(core, open_saved(kernel, entry))) ||
	    find_anchor(core, open_original(kernel, entry)))
		entry->module.unnamed_cause = UNNAMED_STRIPPED;
}

/* The module, not yet read, that a line of kallsyms belongs to. */
static struct kernel_module *find_unread_module(const struct kernel *kernel,
						const struct kallsyms_line *line)
{
	const struct mapping *mapping = space_find_mapping(space_find(kernel->spaces, KERNEL_PID),
							   UINT64_MAX, line->address);
	struct kernel_module *module =
		mapping ? module_entry_of(mapping->module)->kernel.data : NULL;

	/* A module that has moved since the recording fails this test, and so stays unnamed. */
	return module && !module->is_started && strcmp(mapping->module->path, line->module) == 0
		       ? module
		       : NULL;
}

static bool is_generated(const struct kallsyms_line *line)
{
	return strcmp(line->module, "[bpf]") == 0 || text_starts_with(line->module, "[__builtin__");
}

/* kallsyms has no sizes, so programs that were announced with theirs are left as they are. */
static void load_programs(struct kernel *kernel, struct kernel_table *programs)
{
	struct space_table *spaces = kernel->spaces;
	struct address_space *space = space_change(spaces, KERNEL_PID);
	struct range piece;
	struct extent extent;

	kernel_table_find(programs, 0, &extent); /* sorts them */
	vector_for_each(program, &programs->symbols) {
		const char *name = kernel_table_find(programs, program->address, &extent);

		if (!name)
			continue;
		struct method *method = code_table_find(&space->code, UINT64_MAX, extent.start,
							extent.start + 1, &piece);
		struct loaded_code known =
			method ? method_code(&spaces->code, method) : (struct loaded_code){};
		struct code_info code = { .start = extent.start,
					  .size = min_u64(extent.end - extent.start,
							  MAX_PROGRAM_SIZE),
					  .name = name,
					  .frame = CODE_FRAME_STUBS };

		if (!method ||
		    (known.info.frame == CODE_FRAME_STUBS && strcmp(known.info.name, name) != 0))
			error_destroy(code_table_load(&space->code, 0, 0, &code,
						      module_table_new_id(spaces->modules)));
	}
}

/*
 * Modules move at each boot and have no anchor, so only the list of the boot that was sampled
 * serves. Returns `list` if it is that one, and else destroys it.
 */
static struct kallsyms *of_sampled_boot(const struct kernel_module *core, struct kallsyms *list)
{
	OWNED(kallsyms) reader = list;
	struct kallsyms_line line;

	while (reader && kallsyms_next(reader, &line)) {
		if (is_anchor(core, &line))
			return line.address == core->anchor_address ? take(reader) : NULL;
	}
	return NULL;
}

void kernel_read_extras(struct kernel *kernel)
{
	CLEANUP(kernel_table_deinit) struct kernel_table programs = {};
	struct module_table *modules = kernel->spaces->modules;
	struct module_entry *core_entry = find_core(modules);
	struct kernel_module *core = core_entry ? core_entry->kernel.data : NULL;
	OWNED(kallsyms) reader = NULL;
	struct kallsyms_line line;

	if (core)
		reader = of_sampled_boot(core, open_original(kernel, core_entry))
				 ?: of_sampled_boot(core, open_saved(kernel, core_entry));

	while (reader && kallsyms_next(reader, &line)) {
		if (!line.module)
			continue;
		struct kernel_module *module = find_unread_module(kernel, &line);

		if (module)
			kernel_table_add(&module->table, &line);
		else if (modules->search.options->is_live && is_generated(&line))
			kernel_table_add(&programs, &line);
	}
	hash_map_for_each(slot, &modules->all) {
		struct module_entry *entry = slot->pointer;
		struct kernel_module *module = entry->kernel.data;

		if (module && !module->is_core) {
			module->is_started = true;
			if (module->table.symbols.count)
				entry->module.unnamed_cause = UNNAMED_STRIPPED;
		}
	}
	if (programs.symbols.count)
		load_programs(kernel, &programs);
}

const struct symbol *kernel_find_symbol(struct kernel *kernel, struct module_entry *entry,
					uint64_t address)
{
	struct kernel_module *module = entry->kernel.data;
	struct kallsyms_line line;
	struct extent extent;

	if (!module->is_started && module->is_core)
		start_core(kernel, entry);
	else if (!module->is_started)
		kernel_read_extras(kernel);
	address += module->shift;
	while (module->read_up_to <= address && read_core_symbol(module, &line))
		continue;

	const char *name = kernel_table_find(&module->table, address, &extent);

	if (!name)
		return NULL;
	return module_keep_symbol(kernel->spaces->modules, entry, extent.start - module->shift,
				  extent.end - extent.start, name);
}
