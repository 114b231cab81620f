#include "runtimes/code_files/code_file.h"

#include "runtimes/adapter.h"
#include "target/memory.h"

#define MAX_ARRIVALS 64
#define MAX_COPIED_SIZE (16 << 10)
#define MAX_COPIED_A_ROUND 256
#define MAX_LATENESS SECOND

static void start_at_top(struct code_file *file, int fd)
{
	if (file->tail->fd != fd)
		close_pointer(&file->tail->fd);
	vector_deinit(&file->arrivals);
	file->stale_wall_time = file->freed_size = 0;
	file->has_next = false;
	file->reset_reader(file, fd);
}

void code_file_init(struct code_file *file, const struct code_source_operations *operations,
		    struct runtime_process *process, struct file_tail *tail,
		    void (*reset_reader)(struct code_file *file, int fd))
{
	*file = (struct code_file){
		.source.operations = operations,
		.process = process,
		.locator = process->context->options.targets ? &live_file_locator
							     : &recorded_file_locator,
		.tail = tail,
		.reset_reader = reset_reader,
		.checked_time = process->start_time ?: process->target->first_time,
	};
	tail->fd = -1;
}

void code_file_deinit(struct code_file *file)
{
	start_at_top(file, -1);
	buffer_deinit(&file->scratch);
	buffer_deinit(&file->machine_code);
	free(file->path);
}

void code_file_adopt(struct code_file *file, struct found_file *found)
{
	cleanup_close int fd = found->file.fd;
	char *path = strdup(found->path);

	if (!path)
		return;
	start_at_top(file, take_fd(&fd));
	free(file->path);
	file->path = path;
	file->status = found->file.status;
	/* A stale file is watched all the same: a runtime may empty it, or append to it. */
	file->stale_wall_time = found->is_stale ? found_file_wall_time(found) : 0;
}

