#include "runtimes/code_files/parent_map.h"

#include "runtimes/code_files/locator.h"
#include "target/memory.h"

#define MAX_ANCESTORS 4
#define MAX_MAP_SIZE (256 << 20)
#define STEP_SIZE (64 << 10)
#define COMPARED_SIZE 256

static void close_map(struct parent_map *inherited)
{
	if (inherited->parent)
		close(inherited->map.tail.fd);
	perf_map_reset(&inherited->map, -1);
	target_release(take(inherited->parent));
}

void parent_map_deinit(struct parent_map *inherited)
{
	close_map(inherited);
	inherited->was_sought = false;
}

static bool open_map(struct parent_map *inherited, struct runtime_process *process,
		     struct target *parent)
{
	struct found_file found = {};

	target_identify(parent);
	snprintf(found.path, sizeof(found.path), "/tmp/perf-%d.map", parent->inner_pid);
	OWNED(target_error) error = runtime_open_file(process, found.path, &found.file);

	if (error)
		return false;
	uint64_t write_time = found_file_wall_time(&found);

	/* An earlier owner of the parent's pid may have left it. */
	if (!parent->is_identified || write_time < oldest_wall_time_since(parent->birth_time) ||
	    found.file.status.st_size > MAX_MAP_SIZE) {
		close(found.file.fd);
		return false;
	}
	inherited->parent = target_hold(parent);
	perf_map_reset(&inherited->map, found.file.fd);
	file_tail_refresh(&inherited->map.tail);
	inherited->predates_fork =
		inherited->map.tail.wall_time < runtime_oldest_wall_time(process);
	return true;
}

/* A process that has not execed since its fork has its parent's first stack address. */
static void seek_map(struct parent_map *inherited, struct runtime_process *process)
{
	struct targets *targets = process->context->options.targets;
	struct procfs_stat child;
	struct procfs_stat stat;

	inherited->was_sought = true;
	if (!targets || process->start_time || !procfs_read_stat(process->target->pid, &child) ||
	    !runtime_is_alive(process))
		return;
	for (int i = 0; i < MAX_ANCESTORS && !inherited->parent; i++, child = stat) {
		if (!child.is_fork || !child.stack_start ||
		    !procfs_read_stat(child.parent_pid, &stat) ||
		    stat.stack_start != child.stack_start)
			return;
		struct target *parent = targets_acquire(targets, child.parent_pid, process->time);

		/* Only the time of the process's own fork is at hand. */
		if (parent && open_map(inherited, process, parent))
			inherited->predates_fork &= i == 0;
		target_release(parent);
	}
}

static bool have_same_code(struct target *child, struct target *parent,
			   const struct code_info *code)
{
	size_t size = min_u64(code->size, COMPARED_SIZE);
	uint8_t ours[COMPARED_SIZE];
	uint8_t theirs[COMPARED_SIZE];

	return memory_read(&(struct memory){ child }, code->start, ours, size) &&
	       memory_read(&(struct memory){ parent }, code->start, theirs, size) &&
	       memcmp(ours, theirs, size) == 0;
}

bool parent_map_next(struct parent_map *inherited, struct runtime_process *process,
		     struct code_info *code)
{
	const struct file_tail *tail = &inherited->map.tail;

	if (!inherited->was_sought)
		seek_map(inherited, process);
	while (inherited->parent && runtime_may_work(process)) {
		uint64_t before = tail->position;

		if (perf_map_next(&inherited->map, before + STEP_SIZE, false, code)) {
			if (inherited->predates_fork ||
			    have_same_code(process->target, inherited->parent, code))
				return true;
		} else if (tail->position == before) {
			close_map(inherited);
		}
	}
	return false;
}
