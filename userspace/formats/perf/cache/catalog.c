#include "formats/perf/cache/catalog.h"

#include <sys/random.h>

#include "common/clock.h"
#include "common/hash.h"
#include "common/text.h"
#include "formats/perf/format.h"
#include "profile/fold/state_machine.h"

#define MAX_MODULES 16384
#define MAX_SYMBOLS 200000
#define MAX_INODES 65536
#define MAX_BUILD_ID_BYTES (4 << 20)
#define LONGEST_PATH 4095

static bool has_made_up_id(const struct recorded_module *module)
{
	return memcmp(&module->perf_id, &module->module.build_id, sizeof(module->perf_id)) != 0;
}

static void module_destroy(struct catalog_module *module)
{
	symbol_list_deinit(&module->symbols);
	hash_map_deinit(&module->unnamed_functions);
	free((char *)module->recorded.module.path);
	free((char *)module->recorded.perf_path);
	free(module);
}

static void forget_modules(struct catalog *catalog)
{
	vector_for_each(module, &catalog->modules)
		module_destroy(*module);
	vector_deinit(&catalog->modules);
	vector_deinit(&catalog->unpublished);
	hash_map_deinit(&catalog->by_module_id);
	hash_map_deinit(&catalog->by_contents);
	memset(catalog->methods, 0, sizeof(catalog->methods));
	catalog->truncated = NULL;
	catalog->symbol_count = 0;
}

void catalog_deinit(struct catalog *catalog)
{
	forget_modules(catalog);
	hash_map_deinit(&catalog->inodes);
	buffer_deinit(&catalog->build_ids);
}

/* The entry for a path and some bytes, added if it is new. NULL if memory ran out. */
static struct hash_entry *entry_for_path(struct hash_map *map, const char *path, const void *bytes,
					 size_t size)
{
	/* A mapping's path may have this ending, but its module's never does. */
	size_t ending = text_ends_with(path, DELETED_SUFFIX) ? strlen(DELETED_SUFFIX) : 0;
	CLEANUP(buffer_deinit) struct buffer key = {};

	buffer_printf(&key, "%.*s%c", (int)(strlen(path) - ending), path, '\0');
	buffer_append(&key, bytes, size);
	return key.failed ? NULL : hash_map_insert_bytes(map, key.data, key.size);
}

struct error *catalog_note_mapping(struct catalog *catalog, const struct mapping_info *mapping)
{
	if (!catalog->cache.folder || mapping->build_id.size || !mapping->inode)
		return NULL;
	if (catalog->inodes.count >= MAX_INODES)
		hash_map_deinit(&catalog->inodes);
	struct hash_entry *entry = entry_for_path(&catalog->inodes, mapping->path, &mapping->start,
						  sizeof(mapping->start));

	TRY_ALLOC(entry);
	entry->number = mapping->inode;
	return NULL;
}

/* A generated file's id is written before its contents are known, so it cannot be their hash. */
static struct build_id make_up_id(struct catalog *catalog, uint32_t number)
{
	struct build_id *salt = &catalog->salt;

	if (!salt->size && getrandom(salt->bytes, BUILD_ID_MAX, GRND_NONBLOCK) != BUILD_ID_MAX) {
		uint64_t now = hash_combine(clock_read(CLOCK_REALTIME), getpid());

		memcpy(salt->bytes, &now, sizeof(now));
	}
	salt->size = BUILD_ID_MAX;
	memcpy(salt->bytes + BUILD_ID_MAX - sizeof(number), &number, sizeof(number));
	return *salt;
}

static void list_build_id(struct catalog *catalog, const struct recorded_module *module)
{
	struct buffer *out = &catalog->build_ids;
	bool is_kernel = module->module.kind == MODULE_KERNEL;
	size_t path_size = strlen(module->perf_path) + 1;
	struct {
		struct perf_event_header header;
		int32_t pid;
		uint8_t id[BUILD_ID_MAX];
		uint32_t id_size;
	} record = {
		.header.misc = (is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER) |
			       PERF_MISC_BUILD_ID_SIZE,
		.header.size = align_up(sizeof(record) + path_size, sizeof(uint64_t)),
		.pid = -1,
		.id_size = module->perf_id.size,
	};

	/* Leave out the vDSO: if it is listed, perf looks in the cache and ignores its own copy. */
	if (!record.id_size || out->size > MAX_BUILD_ID_BYTES ||
	    (!is_kernel && module->perf_path[0] != '/'))
		return;
	memcpy(record.id, module->perf_id.bytes, record.id_size);
	buffer_append(out, &record, sizeof(record));
	buffer_append(out, module->perf_path, path_size);
	buffer_align(out, sizeof(uint64_t));
}

