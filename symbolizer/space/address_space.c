/* Address spaces. */
#include "symbolizer/space/address_space.h"

#include <limits.h>

#include "common/text.h"
#include "symbolizer/kernel/symbols.h"

static struct mapping_entry *mapping_of(const struct range *range)
{
	return container_of(range->value, struct mapping_entry, shared);
}

void mapping_release(struct range_owner *owner, struct range_value *value)
{
	struct symbolizer *symbolizer = container_of(owner, struct symbolizer, mapping_owner);

	/* If this fails the entry leaks, which is better than a dangling frame. */
	(void)vector_push(&symbolizer->retired_mappings,
			  container_of(value, struct mapping_entry, shared));
}

void symbolizer_collect(struct symbolizer *symbolizer)
{
	vector_for_each(retired, &symbolizer->retired_mappings) {
		module_entry_of((*retired)->mapping.module)->references--;
		free(*retired);
	}
	symbolizer->retired_mappings.count = 0;
	code_store_collect(&symbolizer->code);
}

void process_extend(struct symbolizer *symbolizer, struct process *process, uint64_t time)
{
	process->generation = ++symbolizer->last_id;
	process->changed_time = max_u64(process->changed_time, time);
}

void process_touch(struct symbolizer *symbolizer, struct process *process, uint64_t time)
{
	process_extend(symbolizer, process, time);
	process->epoch = ++symbolizer->last_id;
}

static void find_target(struct symbolizer *symbolizer, struct process *process, uint64_t time)
{
	struct targets *targets = symbolizer->options.targets;
	struct target *old = process->target;

	if (targets && process->pid > 0)
		process->target = targets_acquire(targets, process->pid, time);
	target_release(old);
}

struct process *process_get(struct symbolizer *symbolizer, int pid)
{
	struct process *process = process_find(symbolizer, pid);

	if (process)
		return process;
	process = malloc(sizeof(*process));
	if (!process || !hash_map_put(&symbolizer->processes, (uint32_t)pid, process)) {
		free(process);
		return NULL;
	}
	*process = (struct process){
		.pid = pid,
		.mappings.owner = &symbolizer->mapping_owner,
		.code.owner = &symbolizer->code.owner,
	};
	find_target(symbolizer, process, 0);
	process_touch(symbolizer, process, 0);
	return process;
}

void process_renew_jit_module(struct symbolizer *symbolizer, struct process *process)
{
	if (process->previous_jit)
		process->previous_jit->references--;
	process->previous_jit = take(process->jit);
	process_touch(symbolizer, process, 0);
}

void process_reset(struct symbolizer *symbolizer, struct process *process, uint64_t time)
{
	range_map_clear(&process->mappings);
	range_map_clear(&process->code);
	while (process->jit || process->previous_jit)
		process_renew_jit_module(symbolizer, process);
	process->traits = (struct process_traits){};
	find_target(symbolizer, process, time);
	process->code_lost_time = time;
	process->changed_time = 0;
	process_touch(symbolizer, process, time);
}

void process_destroy(struct symbolizer *symbolizer, struct process *process)
{
	if (!process)
		return;
	process_reset(symbolizer, process, 0);
	target_release(process->target);
	free(process);
}

static struct module_entry *process_jit_module(struct symbolizer *symbolizer,
					       struct process *process)
{
	bool is_kernel = process->pid == KERNEL_PID;
	struct module fields = {
		.kind = is_kernel ? MODULE_KERNEL : MODULE_JIT,
		.path = is_kernel ? "[bpf]" : "[jit]",
		.unnamed_cause = UNNAMED_JIT,
	};

	if (!process->jit) {
		process->jit = module_create(&symbolizer->modules, &fields);
		if (process->jit)
			process->jit->references++;
	}
	return process->jit;
}

/* Maps [start, end) as `model` would have it. */
static struct mapping_entry *add_mapping(struct symbolizer *symbolizer, struct process *process,
					 const struct mapping_entry *model, uint64_t start,
					 uint64_t end)
{
	struct mapping_entry *entry = malloc(sizeof(*entry));

	if (!entry)
		return NULL;
	*entry = *model;
	entry->shared.references = 0;
	entry->mapping.id = ++symbolizer->last_id;
	entry->mapping.offset += start - model->mapping.start;
	entry->mapping.start = start;
	entry->mapping.end = end;
	module_entry_of(entry->mapping.module)->references++;
	return range_map_assign(&process->mappings, start, end, &entry->shared) ? entry : NULL;
}

static bool is_anonymous(const struct mapping_info *info)
{
	static const char *const prefixes[] = {
		"//anon", "[anon",     "[heap]",         "[stack",      "/memfd:",
		"/SYSV",  "/dev/zero", "/anon_hugepage", "/dev/ashmem", "[jit]",
	};

	/* A memfd may hold a whole program. */
	if (info->build_id.size)
		return false;
	for (size_t i = 0; info->path && i < ARRAY_SIZE(prefixes); i++) {
		if (text_starts_with(info->path, prefixes[i]))
			return true;
	}
	return !info->path || !info->path[0];
}

