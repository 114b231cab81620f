#include "target/target.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <string.h>

#include "common/cursor.h"

#define MAX_ANCESTORS 32
#define MAX_NOTICES_PER_CAUSE 64
#define MAX_OPEN_MEMORIES 32
#define MEMORY_IDLE_ROUNDS 8
#define SWEEP_INTERVAL (30 * SECOND)

struct stated_resource {
	struct resource resource;
	char text[]; /* the cgroup that the process was in, and then the values */
};

struct error *targets_create(size_t memory_limit, struct targets **out)
{
	struct targets *targets = calloc(1, sizeof(*targets));

	TRY_ALLOC(targets);
	allowance_init(&targets->allowance, memory_limit ?: ALLOWANCE_DEFAULT_MEMORY);
	*out = targets;
	return NULL;
}

static void close_memory(struct target *target)
{
	__auto_type open = &target->targets->with_open_memory;

	for (size_t i = 0; target->memory_fd >= 0 && i < open->count; i++) {
		if (open->items[i] == target)
			open->items[i] = open->items[--open->count];
	}
	close_pointer(&target->memory_fd);
	close_pointer(&target->page_map_fd);
}

struct target *target_hold(struct target *target)
{
	if (target)
		target->references++;
	return target;
}

void target_release(struct target *target)
{
	if (!target || --target->references)
		return;
	if (!target->is_replaced)
		hash_map_remove(&target->targets->by_pid, target->pid);
	close_memory(target);
	share_return_memory(&target->share, target->share.memory_used);
	root_release(target->root);
	target_release(target->ancestor);
	vector_deinit(&target->reported_causes);
	vector_deinit(&target->slow_ranges);
	free(target->working_folder);
	free(target->resource);
	free(target);
}

static void note_end(struct target *target)
{
	if (!target || !target->is_running)
		return;
	target->is_running = false;
	target_release(target);
}

void targets_note_exit(struct targets *targets, int pid)
{
	note_end(hash_map_get(&targets->by_pid, pid));
}

/* Ends every target, or only those whose exit was lost. */
static void sweep(struct targets *targets, bool ends_all)
{
	CLEANUP(vector_deinit) int_vector pids = {};

	hash_map_for_each(entry, &targets->by_pid) {
		if (ends_all || (kill((int)entry->key, 0) < 0 && errno == ESRCH))
			(void)vector_push(&pids, (int)entry->key);
	}
	vector_for_each(pid, &pids)
		targets_note_exit(targets, *pid);
}

void targets_destroy(struct targets *targets)
{
	if (!targets)
		return;
	sweep(targets, true);
	assert(!targets->by_pid.count);
	hash_map_deinit(&targets->by_pid);
	hash_map_deinit(&targets->cause_counts);
	vector_deinit(&targets->with_open_memory);
	buffer_deinit(&targets->notices);
	copier_deinit(&targets->copier);
	roots_deinit(&targets->roots);
	free(targets);
}

/* Puts a new target in the place of any other with this pid. Returns a borrowed pointer. */
static struct target *add(struct targets *targets, int pid, uint64_t time, struct target *ancestor)
{
	struct target *old = hash_map_get(&targets->by_pid, pid);
	cleanup_free struct target *target = malloc(sizeof(*target));

	if (!target || !hash_map_put(&targets->by_pid, pid, target))
		return NULL;
	*target = (struct target){
		.targets = targets,
		.pid = pid,
		.first_time = time,
		.share.allowance = &targets->allowance,
		.inner_pid = pid,
		.owner = UNKNOWN_OWNER,
		.references = 1,
		.ancestor = target_hold(ancestor),
		.is_running = true,
		.latest_birth = time,
		.memory_fd = -1,
		.page_map_fd = -1,
	};
	if (ancestor)
		memcpy(target->name, ancestor->name, sizeof(target->name));
	for (int depth = 1; ancestor; ancestor = ancestor->ancestor, depth++) {
		if (depth == MAX_ANCESTORS)
			target_release(take(ancestor->ancestor));
	}
	if (old) {
		old->is_replaced = true;
		close_memory(old);
		note_end(old);
	}
	return take(target);
}

