#include "symbolizer/module/store.h"

#include <errno.h>

#include "common/hash.h"
#include "common/text.h"
#include "symbolizer/dwarf/source_lines.h"
#include "symbolizer/elf/build_id.h"
#include "target/open.h"

#define MAX_OPEN_MODULES 192 /* each has up to three descriptors */
#define MAX_FAILURES 8
#define IDLE_TRIMS 15 /* long enough to serve a program that a build runs again and again */

static void unload(struct module_table *table, struct module_entry *entry)
{
	attachment_clear(&entry->unwind);
	hash_map_free_all(&entry->symbols);
	for (size_t i = 0; entry->file && i < table->open.count; i++) {
		if (table->open.items[i] == entry)
			table->open.items[i] = table->open.items[--table->open.count];
	}
	source_lines_destroy(take(entry->lines));
	go_lines_destroy(take(entry->go_lines));
	eh_frame_index_deinit(&entry->eh_frame);
	elf_symbols_destroy(take(entry->elf_symbols));
	elf_variables_deinit(&entry->variables);
	free(take(entry->aot));
	elf_file_destroy(take(entry->debug));
	elf_file_destroy(take(entry->file));
	entry->has_asked_servers = false;
	entry->has_tried_lines = false;
	entry->symbol_memory = 0;
	entry->unwind_memory = 0;
}

static void unlist(struct module_table *table, struct module_entry *entry)
{
	if (entry->key)
		hash_map_remove(&table->files, entry->key);
	entry->key = 0;
}

static void module_destroy(struct module_table *table, struct module_entry *entry)
{
	unload(table, entry);
	unlist(table, entry);
	attachment_clear(&entry->kernel);
	range_map_clear(&entry->defined_symbols);
	range_map_clear(&entry->unnamed_functions);
	unnamed_sites_deinit(&entry->unnamed);
	free(entry);
}

bool module_table_init(struct module_table *table, const struct symbolizer_options *options)
{
	struct module jit = { .kind = MODULE_JIT, .path = "[jit]", .unnamed_cause = UNNAMED_JIT };
	struct module bpf = { .kind = MODULE_KERNEL,
			      .path = "[bpf]",
			      .unnamed_cause = UNNAMED_JIT };

	table->search.options = options;
	table->last_id = (uint64_t)options->shard << 56;
	table->jit = module_create(table, &jit);
	table->bpf = module_create(table, &bpf);
	if (!table->jit || !table->bpf)
		return false;
	table->jit->references = table->bpf->references = 1;
	return true;
}

void module_table_deinit(struct module_table *table)
{
	hash_map_for_each(entry, &table->all)
		module_destroy(table, entry->pointer);
	hash_map_deinit(&table->all);
	vector_deinit(&table->open);
	hash_map_deinit(&table->files);
	file_search_deinit(&table->search);
}

static size_t loaded_memory(const struct module_entry *entry)
{
	return entry->symbol_memory + entry->unwind_memory +
	       elf_variables_memory(&entry->variables) +
	       entry->eh_frame.functions.capacity * sizeof(struct extent) +
	       (entry->elf_symbols ? elf_symbols_memory(entry->elf_symbols) : 0) +
	       (entry->go_lines ? entry->go_lines->memory : 0) +
	       (entry->lines ? source_lines_memory(entry->lines) : 0);
}

/* The most recently used come first, and among equals those that cost most to load again. */
static int compare_worth(const void *left, const void *right)
{
	const struct module_entry *a = *(struct module_entry *const *)left;
	const struct module_entry *b = *(struct module_entry *const *)right;

	return compare_u64(b->last_used, a->last_used)
		       ?: compare_u64(loaded_memory(b), loaded_memory(a));
}

static void unload_oldest(struct module_table *table, size_t excess_memory, size_t open_limit)
{
	qsort(table->open.items, table->open.count, sizeof(*table->open.items), compare_worth);
	while (table->open.count) {
		struct module_entry *entry = table->open.items[table->open.count - 1];
		/* To drop what is in use would only have it loaded again at once. */
		bool is_idle = table->trims - entry->last_used > 1;

		if (table->open.count <= open_limit && !(excess_memory && is_idle))
			return;
		excess_memory -= min_u64(excess_memory, loaded_memory(entry));
		unload(table, entry);
	}
}

void module_table_limit_files(struct module_table *table)
{
	if (table->open.count > MAX_OPEN_MODULES)
		unload_oldest(table, 0, MAX_OPEN_MODULES * 3 / 4);
}

static bool destroy_if_unused(struct hash_entry *slot, void *context)
{
	struct module_table *table = context;
	struct module_entry *entry = slot->pointer;

	if (entry->references || (entry->file && table->trims - entry->last_used <= IDLE_TRIMS))
		return false;
	module_destroy(table, entry);
	return true;
}

