#include "pipeline/calls/prober.h"

#include <errno.h>
#include <sys/sysmacros.h>

#include "common/text.h"
#include "pipeline/calls/functions.h"
#include "runtimes/command_programs.h"
#include "runtimes/hook_file.h"
#include "runtimes/stage/attach_limit.h"
#include "sampler/uprobe.h"
#include "target/open.h"

#define EVERY_PROCESS (-1)
#define MAX_PROBED_PROCESSES 64
#define MAX_KNOWN_MODULES 4096

/* A file that has probes. They outlast an exec. */
struct probed_file {
	dev_t device;
	ino_t inode;
	uint64_t address; /* of its code, for a forked child to find it; 0 if that is not known */
};

struct probed_process {
	VECTOR(struct probed_file) files;
	int_vector fds;
};

struct prober {
	struct sink sink;
	struct prober_options options;
	struct symbolizer *symbolizer;
	struct program_visitor visitor;
	bool wants_allocations;
	bool wants_exceptions;
	bool wants_locks;
	bool has_told_cost;
	struct hash_map modules;   /* id -> struct probed_functions, or NULL if it has none */
	struct hash_map processes; /* by pid */
};

static struct prober *prober_of(struct sink *sink)
{
	return container_of(sink, struct prober, sink);
}

static void forget_process(struct prober *prober, int pid)
{
	cleanup_free struct probed_process *process = hash_map_remove(&prober->processes, pid);

	if (!process)
		return;
	uprobes_remove(&process->fds);
	vector_deinit(&process->files);
}

static struct probed_file *find_file(struct prober *prober, int pid, const struct elf_file *file)
{
	struct probed_process *process = hash_map_get(&prober->processes, pid);

	for (size_t i = 0; process && i < process->files.count; i++) {
		struct probed_file *known = &process->files.items[i];

		if (known->device == file->original.st_dev && known->inode == file->original.st_ino)
			return known;
	}
	return NULL;
}

static struct error *set_probe(struct prober *prober, struct probed_process *process,
			       const struct uprobe_site *site)
{
	TRY_ALLOC(vector_reserve(&process->fds, process->fds.count + 1));
	TRY(uprobe_set(prober->options.program, site, &process->fds.items[process->fds.count]));
	process->fds.count++;
	return NULL;
}

static void tell_cost(struct prober *prober)
{
	if (!prober->has_told_cost)
		log_warning(
			prober->options.runtimes->logger,
			"probing the allocator, which adds a few microseconds to each malloc and "
			"free until the recording ends; a dynamically linked program that mixprof "
			"launches has no such cost");
	prober->has_told_cost = true;
}

/* Returns come first, so that no call is seen to start and never to end. Then come frees. */
static struct error *set_probes(struct prober *prober, int pid, const struct elf_file *file,
				const struct probed_functions *functions)
{
	struct probed_process *process = hash_map_get(&prober->processes, pid);

	if (file->status.st_ino != file->original.st_ino)
		return error_create("its file system is not a local one");
	if (!process && prober->processes.count >= MAX_PROBED_PROCESSES)
		return error_create("%d processes have probes already", MAX_PROBED_PROCESSES);
	if (!process) {
		cleanup_free struct probed_process *added = process = calloc(1, sizeof(*process));

		TRY_ALLOC(added && hash_map_put(&prober->processes, pid, added));
		added = NULL;
	}
	TRY_ALLOC(vector_push(&process->files, (struct probed_file){ file->original.st_dev,
								     file->original.st_ino }));
	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < functions->count; i++) {
			const struct probed_function *function = &functions->items[i];
			struct uprobe_site site = { file->fd, function->offset, pid,
						    function->action };

			if (site.action == PROBE_MALLOC)
				tell_cost(prober);
			if (pass == 0 && probe_needs_return(site.action))
				site.action = PROBE_RETURN;
			if ((pass == 0) ==
			    (site.action == PROBE_RETURN || site.action == PROBE_FREE))
				TRY(set_probe(prober, process, &site));
		}
	}
	return NULL;
}