static struct target *find_or_add(struct targets *targets, int pid, uint64_t time)
{
	return hash_map_get(&targets->by_pid, pid) ?: add(targets, pid, time, NULL);
}

struct target *targets_acquire(struct targets *targets, int pid, uint64_t time)
{
	return target_hold(find_or_add(targets, pid, time));
}

struct error *targets_note_listed(struct targets *targets, int pid, uint64_t time)
{
	struct target *target = find_or_add(targets, pid, time);

	TRY_ALLOC(target);
	target->latest_birth = clock_now();
	return NULL;
}

struct error *targets_note_rescan(struct targets *targets, int pid, uint64_t time,
				  bool may_have_execed)
{
	struct target *known = hash_map_get(&targets->by_pid, pid);

	if (!known || (known->is_running && !may_have_execed))
		return NULL;
	if (!target_is_alive(known)) {
		TRY_ALLOC(add(targets, pid, time, known->is_running ? known : NULL));
		return NULL;
	}
	close_memory(known);
	known->stack_start = 0;
	return NULL;
}

struct error *targets_note_fork(struct targets *targets, int parent, int pid, uint64_t time)
{
	/* A parent of 0 is outside our pid namespace. */
	TRY_ALLOC(add(targets, pid, time, parent > 0 ? find_or_add(targets, parent, time) : NULL));
	return NULL;
}

struct error *targets_note_name(struct targets *targets, int pid, uint64_t time, const char *name,
				bool is_exec)
{
	struct target *target =
		is_exec ? add(targets, pid, time, hash_map_get(&targets->by_pid, pid))
			: find_or_add(targets, pid, time);

	TRY_ALLOC(target);
	snprintf(target->name, sizeof(target->name), "%s", name);
	return NULL;
}

void targets_start_round(struct targets *targets)
{
	allowance_start_round(&targets->allowance);
	copier_start_round(&targets->copier);
	for (size_t i = targets->with_open_memory.count; i--;) {
		struct target *target = targets->with_open_memory.items[i];

		if (targets->allowance.round - target->memory_round > MEMORY_IDLE_ROUNDS)
			close_memory(target);
	}
	if (clock_now() < targets->sweep_time)
		return;
	if (targets->sweep_time)
		sweep(targets, false);
	targets->sweep_time = clock_now() + SWEEP_INTERVAL;
}

/* Never later than the true time, and at least 1. */
static uint64_t ticks_to_time(uint64_t ticks)
{
	uint64_t since_boot = ticks * (SECOND / sysconf(_SC_CLK_TCK));
	uint64_t now = clock_now();
	uint64_t suspended = clock_read(CLOCK_BOOTTIME) - now;

	return since_boot > suspended ? since_boot - suspended : 1;
}

/* False unless the process that has the pid now is the one that the stream told of. */
static bool read_stat(struct target *target, struct procfs_stat *stat)
{
	if (!procfs_read_stat(target->pid, stat))
		return false;
	if (target->start_ticks)
		return stat->start_ticks == target->start_ticks;
	if (target->latest_birth && ticks_to_time(stat->start_ticks) > target->latest_birth)
		return false;
	target->start_ticks = stat->start_ticks;
	target->seen_stack_start = stat->stack_start;
	target->birth_time = ticks_to_time(stat->start_ticks);
	return true;
}

bool target_is_alive(struct target *target)
{
	struct procfs_stat stat;

	/* The main thread is a zombie from its own exit until that of the last thread. */
	return read_stat(target, &stat) && (!strchr("ZX", stat.state) || stat.thread_count > 1);
}

bool target_has_same_stack(struct target *target)
{
	struct procfs_stat stat;

	if (!read_stat(target, &stat))
		return false;
	uint64_t seen = target->seen_stack_start;

	target->seen_stack_start = stat.stack_start ?: seen;
	return !seen || seen == target->seen_stack_start;
}

struct root *target_root(struct target *target)
{
	if (target->has_sought_root)
		return target->root;
	target->has_sought_root = true;

	OWNED(target_error)
	error = roots_acquire(&target->targets->roots, target->pid, &target->root);