void module_table_trim(struct module_table *table)
{
	size_t budget = table->search.options->memory_budget;
	size_t memory = 0;

	table->trims++;
	hash_map_remove_if(&table->all, destroy_if_unused, table);
	vector_for_each(entry, &table->open)
		memory += loaded_memory(*entry);
	if (memory > budget)
		unload_oldest(table, memory - budget, MAX_OPEN_MODULES);
	module_table_limit_files(table);
}

struct module_entry *module_create(struct module_table *table, const struct module *fields)
{
	size_t path_size = strlen(fields->path) + 1;
	cleanup_free struct module_entry *entry = calloc(1, sizeof(*entry) + path_size);
	uint64_t id = module_table_new_id(table);

	if (!entry || !hash_map_put(&table->all, id, entry))
		return NULL;
	entry->module = *fields;
	entry->module.id = entry->scope = id;
	entry->module.path = memcpy(entry->path, fields->path, path_size);
	entry->module.build_id.size = min_u64(fields->build_id.size, BUILD_ID_MAX);
	entry->identity.build_id = entry->module.build_id;
	entry->last_used = table->trims;
	return take(entry);
}

static uint64_t file_key(const struct module *fields, const struct file_identity *identity)
{
	uint64_t key = hash_combine(hash_bytes(fields->path, strlen(fields->path)), fields->kind);

	return hash_combine(key, file_identity_hash(identity)) | 1;
}

static bool is_same_file(struct module_table *table, const struct module_entry *entry,
			 const struct module *fields, const struct wanted_file *mapped)
{
	const struct file_identity *identity = &mapped->identity;

	if (entry->module.kind != fields->kind || strcmp(entry->path, fields->path) != 0 ||
	    !file_identity_equals(&entry->identity, identity))
		return false;
	if (identity->build_id.size)
		return true;
	/* Names from this file must not reach frames of one that was gone before it was read. */
	if (entry->failures && table->search.options->is_live)
		return false;
	if (entry->file)
		return !elf_file_has_changed(entry->file);
	if (!entry->was_opened)
		return true;
	/* The kernel reports no munmap(), so a mapping does not prove that the inode is held. */
	if (table->search.options->is_live && entry->path[0] == '/')
		return search_has_version(&table->search, mapped, entry->version);
	return entry->references;
}

struct module_entry *module_for_file(struct module_table *table, const struct module *fields,
				     const struct wanted_file *mapped)
{
	const struct file_identity *identity = &mapped->identity;
	uint64_t key = file_key(fields, identity);
	struct module_entry *entry = hash_map_get(&table->files, key);

	if (entry && !is_same_file(table, entry, fields, mapped))
		unlist(table, take(entry));
	if (!entry) {
		entry = module_create(table, fields);
		if (!entry || !hash_map_put(&table->files, key, entry))
			return NULL;
		entry->key = key;
		entry->identity = *identity;
		entry->module.inode = identity->inode;
	}
	entry->mapped_time = mapped->mapped_time;
	if (table->search.options->is_live)
		entry->failures = 0;
	return entry;
}

static bool is_portable_executable(const struct elf_file *file)
{
	char magic[2];

	return elf_file_read(file, 0, magic, 2) == 2 && memcmp(magic, "MZ", 2) == 0;
}

static enum unnamed_cause cause_for(const struct module_entry *entry)
{
	/* Only the runtime can name the code in a ReadyToRun assembly. */
	if (entry->file ? is_portable_executable(entry->file) : text_ends_with(entry->path, ".dll"))
		return UNNAMED_JIT;
	return entry->file || entry->path[0] == '[' ? UNNAMED_STRIPPED : UNNAMED_FILE_MISSING;
}

bool module_is_worth_opening(const struct module_table *table, const struct module_entry *entry,
			     int pid)
{
	const struct targets *targets = table->search.options->targets;

	if (entry->file || entry->module.kind != MODULE_NATIVE ||
	    (targets && entry->pending_round == targets->allowance.round))
		return false;
	/* A file that one process cannot lead us to, another may. */
	return !entry->failures || (table->search.options->is_live &&
				    entry->failures < MAX_FAILURES && entry->failed_pid != pid);
}

static size_t admitted_memory(const struct elf_file *file)
{
	return file ? file->share.memory_used : 0;
}

/* Files outlive processes and have shares of their own, but one process may bring in only half. */
static size_t room_for(const struct module_table *table, const struct allowance *allowance, int pid)
{
	size_t room = allowance->memory_limit / 2;

	vector_for_each(entry, &table->open) {
		if ((*entry)->opener_pid == pid)
			room -= min_u64(room, admitted_memory((*entry)->file) +
						      admitted_memory((*entry)->debug));
	}
	return room;
}

static void admit(struct module_table *table, const struct wanted_file *wanted,
		  struct elf_file *file)
{
	const struct symbolizer_options *options = table->search.options;
	struct allowance *allowance = options->targets ? &options->targets->allowance : NULL;
	size_t room = allowance ? room_for(table, allowance, wanted->pid) : SIZE_MAX;
	const char *refused = file ? elf_file_admit(file, allowance, room) : NULL;

