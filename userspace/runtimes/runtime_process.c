#include "runtimes/runtime_process.h"

#include <errno.h>
#include <limits.h>

#include "common/directory.h"
#include "common/text.h"

#define QUEUE_ROOM (4 << 20)
#define SCARCE_QUEUE_ROOM (256 << 10) /* once half of the shared memory is in use */
#define STEPS_PER_CHECK 8             /* reading the thread's clock is a system call */
#define MAX_ADVISED 3
#define MAX_SCANNED_DESCRIPTORS 4096
#define FILES_GRACE (2 * SECOND)

bool runtime_charge_memory(struct runtime_process *process)
{
	size_t held = process->queue.bytes + process->state_memory + process->files_memory;

	if (held < process->charged_memory)
		share_return_memory(process->share, process->charged_memory - held);
	else if (held > process->charged_memory &&
		 !share_take_memory(process->share, held - process->charged_memory))
		return false;
	process->charged_memory = held;
	return true;
}

bool runtime_may_work(struct runtime_process *process)
{
	if (!process->is_behind && ++process->step_count % STEPS_PER_CHECK == 0)
		process->is_behind =
			!share_has_time(process->share) || !runtime_charge_memory(process);
	return !process->is_behind;
}

bool runtime_has_room(struct runtime_process *process)
{
	const struct allowance *allowance = process->share->allowance;
	bool is_scarce = allowance && allowance->memory_used > allowance->memory_limit / 2;

	if (process->queue.bytes < (is_scarce ? SCARCE_QUEUE_ROOM : QUEUE_ROOM))
		return runtime_may_work(process);
	process->full_queue_size = process->queue.bytes;
	return false;
}

void runtime_emit(struct runtime_process *process, const struct event *event)
{
	if (event->kind == EVENT_RUNTIME) {
		/* An adapter that starts afresh reads its stream again. */
		if (event->time <= process->repeat_time)
			return;
		process->newest_event_time = max_u64(process->newest_event_time, event->time);
	}
	if (!runtime_charge_memory(process) || !event_queue_push(&process->queue, event))
		process->lost_count++;
}

void runtime_fault(struct runtime_process *process, struct target_error *error)
{
	OWNED(target_error) fault = error;

	if (!fault || process->has_fault)
		return;
	process->has_fault = true;
	target_report(process->target, take(fault));
}

void runtime_advise(struct runtime_process *process, struct target_error *error)
{
	OWNED(target_error) advice = error;
	CLEANUP(buffer_deinit) struct buffer words = {};
	struct runtime_context *context = process->context;

	if (!advice)
		return;

	/* The workers of one service all have the same to say. */
	buffer_printf(&words, "%s: %s", process->target->name, advice->message);

	struct hash_entry *count =
		hash_map_insert(&context->advice_counts, (uintptr_t)advice->cause);

	if (!count || count->number >= MAX_ADVISED || words.failed ||
	    hash_map_find_bytes(&context->advice_given, words.data, words.size))
		return;
	count->number++;
	if (hash_map_insert_bytes(&context->advice_given, words.data, words.size))
		target_report(process->target, take(advice));
}

bool runtime_is_alive(struct runtime_process *process)
{
	return process->context->options.targets && !process->has_exited &&
	       target_is_alive(process->target);
}

struct target_error *runtime_open_file(struct runtime_process *process, const char *path,
				       struct target_file *out)
{
	const struct launch *launch = &process->context->launch;
	struct target *target = process->target;
	/* Only the launched command and its descendants know the way into our folder. */
	struct target_file_rules rules = { .refuse_link = true,
					   .check_owner = !launch_folder_holds(launch, path),
					   .owner = target->owner.uid,
					   .may_grow = true };
	struct target_error *error = target_open(target, path, &rules, out);