	if (target->root && !target_is_alive(target))
		root_release(take(target->root));
	if (error) {
		/* Descriptors may be free again by the next call. */
		target->has_sought_root = error->code == ENOSPC;
		target_report(target, take(error));
	} else if (!target->root && target->ancestor)
		target->root = root_hold(target_root(target->ancestor));
	return target->root;
}

static bool read_identity(struct target *target)
{
	struct procfs_status status;
	char folder[PATH_MAX] = {};
	char link[32];

	snprintf(link, sizeof(link), "/proc/%d/cwd", target->pid);
	bool has_folder = readlink(link, folder, sizeof(folder) - 1) > 0;
	uint64_t offset = procfs_clock_offset(target->pid);
	struct procfs_stat stat;

	if (!procfs_read_status(target->pid, &status) || !read_stat(target, &stat))
		return false;
	target->owner = status.owner;
	target->inner_pid = status.inner_pid;
	/* A zombie still has its ids, but no longer a folder or namespaces. */
	if (has_folder) {
		target->working_folder = strdup(root_inner_path(target->root, folder));
		target->clock_offset = offset - procfs_clock_offset(getpid());
	}
	return true;
}

void target_identify(struct target *target)
{
	struct target *ancestor = target->ancestor;

	if (target->has_sought_identity)
		return;
	target->has_sought_identity = true;
	target_root(target);
	target->is_identified = read_identity(target);
	if (target->working_folder || !ancestor)
		return;
	target_identify(ancestor);
	target_update_owner(ancestor);
	if (!target->is_identified)
		target->owner = ancestor->owner;
	if (!target->is_identified && ancestor->pid == target->pid)
		target->inner_pid = ancestor->inner_pid;
	target->working_folder = ancestor->working_folder ? strdup(ancestor->working_folder) : NULL;
	target->clock_offset = ancestor->clock_offset;
}

void target_update_owner(struct target *target)
{
	struct procfs_status status;

	if (procfs_read_status(target->pid, &status) && target_is_alive(target))
		target->owner = status.owner;
}

bool target_read_proc(struct target *target, const char *name, struct buffer *contents)
{
	return procfs_read(target->pid, name, contents) && target_is_alive(target);
}

/* False if the process is gone. The leader shows no environment once it has exited. */
static bool read_environment(struct target *target, int tid, struct buffer *environment)
{
	struct procfs_stat stat;
	char name[48];

	snprintf(name, sizeof(name), "task/%d/environ", tid);
	if (!procfs_read(target->pid, name, environment) &&
	    !procfs_read(target->pid, "environ", environment)) {
		if (errno == EFBIG)
			target_report(target, target_error_create(
						      0, "its environment is over 2 MiB, so its "
							 "OTEL_ variables are not read"));
		return false;
	}
	return read_stat(target, &stat) && (environment->size || !stat.is_exiting);
}

static void keep_resource(struct target *target, const struct resource *resource, size_t text_size)
{
	CLEANUP(buffer_deinit) struct buffer cgroups = {};
	const char *line = procfs_read(target->pid, "cgroup", &cgroups)
				   ? strstr((const char *)cgroups.data, "0::/")
				   : NULL;
	const char *path = line ? line + strlen("0::") : "";
	size_t length = strcspn(path, "\n");
	size_t size = sizeof(*target->resource) + length + 1 + text_size;

	if (!share_take_memory(&target->share, size) || !(target->resource = calloc(1, size))) {
		target_report(target, target_error_create(ENOMEM, "there is no memory left for "
								  "its OTEL_ variables"));
		return;
	}
	char *end = mempcpy(target->resource->text, path, length);

	for (size_t i = 0; i < RESOURCE_ATTRIBUTE_COUNT; i++) {
		if (!resource->values[i])
			continue;
		target->resource->resource.values[i] = end + 1;
		end = stpcpy(end + 1, resource->values[i]);
	}
}

