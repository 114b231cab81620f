#include "symbolizer/space/address_space.h"

#include <limits.h>

#include "common/text.h"

/* A value of a space's `mappings`. Spaces share it after a fork, so it never changes. */
struct mapping_entry {
	struct range_value shared;
	uint64_t time;
	struct mapping mapping;
};

static struct mapping_entry *mapping_of(const struct range *range)
{
	return container_of(range->value, struct mapping_entry, shared);
}

static void release_mapping(struct range_owner *owner, struct range_value *value)
{
	struct mapping_entry *entry = container_of(value, struct mapping_entry, shared);

	(void)owner;
	module_entry_of(entry->mapping.module)->references--;
	free(entry);
}

void space_table_init(struct space_table *table, struct module_table *modules)
{
	*table = (struct space_table){ .modules = modules, .mapping_owner = { release_mapping } };
}

static void release_previous(struct module_entry *own)
{
	if (own->previous)
		take(own->previous)->references--;
}

static void space_clear(struct address_space *space)
{
	range_map_clear(&space->mappings);
	code_table_clear(&space->code);
	hash_map_for_each(entry, &space->own_modules) {
		struct module_entry *own = entry->pointer;

		release_previous(own);
		own->references--;
	}
	hash_map_deinit(&space->own_modules);
	space->traits = (struct process_traits){};
}

static void find_target(struct space_table *table, struct address_space *space, uint64_t time)
{
	struct targets *targets = table->modules->search.options->targets;
	struct target *old = space->target;

	if (targets && space->pid > 0)
		space->target = targets_acquire(targets, space->pid, time);
	target_release(old);
}

static void space_destroy(struct address_space *space)
{
	if (!space)
		return;
	space_clear(space);
	target_release(space->target);
	free(space);
}

void space_table_deinit(struct space_table *table)
{
	hash_map_for_each(entry, &table->spaces)
		space_destroy(entry->pointer);
	hash_map_deinit(&table->spaces);
	code_store_deinit(&table->code);
}

struct address_space *space_change(struct space_table *table, int pid)
{
	struct address_space *space = space_find(table, pid);

	if (!space) {
		space = malloc(sizeof(*space));
		if (!space || !hash_map_put(&table->spaces, (uint32_t)pid, space)) {
			free(space);
			return NULL;
		}
		*space = (struct address_space){ .pid = pid,
						 .mappings.owner = &table->mapping_owner,
						 .code.ranges.owner = &table->code.owner };
		find_target(table, space, 0);
	}
	space->change_id = module_table_new_id(table->modules);
	return space;
}

void space_inherit(struct address_space *space, const struct address_space *parent)
{
	assert(!range_map_count(&space->mappings));
	space->mappings = range_map_copy(&parent->mappings);
	space->code = code_table_copy(&parent->code);
	space->traits = parent->traits;
}

void space_restart(struct space_table *table, struct address_space *space, uint64_t time)
{
	space_clear(space);
	find_target(table, space, time);
	space->code_lost_time = time;
}

void space_remove(struct space_table *table, int pid)
{
	space_destroy(hash_map_remove(&table->spaces, (uint32_t)pid));
}

static bool is_anonymous(const struct mapping_info *info)
{
	const char *path = info->path ?: "";
	/* A memfd may hold a whole program. Loaders map it privately, and a JIT has to share it. */
	bool is_loaded = info->is_private && text_starts_with(path, "/memfd:");

	return !info->build_id.size && !is_loaded && mapping_kind_of(path) == MAPPING_ANONYMOUS;
}

static struct module_entry *file_module(struct space_table *table, struct address_space *space,
					uint64_t time, const struct mapping_info *info)
{
	char path[PATH_MAX];
	struct wanted_file mapped = { .path = path,
				      .identity = file_identity_of(space->target, info),
				      .target = space->target,
				      .mapping_start = info->start,
				      .mapping_end = info->start + info->size,
				      .mapped_time = time };
	struct module fields = { .kind = MODULE_NATIVE, .path = path, .build_id = info->build_id };

	snprintf(path, sizeof(path), "%s", info->path ?: "");
	if (text_ends_with(path, DELETED_SUFFIX))
		path[strlen(path) - strlen(DELETED_SUFFIX)] = '\0';
	/* A 32-bit process has a vDSO that is not ours. */
	if (strcmp(path, VDSO_PATH) == 0 && info->start <= UINT32_MAX &&
	    table->modules->search.options->is_live)
		fields.path = "[vdso32]";
	return module_for_file(table->modules, &fields, &mapped);
}

bool space_describe_mapping(struct space_table *table, struct address_space *space, uint64_t time,
			    const struct mapping_info *info, struct mapping *mapping)
{
	struct module_entry *entry = table->modules->jit;

	if (is_anonymous(info))
		mapping->offset = info->start;
	else
		entry = file_module(table, space, time, info);
	mapping->module = entry ? &entry->module : NULL;
	return entry;
}