static struct catalog_module *add_module(struct catalog *catalog, enum module_role role,
					 const struct module *fields, bool is_generated)
{
	struct catalog_module *module = calloc(1, sizeof(*module));

	if (!module)
		return NULL;
	struct recorded_module *recorded = &module->recorded;
	char generated_path[LONGEST_PATH + 1] = "/mixprof/truncated";

	*recorded = (struct recorded_module){ .number = ++catalog->last_number,
					      .role = role,
					      .module = *fields,
					      .perf_id = fields->build_id };
	if (role != ROLE_TRUNCATED)
		snprintf(generated_path, sizeof(generated_path), "/mixprof/jit-%u.so",
			 recorded->number);
	recorded->module.path = strndup(fields->path, LONGEST_PATH);
	recorded->perf_path =
		strndup(role == ROLE_FILE ? fields->path : generated_path, LONGEST_PATH);
	if (role == ROLE_TRUNCATED)
		recorded->perf_id = (struct build_id){ BUILD_ID_MAX, "mixprof truncated 1" };
	else if (is_generated)
		recorded->perf_id = make_up_id(catalog, recorded->number);
	if (!recorded->module.path || !recorded->perf_path ||
	    !vector_push(&catalog->modules, module)) {
		module_destroy(module);
		return NULL;
	}
	extension_write_module(catalog->entries, recorded);
	list_build_id(catalog, recorded);
	/* The first update of a real file removes any substitute that an earlier run left for it.
	 */
	module->is_unpublished = !is_generated;
	return is_generated || vector_push(&catalog->unpublished, module) ? module : NULL;
}

/*
 * A file that perf cannot find or name gets an id of its own. Its sampled symbols, stored under the
 * real id, would hide the rest from every later recording of that file.
 */
static bool needs_generated_file(struct catalog *catalog, const struct module *module,
				 uint64_t start)
{
	if (!catalog->cache.folder || module->kind != MODULE_NATIVE || module->path[0] != '/')
		return false;
	if (module->has_unusual_names || module->may_stall || module->has_copied_id)
		return true;
	/* It may have been overwritten in place, and perf would trust what is at its path. */
	if (!module->build_id.size && module->unnamed_cause == UNNAMED_FILE_MISSING)
		return true;
	struct hash_entry *inode =
		module->build_id.size
			? NULL
			: entry_for_path(&catalog->inodes, module->path, &start, sizeof(start));

	return !build_id_cache_finds(&catalog->cache, module->path, &module->build_id,
				     inode ? inode->number : 0);
}

static struct catalog_module *file_module(struct catalog *catalog, const struct module *fields,
					  uint64_t start)
{
	bool is_kernel = fields->kind == MODULE_KERNEL;

	if (!fields->build_id.size && !is_kernel)
		return add_module(catalog, ROLE_FILE, fields,
				  needs_generated_file(catalog, fields, start));

	/*
	 * Another shard may have met the same file, or this one may have dropped it. Kernel symbols
	 * have plain addresses, which differ when a module is loaded again.
	 */
	uint64_t identity[5] = { fields->unnamed_cause, is_kernel ? start : fields->file_key };

	memcpy(identity + 2, fields->build_id.bytes, fields->build_id.size);

	struct hash_entry *entry =
		entry_for_path(&catalog->by_contents, fields->path, identity, sizeof(identity));

	if (entry && !entry->pointer)
		entry->pointer = add_module(catalog, ROLE_FILE, fields,
					    needs_generated_file(catalog, fields, start));
	return entry ? entry->pointer : NULL;
}

struct catalog_module *catalog_module_of(struct catalog *catalog, const struct module *module,
					 uint64_t start)
{
	struct hash_entry *entry = hash_map_insert(&catalog->by_module_id, module->id);

	if (!entry)
		return NULL;
	if (!entry->pointer && module->kind == MODULE_JIT)
		entry->pointer = add_module(catalog, ROLE_ANONYMOUS, module, true);
	else if (!entry->pointer)
		entry->pointer = file_module(catalog, module, start);
	return entry->pointer;
}

bool catalog_module_list(struct catalog_module *module, const struct symbol *symbol)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	struct site site = { .module = &module->recorded.module, .symbol = symbol };

	return symbol_list_add(&module->symbols, symbol->offset, symbol->size,
			       site_source_name(&site, &name));
}

static bool add_symbol(struct catalog *catalog, struct catalog_module *module,
		       const struct symbol *symbol)
{
	if (symbol_list_has(&module->symbols, symbol->offset))
		return true;
	extension_write_symbol(catalog->entries, module->recorded.number, symbol);
	catalog->symbol_count++;
	if (!module->is_unpublished && has_made_up_id(&module->recorded)) {
		if (!vector_push(&catalog->unpublished, module))
			return false;
		module->is_unpublished = true;
	}
	return catalog->cache.folder
		       ? catalog_module_list(module, symbol)
		       : symbol_list_add(&module->symbols, symbol->offset, symbol->size, "");
}