/* A library's functions that it does not export are not the ones that their names suggest. */
static void choose_functions(const struct prober *prober, struct probed_functions *functions,
			     bool is_program, bool has_hook)
{
	size_t kept = 0;

	for (size_t i = 0; i < functions->count; i++) {
		const struct probed_function *function = &functions->items[i];
		bool is_throw = function->action == PROBE_THROW;
		bool is_wanted = function->action == PROBE_HOOK
					 ? prober->wants_exceptions || prober->wants_locks
				 : is_throw ? prober->wants_exceptions
					    : prober->wants_allocations;

		if (probe_is_native(function->action) && !is_program)
			is_wanted &= function->is_exported ? !has_hook : is_throw;
		if (is_wanted)
			functions->items[kept++] = *function;
	}
	functions->count = kept;
}

/* For the start, when a failure concerns the whole recording. */
static bool probe_path(struct prober *prober, int pid, const char *path)
{
	OWNED(elf_file) file = elf_file_open(path);
	struct probed_functions functions;

	if (!file)
		return false;
	probed_functions_find(&functions, file, NULL);
	/* Of a hook, only its own probe. */
	choose_functions(prober, &functions, pid != EVERY_PROCESS, true);

	struct error *error = functions.count ? set_probes(prober, pid, file, &functions) : NULL;

	if (error)
		log_error(prober->options.runtimes->logger,
			  error_wrap(error, "events will be missing: cannot probe %s", path));
	return true;
}

static bool probe_command(struct program_visitor *visitor, const char *path)
{
	struct prober *prober = container_of(visitor, struct prober, visitor);

	return probe_path(prober, prober->options.command_pid, path);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct prober *prober = prober_of(sink);
	const struct launch *launch = prober->options.launch;
	uint32_t count = info->counter_count;

	prober->wants_allocations = counter_find(info->counters, count, COUNTER_ALLOCATION) < count;
	prober->wants_exceptions = counter_find(info->counters, count, COUNTER_EXCEPTION) < count;
	prober->wants_locks = counter_find(info->counters, count, COUNTER_LOCK) < count;
	prober->visitor = (struct program_visitor){ probe_command, .files_left = 4 };
	elf_version(EV_CURRENT);
	vector_for_each(path, &launch->hooks)
		probe_path(prober, EVERY_PROCESS, *path);
	if (prober->options.command_pid)
		command_visit_programs(prober->options.command, getenv("PATH"), &prober->visitor);
	return NULL;
}

/* `*out` is NULL if the module has no such functions. */
static struct error *functions_of(struct prober *prober, int pid, struct module *module,
				  const struct probed_functions **out)
{
	const struct hash_entry *known = hash_map_find(&prober->modules, module->id);

	*out = known ? known->pointer : NULL;
	if (known || !symbolizer_module_files(prober->symbolizer, pid, module, false).file)
		return NULL;
	/* HotSpot does not export the functions of its slow path. */
	struct module_files files = symbolizer_module_files(prober->symbolizer, pid, module,
							    module->runtime == RUNTIME_ID_JAVA);
	cleanup_free struct probed_functions *functions = malloc(sizeof(*functions));

	TRY_ALLOC(functions);
	probed_functions_find(functions, files.file, files.debug);
	if (prober->modules.count == MAX_KNOWN_MODULES)
		hash_map_free_all(&prober->modules);
	if (!functions->count)
		free(take(functions));
	TRY_ALLOC(hash_map_put(&prober->modules, module->id, functions));
	*out = take(functions);
	return NULL;
}

static bool is_program_of(struct target *target, const struct elf_file *file)
{
	struct statx status;

	return target_stat(target, NULL, "exe", &status) &&
	       status.stx_ino == file->original.st_ino &&
	       makedev(status.stx_dev_major, status.stx_dev_minor) == file->original.st_dev;
}

static bool maps_file(int pid, const char *path)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(pid, true);

	for (struct procfs_mapping mapping; procfs_maps_next(&maps, &mapping);) {
		if (strcmp(text_base_name(mapping.path), text_base_name(path)) == 0)
			return true;
	}
	return false;
}

/* The stream cannot tell, as musl's C library is mapped before any preloaded file. */
static bool has_native_hook(const struct prober *prober, struct target *target)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};

	vector_for_each(path, &prober->options.launch->hooks) {
		/*
		 * Nothing is left to probe in a process that has no environment to read. One that
		 * sets its title overwrites it, but has mapped the hook by then.
		 */
		if (text_ends_with(*path, NATIVE_HOOK_FILE))
			return !target_read_proc(target, "environ", &environment) ||
			       memmem(environment.data, environment.size, *path, strlen(*path)) ||
			       maps_file(target->pid, *path);
	}
	return false;
}