static struct module_entry *file_module(struct symbolizer *symbolizer, struct process *process,
					uint64_t time, const struct mapping_info *info)
{
	struct file_identity identity = file_identity_of(process->target, info);
	char path[PATH_MAX];
	struct module fields = { .kind = MODULE_NATIVE, .path = path, .build_id = info->build_id };

	snprintf(path, sizeof(path), "%s", info->path ?: "");
	if (text_ends_with(path, DELETED_SUFFIX))
		path[strlen(path) - strlen(DELETED_SUFFIX)] = '\0';
	/* A 32-bit process has a vDSO that is not ours. */
	if (strcmp(path, VDSO_PATH) == 0 && info->start <= UINT32_MAX &&
	    symbolizer->options.is_live)
		fields.path = "[vdso32]";
	return module_for_file(&symbolizer->modules, &fields, &identity, time);
}

static bool has_same_contents(const struct mapping_entry *a, const struct mapping_entry *b)
{
	if (a->is_anonymous || b->is_anonymous)
		return a->is_anonymous == b->is_anonymous;
	const struct module *left = a->mapping.module;
	const struct module *right = b->mapping.module;

	/* One file may have been reported once by its inode and once by its build-id. */
	bool is_same_file =
		left == right || (strcmp(left->path, right->path) == 0 &&
				  !module_entry_of(left)->identity.build_id.size !=
					  !module_entry_of(right)->identity.build_id.size);

	return is_same_file &&
	       a->mapping.start - a->mapping.offset == b->mapping.start - b->mapping.offset;
}

static struct error *install(struct symbolizer *symbolizer, struct process *process,
			     const struct mapping_entry *new)
{
	uint64_t start = new->mapping.start;
	uint64_t end = new->mapping.end;

	range_map_for_each(piece, &process->mappings, start, end) {
		const struct mapping_entry old = *mapping_of(&piece);
		bool is_same = has_same_contents(&old, new);

		/* Runtimes that flip page protections report the same memory over and over. */
		if (is_same && piece.start <= start && piece.end >= end &&
		    (old.is_anonymous || old.mapping.module == new->mapping.module))
			return NULL;
		process_touch(symbolizer, process, new->time);
		if (!is_same &&
		    code_table_unload(&process->code, new->time, max_u64(start, piece.start),
				      min_u64(end, piece.end)))
			process->code_lost_time = new->time;
		if (piece.start < start)
			TRY_ALLOC(add_mapping(symbolizer, process, &old, piece.start, start));
		if (piece.end > end)
			TRY_ALLOC(add_mapping(symbolizer, process, &old, end, piece.end));
	}
	if (range_map_first(&process->code, start, end))
		process_touch(symbolizer, process, new->time);
	process_extend(symbolizer, process, new->time);
	TRY_ALLOC(add_mapping(symbolizer, process, new, start, end));
	return NULL;
}

struct error *process_map(struct symbolizer *symbolizer, struct process *process, uint64_t time,
			  const struct mapping_info *info)
{
	uint64_t end = info->start + min_u64(info->size, UINT64_MAX - info->start);
	struct mapping_entry new = {
		.time = time,
		.mapping = { .start = info->start, .end = end, .offset = info->offset },
	};
	struct module_entry *entry;

	if (info->start == end)
		return NULL;
	if (info->module) {
		entry = module_entry_of(info->module);
	} else if (process->pid == KERNEL_PID) {
		entry = kernel_module_for(&symbolizer->modules, info, &new.mapping);
	} else if (is_anonymous(info)) {
		entry = process_jit_module(symbolizer, process);
		new.is_anonymous = true;
		new.mapping.offset = info->start;
	} else {
		entry = file_module(symbolizer, process, time, info);
	}
	TRY_ALLOC(entry);
	new.mapping.module = &entry->module;
	return install(symbolizer, process, &new);
}

const struct mapping *process_find_mapping(struct symbolizer *symbolizer, struct process *process,
					   uint64_t time, uint64_t address)
{
	const struct range *range = range_map_find(&process->mappings, address);
	struct mapping_entry *entry = range ? mapping_of(range) : NULL;

	if (!entry || entry->time > time)
		return NULL;
	if (!entry->is_anonymous) {
		module_entry_of(entry->mapping.module)->last_address = address;
		return &entry->mapping;
	}
	struct module_entry *jit = process_jit_module(symbolizer, process);

	/* It was inherited, or the process has since started a new JIT module. */
	if (jit && entry->mapping.module != &jit->module) {
		struct mapping_entry model = *entry;

		model.mapping.module = &jit->module;
		entry = add_mapping(symbolizer, process, &model, range->start, range->end);
	}
	return jit && entry ? &entry->mapping : NULL;
}

struct method_view *process_find_code(struct symbolizer *symbolizer, struct process *process,
				      uint64_t time, uint64_t start, uint64_t end)
{
	if (!range_map_count(&process->code) || !process_jit_module(symbolizer, process))
		return NULL;
	return code_table_find(&process->code, time, start, end, process->jit->module.id,
			       &symbolizer->last_id);
}

bool process_open_module(struct symbolizer *symbolizer, const struct process *process,
			 struct module_entry *entry)
{
	struct wanted_file wanted = { .pid = process ? process->pid : 0,
				      .target = process ? process->target : NULL };
	const struct range *range =
		process && !entry->file ? range_map_find(&process->mappings, entry->last_address)
					: NULL;

	if (range && mapping_of(range)->mapping.module == &entry->module) {
		wanted.address = entry->last_address;
		wanted.mapping_start = range->start;
		wanted.mapping_end = range->end;
	}
	return module_open(&symbolizer->modules, entry, wanted);
}