	if (!error || error->code != EPERM)
		return error;
	target_error_destroy(error);
	target_update_owner(target);
	rules.owner = !target->is_identified && process->is_launched && launch->user
			      ? launch->user->uid
			      : target->owner.uid;
	return target_open(target, path, &rules, out);
}

int find_held_file(int pid, const char *name)
{
	char path[PATH_MAX];
	int count = 0;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	CLEANUP(directory_close) DIR *descriptors = directory_open(AT_FDCWD, path);

	directory_for_each(number, descriptors) {
		ssize_t length = readlinkat(dirfd(descriptors), number, path, sizeof(path) - 1);

		path[length > 0 ? length : 0] = '\0';
		if (text_starts_with(text_base_name(path), name))
			return (int)strtol(number, NULL, 10);
		if (++count == MAX_SCANNED_DESCRIPTORS)
			break;
	}
	return -1;
}

void runtime_perf_map_path(const struct runtime_process *process, char path[static 32])
{
	snprintf(path, 32, "/tmp/perf-%d.map", process->inner_pid);
}

bool runtime_lacks_files(const struct runtime_process *process)
{
	return process->is_sampled && !process->has_perf_map && !process->jitdump_path &&
	       !process->has_fault &&
	       (process->is_stopping || process->time > process->first_sample_time + FILES_GRACE);
}

uint64_t oldest_wall_time_since(uint64_t birth_time)
{
	uint64_t wall_time = clock_read(CLOCK_REALTIME);
	uint64_t age = clock_now() - birth_time;

	if (!birth_time)
		return 0;
	/* The wall clock may have been adjusted since, so allow for a drift of 0.1%. */
	return wall_time - min_u64(wall_time, age + age / 1000 + FILE_CLOCK_LAG);
}

uint64_t runtime_oldest_wall_time(const struct runtime_process *process)
{
	return oldest_wall_time_since(process->birth_time);
}

struct error *runtime_remove_later(struct runtime_process *process, const char *path,
				   bool (*is_ours)(const char *head))
{
	return leftovers_add(&process->leftovers, process->target, path, is_ours,
			     runtime_oldest_wall_time(process));
}

/* Reads "environ" or "cmdline". Both are empty for a process that is exiting. */
static bool read_strings(struct runtime_process *process, const char *name, struct buffer *strings)
{
	return !process->has_exited && target_read_proc(process->target, name, strings) &&
	       strings->size;
}

char *runtime_getenv(struct runtime_process *process, const char *name)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};
	const char *value = read_strings(process, "environ", &environment)
				    ? procfs_find_variable(&environment, name)
				    : NULL;

	return value ? strdup(value) : NULL;
}

bool runtime_has_argument(struct runtime_process *process, const char *text)
{
	const char *const *word = process->context->info->command_line;
	CLEANUP(buffer_deinit) struct buffer words = {};

	if (!read_strings(process, "cmdline", &words))
		words.size = 0;
	/* The process may be gone, or have overwritten its arguments with a title. */
	for (; process->is_launched && word && *word; word++)
		buffer_string(&words, *word);
	for (size_t i = 0; i < words.size; i++)
		words.data[i] = words.data[i] ?: ' ';
	return words.size && memmem(words.data, words.size, text, strlen(text));
}

bool runtime_has_only_our_setting(struct runtime_process *process, const char *variable,
				  const char *ours, const char *const *theirs)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};
	const struct launch *launch = &process->context->launch;

	if (!process->is_launched || !launch_has_setting(launch, variable, ours))
		return false;

	const char *value = read_strings(process, "environ", &environment)
				    ? procfs_find_variable(&environment, variable)
				    : launch_get(launch, variable);
	const char *found = value ? strstr(value, ours) : NULL;

	for (; found && theirs && *theirs; theirs++) {
		if (memmem(value, found - value, *theirs, strlen(*theirs)) ||
		    strstr(found + strlen(ours), *theirs) || runtime_has_argument(process, *theirs))
			return false;
	}
	return found;
}