static bool has_action(const struct probed_functions *functions, enum probe_action action)
{
	for (size_t i = 0; functions && i < functions->count; i++) {
		if (functions->items[i].action == action)
			return true;
	}
	return false;
}

static struct error *probe_mapping(struct prober *prober, struct target *target,
				   const struct mapping *mapping)
{
	struct module *module = mapping->module;
	const struct probed_functions *all;
	int pid = target->pid;

	TRY(functions_of(prober, pid, module, &all));
	if (module->runtime == RUNTIME_ID_JAVA && prober->wants_allocations &&
	    text_ends_with(module->path, "libjvm.so") && !has_action(all, PROBE_JAVA_BUFFER))
		target_report(target, target_error_create(0,
							  "Java's objects are missing: %s has no "
							  "symbols; install its debug file",
							  module->path));

	const struct elf_file *file =
		all ? symbolizer_module_files(prober->symbolizer, pid, module, false).file : NULL;

	/* Another recording's native hook passes each call on to a function that gets a probe. */
	if (!file || find_file(prober, EVERY_PROCESS, file) ||
	    strstr(module->path, NATIVE_HOOK_FILE))
		return NULL;
	if (!find_file(prober, pid, file)) {
		struct probed_functions functions = *all;

		choose_functions(prober, &functions, is_program_of(target, file),
				 has_native_hook(prober, target));
		if (!functions.count || !target_is_alive(target))
			return NULL;
		OWNED(error) error = set_probes(prober, pid, file, &functions);

		if (error && error->code != ESRCH && target_is_alive(target))
			target_report(target,
				      target_error_create(error->code,
							  "events are missing: cannot probe %s: %s",
							  module->path, error->message));
	}
	struct probed_file *probed = find_file(prober, pid, file);

	if (probed)
		probed->address = mapping->start;
	return NULL;
}

static struct error *probe_address(struct prober *prober, const struct event *event,
				   uint64_t address)
{
	const struct runtimes_options *options = prober->options.runtimes;
	const struct mapping *mapping =
		symbolizer_find_mapping(prober->symbolizer, event->pid, event->time, address);

	if (!mapping || mapping->module->kind != MODULE_NATIVE || event->pid == getpid() ||
	    !options->may_probe)
		return NULL;
	struct target *target = targets_acquire(options->targets, event->pid, event->time);

	TRY_ALLOC(target);
	struct error *error = attach_limit_allows(options->attach_limit, target->pid, target->name)
				      ? probe_mapping(prober, target, mapping)
				      : NULL;

	target_release(target);
	return error;
}

/* The kernel takes a process's probes out of its children. */
static struct error *probe_child(struct prober *prober, const struct event *event)
{
	const struct probed_process *parent =
		hash_map_get(&prober->processes, event->fork.parent_pid);

	if (event->pid != prober->options.command_pid)
		forget_process(prober, event->pid);
	for (size_t i = 0; parent && i < parent->files.count; i++)
		TRY(probe_address(prober, event, parent->files.items[i].address));
	return NULL;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct prober *prober = prober_of(sink);

	if (event->kind == EVENT_MAPPING && event->pid > 0)
		TRY(probe_address(prober, event, event->mapping.start));
	else if (event->kind == EVENT_FORK && event->pid != event->fork.parent_pid)
		TRY(probe_child(prober, event));
	else if (event->kind == EVENT_EXIT && event->pid == event->tid)
		forget_process(prober, event->pid);
	return sink_consume(sink->next, event);
}

static void destroy(struct sink *sink)
{
	struct prober *prober = prober_of(sink);

	while (prober->processes.count)
		forget_process(prober, (int)prober->processes.entries->key);
	hash_map_deinit(&prober->processes);
	hash_map_free_all(&prober->modules);
	free(prober);
}

struct error *prober_create(const struct prober_options *options, struct symbolizer *symbolizer,
			    struct sink *next, struct sink **out)
{
	struct prober prober = { SINK(next, .begin = begin, .consume = consume, .destroy = destroy),
				 *options, symbolizer };

	return sink_create(&prober, sizeof(prober), out);
}