static bool is_same_inode(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool code_file_is_same(const struct code_file *file, const struct found_file *found)
{
	return file->tail->fd >= 0 && is_same_inode(&file->status, &found->file.status);
}

bool code_file_search_is_due(struct code_file *file)
{
	const struct runtime_process *process = file->process;
	bool files_grow = file->locator->files_grow;
	uint64_t interval = min_u64((process->time - process->first_sample_time) / 16, SECOND);

	if (process->time < file->search_time &&
	    !(files_grow && (process->is_stopping || process->is_busy)))
		return false;
	file->search_time = files_grow ? process->time + interval : UINT64_MAX;
	return true;
}

void code_file_search(struct code_file *file, const char *folder, const char *name)
{
	struct found_file found = {};
	char path[PATH_MAX];

	if (file->tail->fd < 0 && folder &&
	    snprintf(path, sizeof(path), "%s/%s", folder, name) < PATH_MAX &&
	    file->locator->open(file->process, path, &found))
		code_file_adopt(file, &found);
}

void code_file_follow_replacement(struct code_file *file, bool awaits_marker)
{
	struct found_file found = {};
	struct stat status;

	if (file->tail->fd < 0 || file->has_next || fstat(file->tail->fd, &status) < 0)
		return;
	/* The copy of a file on FUSE or NFS has another inode. */
	bool has_ended = is_same_inode(&status, &file->status) ? !status.st_nlink && !awaits_marker
							       : copier_has_stopped(file->tail->fd);

	if (!has_ended || (uint64_t)status.st_size != file->tail->size ||
	    !file->locator->open(file->process, file->path, &found))
		return;
	/* After an exit, the name may already be that of the pid's next owner. */
	if (file->stale_wall_time || runtime_is_alive(file->process))
		code_file_adopt(file, &found);
	else
		close(found.file.fd);
}

static void note_arrival(struct code_file *file)
{
	const struct file_tail *tail = file->tail;
	struct arrival arrival = { tail->size, file->checked_time, UINT64_MAX, file->checked_time };

	if (file->locator->files_grow) {
		uint64_t now = clock_now();
		uint64_t age = clock_read(CLOCK_REALTIME) - tail->wall_time;

		arrival.latest = now;
		/* The file's time narrows the span, unless it contradicts what we saw. */
		if (age < now && now - age + FILE_CLOCK_LAG >= arrival.earliest) {
			arrival.latest = min_u64(now, now - age + FILE_CLOCK_LAG);
			arrival.last_write = max_u64(arrival.earliest, now - age);
		}
	}
	if (file->arrivals.count == MAX_ARRIVALS)
		arrival.earliest = file->arrivals.items[--file->arrivals.count].earliest;
	if (!vector_push(&file->arrivals, arrival))
		runtime_fault(file->process,
			      target_error_from(error_no_memory(), "cannot follow its code"));
}

static void learn_size(struct code_file *file, bool restarts_on_touch)
{
	struct file_tail *tail = file->tail;
	uint64_t old_size = tail->size;
	uint64_t old_wall_time = tail->wall_time;

	file_tail_refresh(tail);
	if (file->stale_wall_time == tail->wall_time) {
		file_tail_seek(tail, tail->size);
		return;
	}
	if (tail->is_rewritten || (restarts_on_touch && old_wall_time != tail->wall_time &&
				   (old_size == tail->size || file->stale_wall_time))) {
		start_at_top(file, tail->fd);
		file_tail_refresh(tail);
		old_size = 0;
	}
	file->stale_wall_time = 0;
	if (tail->size > old_size)
		note_arrival(file);
}

void code_file_refresh(struct code_file *file, uint64_t now, bool restarts_on_touch)
{
	if (file->tail->fd >= 0)
		learn_size(file, restarts_on_touch);
	if (file->locator->files_grow)
		file->checked_time = now;
	file->copied_count = 0;
}

static void set_load(struct code_file *file, const struct code_info *code, uint64_t earliest,
		     uint64_t latest)
{
	const struct adapter *adapter = file->process->adapter;

	assert(!file->has_next);
	file->has_next = true;
	file->has_sent_unload = false;
	file->unload = (struct event){ .kind = EVENT_CODE_UNLOAD };
	file->next = (struct event){ .kind = EVENT_CODE_LOAD, .time = earliest, .code = *code };
	file->next.code.latest_time = latest;
	file->next.code.is_late = true; /* the writer may buffer */
	file->scratch.size = 0;
	if (adapter && adapter->rewrite)
		adapter->rewrite(file->process, &file->next.code, &file->scratch);
}

void code_file_set_next(struct code_file *file, const struct code_info *code)
{
	struct arrival *first = file->arrivals.items;
	uint64_t position = file->tail->position;

	assert(file->arrivals.count);
	while (file->arrivals.count > 1 && first->size < position)
		memmove(first, first + 1, --file->arrivals.count * sizeof(*first));
	set_load(file, code, first->size == position ? first->last_write : first->earliest,
		 first->latest);
}

void code_file_set_old(struct code_file *file, const struct code_info *code)
{
	uint64_t time = file->process->target->first_time;

	set_load(file, code, time, time ?: 1);
}

/*
 * A map has no machine code, and the process may be gone by the time that a sample needs it. A
 * flood of lines is not copied: it lists old code, which is read if it is ever sampled.
 */
static const void *copy_machine_code(struct code_file *file, const struct code_info *code)
{
	struct memory memory = { .target = file->process->target };

	if (!file->locator->files_grow || file->process->has_exited || code->size < 2 ||
	    code->size > MAX_COPIED_SIZE || file->copied_count++ >= MAX_COPIED_A_ROUND)
		return NULL;
	file->machine_code.size = 0;

	uint8_t *bytes = buffer_extend(&file->machine_code, code->size);

	/* Zeros mean that the line came before the code. */
	return bytes && memory_read(&memory, code->start, bytes, code->size) &&
			       (bytes[0] || bytes[1])
		       ? bytes
		       : NULL;
}

struct event *code_file_pop(struct code_source *source)
{
	struct code_file *file = container_of(source, struct code_file, source);
	struct event *load = &file->next;

	assert(file->has_next);
	/* A JIT may run code first, and only then announce it and take the time. */
	load->code.is_late |= load->time <= file->process->sample_time + MAX_LATENESS;
	/* Code from after the process's last sample names nothing, unless it is late. */
	if (load->time > file->process->time && !load->code.is_late) {
		file->has_next = false;
		return NULL;
	}
	load->time = min_u64(load->time, file->process->time);
	if (file->unload.unload.start && !file->has_sent_unload) {
		file->has_sent_unload = true;
		file->unload.time = load->time;
		return &file->unload;
	}
	file->has_next = false;
	load->code.is_late |= load->time < file->process->delivered_time;
	if (!load->code.bytes)
		load->code.bytes = copy_machine_code(file, &load->code);
	return load;
}

void code_file_restart(struct code_source *source, uint64_t time)
{
	struct code_file *file = container_of(source, struct code_file, source);

	if (file->stale_wall_time || file->freed_size)
		return;
	start_at_top(file, file->tail->fd);
	file->checked_time = time;
}