	if (!refused)
		return;
	OWNED(target_error)
	error = target_error_create(EFBIG,
				    "not using the %.40s of %s, which needs more memory than is "
				    "allowed, so stacks may be cut or unnamed",
				    refused, wanted->path);

	if (wanted->target)
		target_report(wanted->target, take(error));
	else
		log_warning(options->logger, "%s", error->message);
}

static uint64_t add_to_key(uint64_t key, const struct elf_file *file)
{
	if (!file)
		return key;
	const uint64_t words[] = { key, file->original.st_dev, file->original.st_ino,
				   file->original.st_mtim.tv_sec, file->original.st_mtim.tv_nsec };

	return hash_bytes(words, sizeof(words));
}

/* A recording must keep the file apart from others that claim its build-id. */
static void distinguish(const struct module_table *table, struct target *target,
			struct module_entry *entry)
{
	entry->module.file_key = add_to_key(add_to_key(0, entry->file), entry->debug);
	vector_for_each(other, &table->open) {
		if (*other == entry ||
		    !build_id_matches(&(*other)->file->build_id, &entry->file->build_id) ||
		    (*other)->module.has_copied_id ||
		    !elf_files_differ((*other)->file, entry->file))
			continue;
		entry->module.has_copied_id = true;
		target_report(target,
			      target_error_create(0,
						  "%s has the same build-id as %s, but other "
						  "contents; each keeps its own names",
						  entry->path, (*other)->path));
	}
}

static void describe_wanted(const struct module_entry *entry, struct wanted_file *wanted)
{
	wanted->path = entry->path;
	wanted->identity = entry->identity;
	wanted->identity.build_id = entry->module.build_id;
	wanted->mapped_time = entry->mapped_time;
}

struct elf_file *module_peek(struct module_table *table, const struct module_entry *entry,
			     struct wanted_file wanted)
{
	struct root *root = target_root(wanted.target);
	struct statx status;

	describe_wanted(entry, &wanted);
	/* Such a file would be copied whole. */
	if (!root || (!target_stat(wanted.target, root, entry->path, &status) && errno == EREMOTE))
		return NULL;
	return search_file(&table->search, &wanted);
}

bool module_open(struct module_table *table, struct module_entry *entry, struct wanted_file wanted)
{
	entry->last_used = table->trims;
	if (!module_is_worth_opening(table, entry, wanted.pid))
		return entry->file;
	describe_wanted(entry, &wanted);
	entry->module.may_stall = table->search.options->is_live &&
				  search_path_may_stall(&table->search, entry->path);
	entry->file = search_file(&table->search, &wanted);
	if (entry->file && !vector_push(&table->open, entry))
		elf_file_destroy(take(entry->file));
	if (!entry->is_defined)
		entry->module.unnamed_cause =
			!entry->file && wanted.is_pending ? UNNAMED_NOT_READ : cause_for(entry);
	if (!entry->file) {
		if (wanted.is_pending && table->search.options->targets)
			entry->pending_round = table->search.options->targets->allowance.round;
		else
			entry->failures++;
		entry->has_failed = true;
		entry->failed_pid = wanted.pid;
		return false;
	}
	/* Sites that were added while the file was missing have no names. */
	if (entry->has_failed)
		module_renew_scope(table, entry);
	entry->failures = 0;
	entry->has_failed = false;
	if (!entry->was_opened)
		entry->version = (struct file_version){ entry->file->original.st_size,
							entry->file->original.st_ctim };
	entry->was_opened = true;
	entry->opener_pid = wanted.pid;
	if (!entry->module.build_id.size && !entry->is_defined)
		entry->module.build_id = entry->file->build_id;
	admit(table, &wanted, entry->file);
	if (!entry->is_defined && table->search.options->runtime_of_file)
		entry->module.runtime = table->search.options->runtime_of_file(entry->file);
	wanted.is_pending = false;
	/* Done now, while the process's root is at hand. */
	if (entry->file->elf && !elf_file_has_dwarf(entry->file))
		entry->debug = search_debug_file(&table->search, &wanted, entry->file);
	admit(table, &wanted, entry->debug);
	if (wanted.target)
		distinguish(table, wanted.target, entry);
	return true;
}

struct elf_file *module_debug_file(struct module_table *table, struct module_entry *entry)
{
	if (!entry->debug && !entry->has_asked_servers && !elf_file_has_dwarf(entry->file)) {
		entry->debug = search_servers(&table->search, DEBUGINFOD_DEBUG_FILE,
					      &entry->file->build_id);
		admit(table, &(struct wanted_file){ .path = entry->path }, entry->debug);
	}
	entry->has_asked_servers = true;
	return entry->debug;
}