/* Maps the part [start, end) of `model`. False if memory ran out. */
static bool add_mapping(struct space_table *table, struct address_space *space,
			const struct mapping_entry *model, uint64_t start, uint64_t end)
{
	struct mapping_entry *entry = malloc(sizeof(*entry));

	if (!entry)
		return false;
	*entry = *model;
	entry->shared.references = 0;
	entry->mapping.id = module_table_new_id(table->modules);
	entry->mapping.offset += start - model->mapping.start;
	entry->mapping.start = start;
	entry->mapping.end = end;
	module_entry_of(entry->mapping.module)->references++;
	return range_map_assign(&space->mappings, start, end, &entry->shared);
}

bool space_doubt_mappings(struct space_table *table, struct address_space *space)
{
	range_map_for_each(piece, &space->mappings, 0, UINT64_MAX) {
		struct mapping_entry model = { .time = DOUBTFUL_TIME,
					       .mapping = mapping_of(&piece)->mapping };

		if (!add_mapping(table, space, &model, piece.start, piece.end))
			return false;
	}
	return true;
}

static bool has_same_contents(const struct mapping_entry *old, const struct mapping *b)
{
	const struct mapping *a = &old->mapping;
	const struct module_entry *left = module_entry_of(a->module);
	const struct module_entry *right = module_entry_of(b->module);
	/* One file may have been reported once by its inode and once by its build-id. */
	bool is_same_file =
		left == right || (strcmp(left->path, right->path) == 0 &&
				  !left->identity.build_id.size != !right->identity.build_id.size);

	/* /proc can give a file another path or device than the kernel's record did. */
	is_same_file |= old->time == DOUBTFUL_TIME && a->module->inode &&
			a->module->inode == b->module->inode;
	return is_same_file && a->start - a->offset == b->start - b->offset;
}

struct error *space_map(struct space_table *table, struct address_space *space, uint64_t time,
			const struct mapping *mapping, bool is_doubtful)
{
	struct mapping_entry added = { .time = is_doubtful ? DOUBTFUL_TIME : time,
				       .mapping = *mapping };
	uint64_t start = mapping->start;
	uint64_t end = mapping->end;

	range_map_for_each(piece, &space->mappings, start, end) {
		const struct mapping_entry old = *mapping_of(&piece);
		bool is_same = has_same_contents(&old, mapping);

		/* Runtimes that flip page protections report the same memory over and over. */
		if (is_same && piece.start <= start && piece.end >= end &&
		    old.mapping.module == mapping->module &&
		    (old.time != DOUBTFUL_TIME || is_doubtful))
			return NULL;
		if (!is_same && code_table_unload(&space->code, time, max_u64(start, piece.start),
						  min_u64(end, piece.end)))
			space->code_lost_time = time;
		if (piece.start < start)
			TRY_ALLOC(add_mapping(table, space, &old, piece.start, start));
		if (piece.end > end)
			TRY_ALLOC(add_mapping(table, space, &old, end, piece.end));
	}
	space->change_id = module_table_new_id(table->modules);
	TRY_ALLOC(add_mapping(table, space, &added, start, end));
	return NULL;
}

const struct mapping *space_find_mapping(const struct address_space *space, uint64_t time,
					 uint64_t address)
{
	const struct range *range = range_map_find(&space->mappings, address);

	return range && mapping_of(range)->time <= time ? &mapping_of(range)->mapping : NULL;
}

bool space_open_module(struct space_table *table, const struct address_space *space,
		       struct module_entry *entry)
{
	struct wanted_file wanted = { .pid = space ? space->pid : 0,
				      .target = space ? space->target : NULL };

	if (!space || !module_is_worth_opening(table->modules, entry, wanted.pid))
		return module_open(table->modules, entry, wanted);
	range_map_for_each(piece, &space->mappings, 0, UINT64_MAX) {
		if (mapping_of(&piece)->mapping.module == &entry->module) {
			wanted.address = wanted.mapping_start = piece.start;
			wanted.mapping_end = piece.end;
			break;
		}
	}
	return module_open(table->modules, entry, wanted);
}

struct module_entry *space_await_name(struct space_table *table, struct address_space *space,
				      const struct module *shared, uint64_t offset)
{
	struct module_entry *old = space_own_module(space, shared);

	if (old && unnamed_sites_add(&old->unnamed, offset))
		return old;
	/* The offset has had a name and may get another. The old module still takes late names. */
	struct module_entry *own = module_create(table->modules, shared);

	if (!own || !hash_map_put(&space->own_modules, shared->id, own))
		return NULL;
	if (old)
		release_previous(old);
	own->previous = old;
	own->references++;
	unnamed_sites_add(&own->unnamed, offset);
	return own;
}
