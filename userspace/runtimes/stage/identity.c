/* What /proc says about a target. The stream is behind, so its pid may have a new owner by now. */
#include <fcntl.h>
#include <limits.h>

#include "common/hash.h"
#include "common/text.h"
#include "runtimes/stage/jit_process.h"
#include "target/file.h"

#define MAX_PROC_FILE (2 << 20)
#define MAX_ANCESTORS 16

struct task_state {
	char state;
	int parent_pid;
	uint64_t thread_count;
	uint64_t start_ticks;
};

static bool read_proc_file(int pid, const char *name, struct buffer *contents)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);

	OWNED(error) error = file_read(path, MAX_PROC_FILE, contents);

	return !error;
}

static bool read_state(int pid, struct task_state *out)
{
	CLEANUP(buffer_deinit) struct buffer text = {};
	char *rest = read_proc_file(pid, "stat", &text) ? strrchr((char *)text.data, ')') : NULL;
	char *field;

	*out = (struct task_state){};
	for (int number = 2; rest && (field = strsep(&rest, " ")); number++) {
		if (number == 3)
			out->state = field[0];
		else if (number == 4)
			out->parent_pid = strtol(field, NULL, 10);
		else if (number == 20)
			out->thread_count = strtoull(field, NULL, 10);
		else if (number == 22)
			out->start_ticks = strtoull(field, NULL, 10);
	}
	return out->state;
}

int read_parent_pid(int pid)
{
	struct task_state state;

	return read_state(pid, &state) ? state.parent_pid : 0;
}

/* Never later than the true time, and at least 1. */
static uint64_t ticks_to_time(uint64_t ticks)
{
	uint64_t since_boot = ticks * (SECOND / sysconf(_SC_CLK_TCK));
	uint64_t now = clock_now();
	uint64_t suspended = clock_read(CLOCK_BOOTTIME) - now;

	return since_boot > suspended ? since_boot - suspended : 1;
}

/* Whether the process that has `pid` now already had it at `time`. */
static bool read_state_as_of(int pid, uint64_t time, struct task_state *out)
{
	return read_state(pid, out) && (!time || ticks_to_time(out->start_ticks) <= time);
}

bool runtime_is_alive(struct runtime_process *target)
{
	const struct jit_process *process = jit_process_of(target);
	struct task_state state;

	return process->runtimes->options.is_live && !target->has_exited &&
	       read_state_as_of(target->pid, process->first_time, &state) &&
	       (!process->start_ticks || state.start_ticks == process->start_ticks) &&
	       (!strchr("ZX", state.state) || state.thread_count > 1);
}

/* The last number on a line of /proc/PID/status: the innermost pid, or the file system's id. */
static long last_number(const struct buffer *status, const char *label, long fallback)
{
	const char *line = strstr((const char *)status->data, label);
	const char *tab = line ? memrchr(line, '\t', strchrnul(line + 1, '\n') - line) : NULL;

	return tab ? strtol(tab, NULL, 10) : fallback;
}

static bool read_status(int pid, struct file_owner *owner, int *inner_pid)
{
	CLEANUP(buffer_deinit) struct buffer status = {};

	if (!read_proc_file(pid, "status", &status))
		return false;
	owner->uid = last_number(&status, "\nUid:", owner->uid);
	owner->gid = last_number(&status, "\nGid:", owner->gid);
	if (inner_pid)
		*inner_pid = last_number(&status, "\nNStgid:", pid);
	return true;
}

void jit_process_update_owner(struct jit_process *process)
{
	if (runtime_is_alive(&process->target))
		read_status(process->target.pid, &process->target.owner, NULL);
}

static int64_t read_clock_offset(int pid)
{
	char line[80];
	char *end;

	if (!file_read_line(line, sizeof(line), "/proc/%d/timens_offsets", pid) ||
	    !text_starts_with(line, "monotonic"))
		return 0;

	uint64_t seconds = strtoll(line + strlen("monotonic"), &end, 10);

	return seconds * SECOND + strtoll(end, NULL, 10);
}

static bool read_link(const char *link, char path[static PATH_MAX])
{
	ssize_t length = readlink(link, path, PATH_MAX - 1);

	path[length > 0 ? length : 0] = '\0';
	return length > 0;
}

const char *jit_process_inner_path(const struct jit_process *process, const char *path)
{
	char link[32];
	char root[PATH_MAX];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", process->root->fd);
	if (!read_link(link, root) || !text_starts_with(path, root))
		return path;
	if (!path[strlen(root)])
		return "/";
	return path[strlen(root)] == '/' ? path + strlen(root) : path;
}

void held_root_release(struct runtimes *runtimes, struct root *root)
{
	if (!root || --root->references)
		return;
	hash_map_remove(&runtimes->roots, root->key);
	close_pointer(&root->fd);
	close_pointer(&root->namespace_fd);
	free(root);
}

/* NULL if the process is gone or closed to us. A `pid` of 0 is ourselves. */
static struct root *root_acquire(struct runtimes *runtimes, int pid)
{
	char path[32] = "/proc/self/ns/mnt";
	struct stat folder;
	struct stat namespace = {};

	if (pid)
		snprintf(path, sizeof(path), "/proc/%d/ns/mnt", pid);

	/* The namespace's end would detach the mounts under the root, such as its /tmp. */
	cleanup_close int namespace_fd = open(path, O_RDONLY | O_CLOEXEC);
	cleanup_close int fd = pid ? target_root_open(pid) : open("/", O_PATH | O_CLOEXEC);

	if (fd < 0 || fstat(fd, &folder) < 0)
		return NULL;
	if (namespace_fd >= 0)
		fstat(namespace_fd, &namespace);