static void seek_resource(struct target *target, int tid)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};
	struct resource resource = {};
	size_t text_size = 0;

	target->has_sought_resource = true;
	target->has_read_environment = read_environment(target, tid, &environment);
	if (target->has_read_environment)
		target_report(target, resource_parse(&environment, &resource));
	for (size_t i = 0; i < RESOURCE_ATTRIBUTE_COUNT; i++)
		text_size += resource.values[i] ? strlen(resource.values[i]) + 1 : 0;
	if (text_size)
		keep_resource(target, &resource, text_size);
	if (environment.data)
		explicit_bzero(environment.data, environment.size);
}

const struct resource *target_resource(struct target *target, int tid, const char *cgroup)
{
	for (struct target *known = target; known; known = known->ancestor) {
		if (!known->has_sought_resource)
			seek_resource(known, known->pid == target->pid ? tid : known->pid);
		if (!known->has_read_environment)
			continue;
		if (!known->resource ||
		    (known != target && cgroup && strcmp(known->resource->text, cgroup) != 0))
			return NULL;
		return &known->resource->resource;
	}
	return NULL;
}

static int open_thread_file(const struct target *target, int tid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", target->pid, tid, name);
	return open(path, O_RDONLY | O_CLOEXEC);
}

int target_open_memory(struct target *target)
{
	__auto_type open = &target->targets->with_open_memory;
	struct procfs_stat stat;

	target->memory_round = target->targets->allowance.round;
	if (target->memory_fd >= 0)
		return 0;
	if (target->is_replaced)
		return ESRCH;
	if (open->count == MAX_OPEN_MEMORIES)
		close_memory(open->items[0]);

	int tid = procfs_live_thread(target->pid) ?: target->pid;
	/* These stay bound to the address space that the pid has now, and go dead at an exec. */
	cleanup_close int memory = open_thread_file(target, tid, "mem");
	cleanup_close int page_map = memory < 0 ? -1 : open_thread_file(target, tid, "pagemap");
	int code = errno;

	if (page_map < 0 && (code == EMFILE || code == ENFILE))
		target_report(target, target_error_for_shortage(code));
	/* Kernels without CONFIG_PROC_PAGE_MONITOR have no page map. */
	if (memory < 0 || (page_map < 0 && code != ENOENT))
		return code == ENOENT ? ESRCH : code;
	if (!read_stat(target, &stat) || (tid != target->pid && !procfs_read_stat(tid, &stat)) ||
	    (target->stack_start && stat.stack_start != target->stack_start))
		return ESRCH;
	if (!vector_push(open, target))
		return ENOMEM;
	target->stack_start = stat.stack_start;
	target->memory_tid = tid;
	target->memory_fd = take_fd(&memory);
	target->page_map_fd = take_fd(&page_map);
	return 0;
}

void target_report(struct target *target, struct target_error *error)
{
	OWNED(target_error) owned = error;
	struct targets *targets = target->targets;

	if (!error)
		return;
	vector_for_each(cause, &target->reported_causes) {
		if (*cause == error->cause)
			return;
	}
	struct hash_entry *count = hash_map_insert(&targets->cause_counts, (uintptr_t)error->cause);

	if (!count || !vector_push(&target->reported_causes, error->cause) ||
	    count->number++ >= MAX_NOTICES_PER_CAUSE) {
		targets->unreported_count++;
		return;
	}
	buffer_u32(&targets->notices, target->pid);
	buffer_printf(&targets->notices,
		      "%s (pid %d): ", target->name[0] ? target->name : "process", target->pid);
	buffer_string(&targets->notices, error->message);
}

struct error *targets_flush_notices(struct targets *targets, bool is_last,
				    struct error *(*send)(void *context, int pid, const char *text),
				    void *context)
{
	CLEANUP(buffer_deinit) struct buffer notices = targets->notices;
	struct cursor cursor = cursor_over(notices.data, notices.size);
	char text[96];

	targets->notices = (struct buffer){};
	TRY_ALLOC(!notices.failed);
	while (cursor_remaining(&cursor)) {
		int pid = (int)cursor_u32(&cursor);

		TRY(send(context, pid, cursor_string(&cursor)));
	}
	if (!is_last || !targets->unreported_count)
		return NULL;
	snprintf(text, sizeof(text), "%" PRIu64 " more warnings of the same kinds were left out",
		 targets->unreported_count);
	return send(context, 0, text);
}