struct error *catalog_add_symbol(struct catalog *catalog, struct catalog_module *module,
				 const struct symbol *symbol)
{
	return add_symbol(catalog, module, symbol) ? NULL : error_no_memory();
}

struct error *catalog_add_unnamed_site(struct catalog *catalog, struct catalog_module *module,
				       const struct site *site)
{
	uint64_t start = site->offset - site->function_offset;
	struct hash_entry *size = hash_map_insert(&module->unnamed_functions, start);

	TRY_ALLOC(size);
	if (size->number > site->function_offset)
		return NULL;
	catalog->symbol_count += !size->number;
	size->number = (uint64_t)site->function_offset + 1;
	extension_write_unnamed_function(catalog->entries, module->recorded.number, start,
					 size->number);
	return NULL;
}

struct catalog_module *catalog_truncated_module(struct catalog *catalog)
{
	static const struct module fields = { .path = TRUNCATED_NAME };
	static const struct symbol symbol = { .offset = TRUNCATED_ADDRESS,
					      .size = 1,
					      .name = TRUNCATED_NAME };

	if (!catalog->truncated)
		catalog->truncated = add_module(catalog, ROLE_TRUNCATED, &fields, true);
	return catalog->truncated && add_symbol(catalog, catalog->truncated, &symbol)
		       ? catalog->truncated
		       : NULL;
}

struct catalog_module *catalog_add_method(struct catalog *catalog, const struct module *owner,
					  const struct symbol *symbol, uint64_t *offset)
{
	struct module fields = { .kind = MODULE_JIT,
				 .path = owner->runtime ? owner->path : "[jit]",
				 .unnamed_cause = UNNAMED_JIT,
				 .runtime = owner->runtime };
	struct catalog_module **methods = &catalog->methods[owner->runtime];
	struct symbol placed = *symbol;

	if (!*methods)
		*methods = add_module(catalog, ROLE_METHODS, &fields, true);
	/* The gap keeps offset 0 free, and keeps perf from joining neighbouring mappings. */
	*offset = placed.offset = align_up(catalog->next_method_offset + 1, 16);
	catalog->next_method_offset = placed.offset + placed.size;
	return *methods && add_symbol(catalog, *methods, &placed) ? *methods : NULL;
}

struct error *catalog_store(const struct build_id_cache *cache,
			    const struct recorded_module *module, struct symbol_list *symbols,
			    bool *is_stored)
{
	const char *path = module->perf_path;
	const struct build_id *id = &module->perf_id;

	*is_stored = symbols->symbols.count && id->size;
	if (has_made_up_id(module))
		return *is_stored ? build_id_cache_store(cache, path, id, symbols) : NULL;
	if (id->size && module->module.kind == MODULE_NATIVE && path[0] == '/')
		return build_id_cache_update_substitute(cache, path, id, symbols, is_stored);
	*is_stored = false;
	return NULL;
}

void cache_updates_deinit(cache_update_vector *updates)
{
	vector_for_each(update, updates) {
		free((char *)update->module.perf_path);
		symbol_list_deinit(&update->symbols);
	}
	vector_deinit(updates);
}

static struct error *publish(struct catalog *catalog, const struct catalog_module *module)
{
	const char *names = (const char *)module->symbols.names.data;

	if (!catalog->cache.folder)
		return NULL;
	TRY_ALLOC(vector_push(catalog->updates, (struct cache_update){ module->recorded }));

	struct cache_update *update = &catalog->updates->items[catalog->updates->count - 1];

	update->module.module.path = NULL;
	TRY_ALLOC(update->module.perf_path = strdup(module->recorded.perf_path));
	vector_for_each(symbol, &module->symbols.symbols)
		TRY_ALLOC(symbol_list_add(&update->symbols, symbol->offset, symbol->size,
					  names + symbol->name));
	return NULL;
}

struct error *catalog_publish(struct catalog *catalog)
{
	vector_for_each(module, &catalog->unpublished) {
		TRY(publish(catalog, *module));
		(*module)->is_unpublished = false;
	}
	catalog->unpublished.count = 0;
	/* perf may be reading a pipe, and loads each file once. So later methods get a new file. */
	for (size_t i = 0; i < ARRAY_SIZE(catalog->methods); i++) {
		if (catalog->methods[i])
			symbol_list_deinit(&take(catalog->methods[i])->symbols);
	}
	return NULL;
}

struct error *catalog_reset(struct catalog *catalog)
{
	TRY(catalog_publish(catalog));
	vector_for_each(module, &catalog->modules) {
		if (!has_made_up_id(&(*module)->recorded))
			TRY(publish(catalog, *module));
	}
	forget_modules(catalog);
	return NULL;
}

bool catalog_is_full(const struct catalog *catalog)
{
	return max_u64(catalog->modules.count, catalog->by_module_id.count) > MAX_MODULES ||
	       catalog->symbol_count > MAX_SYMBOLS;
}