	uint64_t key = hash_combine(hash_combine(hash_combine(0, namespace.st_ino), folder.st_dev),
				    folder.st_ino);
	struct root *root = hash_map_get(&runtimes->roots, key);

	if (!root) {
		root = malloc(sizeof(*root));
		if (!root || !hash_map_put(&runtimes->roots, key, root)) {
			free(root);
			return NULL;
		}
		*root = (struct root){ key, take_fd(&fd), take_fd(&namespace_fd), 0 };
	}
	root->references++;
	return root;
}

/* Takes the surroundings of the running process `pid`, which is the target or an ancestor. */
static bool take_surroundings(struct jit_process *process, int pid)
{
	struct runtime_process *target = &process->target;
	char link[32];
	char folder[PATH_MAX];

	process->root = root_acquire(process->runtimes, pid);
	if (!process->root)
		return false;
	if (!target->is_identified)
		read_status(pid, &target->owner, NULL);
	snprintf(link, sizeof(link), "/proc/%d/cwd", pid);
	if (read_link(link, folder))
		target->working_folder = strdup(jit_process_inner_path(process, folder));
	target->clock_offset = (uint64_t)read_clock_offset(pid) - read_clock_offset(getpid());
	return true;
}

static void copy_surroundings(struct jit_process *process, const struct jit_process *ancestor)
{
	struct runtime_process *target = &process->target;

	process->root = ancestor->root;
	process->root->references++;
	if (!target->is_identified)
		target->owner = ancestor->target.owner;
	if (ancestor->target.working_folder)
		target->working_folder = strdup(ancestor->target.working_folder);
	target->clock_offset = ancestor->target.clock_offset;
}

static void inherit_surroundings(struct jit_process *process)
{
	int pid = process->parent_pid;
	struct task_state state;

	for (int depth = 0; pid > 0 && depth < MAX_ANCESTORS; depth++) {
		const struct jit_process *ancestor =
			hash_map_get(&process->runtimes->processes, pid);

		if (read_state_as_of(pid, process->first_time, &state) &&
		    take_surroundings(process, pid))
			return;
		if (ancestor && ancestor->root) {
			copy_surroundings(process, ancestor);
			return;
		}
		pid = ancestor ? ancestor->parent_pid : 0;
	}
	take_surroundings(process, getpid());
}

struct error *jit_process_identify(struct jit_process *process)
{
	struct runtime_process *target = &process->target;
	struct task_state state;

	if (process->root)
		return NULL;
	target->inner_pid = target->pid;
	target->owner = (struct file_owner){ geteuid(), getegid() };
	if (process->runtimes->options.is_live) {
		if (read_state_as_of(target->pid, process->first_time, &state)) {
			process->start_ticks = state.start_ticks;
			if (!process->birth_time)
				process->birth_time = ticks_to_time(state.start_ticks);
			target->is_identified =
				read_status(target->pid, &target->owner, &target->inner_pid);
			take_surroundings(process, target->pid);
		}
		if (!process->root)
			inherit_surroundings(process);
	}
	if (!process->root)
		process->root = root_acquire(process->runtimes, 0);
	return NULL;
}

/* Either of the two lists of strings that a process starts with. */
static bool read_strings(struct runtime_process *target, const char *name, struct buffer *strings)
{
	return read_proc_file(target->pid, name, strings) && strings->size &&
	       runtime_is_alive(target);
}

static const char *find_variable(const struct buffer *environment, const char *name)
{
	const char *end = (const char *)environment->data + environment->size;

	for (const char *at = (const char *)environment->data; at < end; at += strlen(at) + 1) {
		if (text_starts_with(at, name) && at[strlen(name)] == '=')
			return at + strlen(name) + 1;
	}
	return NULL;
}

bool runtime_getenv(struct runtime_process *target, const char *name, char *value, size_t size)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};
	const char *found = read_strings(target, "environ", &environment)
				    ? find_variable(&environment, name)
				    : NULL;

	if (found)
		snprintf(value, size, "%s", found);
	return found;
}

static bool words_hold(struct buffer *words, const char *text)
{
	for (size_t i = 0; i < words->size; i++)
		words->data[i] = words->data[i] ?: ' ';
	return words->size && memmem(words->data, words->size, text, strlen(text));
}

bool runtime_has_argument(struct runtime_process *target, const char *text)
{
	const struct runtimes *runtimes = jit_process_of(target)->runtimes;
	const char *const *word = runtimes->info ? runtimes->info->command_line : NULL;
	CLEANUP(buffer_deinit) struct buffer words = {};

	if (!read_strings(target, "cmdline", &words))
		words.size = 0;
	/* The process may be gone, or have overwritten its arguments with a title. */
	for (; target->is_launched && word && *word; word++)
		buffer_string(&words, *word);
	return words_hold(&words, text);
}

bool runtime_has_only_our_setting(struct runtime_process *target, const char *variable,
				  const char *ours, const char *const *theirs)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};

	const struct launch *launch = &jit_process_of(target)->runtimes->launch;

	if (!target->is_launched || !launch_has_setting(launch, variable, ours))
		return false;

	const char *value = read_strings(target, "environ", &environment)
				    ? find_variable(&environment, variable)
				    : launch_get(launch, variable);
	const char *found = value ? strstr(value, ours) : NULL;

	for (; found && theirs && *theirs; theirs++) {
		if (memmem(value, found - value, *theirs, strlen(*theirs)) ||
		    strstr(found + strlen(ours), *theirs) || runtime_has_argument(target, *theirs))
			return false;
	}
	return found;
}
