#include "runtimes/code_files/code_files.h"

#include "common/hash.h"

#define ROUND_BYTES (64 << 20)
#define MAX_MAP_BYTES (1 << 30)
#define MAX_JUNK_BYTES (1 << 20)
#define MAX_ARRIVALS 64
#define MAX_REMEMBERED (1 << 21)
#define IDLE_TIME (2 * SECOND)
#define EDITION_MASK UINT64_C(0xff)

struct error *code_files_create(struct jit_process *process)
{
	if (process->files)
		return NULL;
	TRY(jit_process_identify(process));
	TRY_ALLOC(process->files = calloc(1, sizeof(*process->files)));
	process->files->dump_file.fd = -1;
	process->files->map_file.fd = -1;
	process->files->dump_file.checked_time = process->first_time;
	process->files->map_file.checked_time = process->first_time;
	process->files->dump.wants_lines = process->runtimes->options.wants_lines;
	return NULL;
}

void code_files_restart(struct code_files *files, struct code_file *file, int fd)
{
	if (file->fd != fd)
		close_pointer(&file->fd);
	vector_deinit(&file->arrivals);
	buffer_deinit(&file->scratch);
	*file = (struct code_file){ .fd = fd,
				    .path = file->path,
				    .checked_time = file->checked_time };
	if (file == &files->map_file) {
		perf_map_reset(&files->map, fd);
		files->edition++;
		files->needs_sweep = files->in_map.count;
	} else {
		jitdump_reset(&files->dump, fd);
		jitdump_reset(&files->scout, fd);
		hash_map_deinit(&files->in_dump);
		files->clock = DUMP_CLOCK_UNKNOWN;
	}
}

void code_files_destroy(struct code_files *files)
{
	if (!files)
		return;
	code_files_restart(files, &files->dump_file, -1);
	code_files_restart(files, &files->map_file, -1);
	hash_map_deinit(&files->in_map);
	free(files->dump_file.path);
	free(files->map_file.path);
	free(files);
}

static struct error *note_arrival(struct jit_process *process, struct code_file *file,
				  const struct file_tail *tail)
{
	struct arrival arrival = { tail->size, file->checked_time, UINT64_MAX, file->checked_time };

	if (process->runtimes->options.is_live) {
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
	TRY_ALLOC(vector_push(&file->arrivals, arrival));
	return NULL;
}

static struct error *refresh_file(struct jit_process *process, struct code_file *file,
				  struct file_tail *tail)
{
	struct code_files *files = process->files;
	uint64_t old_size = tail->size;
	uint64_t old_wall_time = tail->wall_time;
	uint64_t now = clock_now();

	if (file->fd < 0 || file->is_refused)
		return NULL;
	file_tail_refresh(tail);
	if (file->stale_wall_time == tail->wall_time) {
		file_tail_seek(tail, tail->size);
		old_size = tail->size;
	} else {
		bool is_map = file == &files->map_file;
		bool is_new_edition = is_map && process->adapter &&
				      process->adapter->rewrites_perf_map &&
				      old_size == tail->size && old_wall_time != tail->wall_time;

		if (tail->is_rewritten || is_new_edition || (file->stale_wall_time && !is_map)) {
			code_files_restart(files, file, file->fd);
			file_tail_refresh(tail);
			old_size = 0;
		}
		file->stale_wall_time = 0;
	}
	if (tail->size > old_size)
		TRY(note_arrival(process, file, tail));
	if (process->runtimes->options.is_live)
		file->checked_time = now;
	file->limit = process->runtimes->options.is_live && !process->target.is_stopping
			      ? tail->position + ROUND_BYTES
			      : UINT64_MAX;
	return NULL;
}

/* Dates the entry that ends at `position` by when it appeared. */
static void stamp_by_arrival(struct code_file *file, uint64_t position)
{
	struct arrival *first = file->arrivals.items;

	while (file->arrivals.count > 1 && first->size < position)
		memmove(first, first + 1, --file->arrivals.count * sizeof(*first));
	file->next_time = first->size == position ? first->last_write : first->earliest;
	file->next.latest_time = first->latest;
	/* Nothing says whether the writer buffers. */
	file->next.is_late = true;
}

static bool stream_is_monotonic(const struct runtimes *runtimes)
{
	const struct stream_info *info = runtimes->info;

	return runtimes->options.is_live ||
	       (info && info->counter_count && info->counters[0].attr.use_clockid &&
		info->counters[0].attr.clockid == CLOCK_MONOTONIC);
}

/* Relates the dump's clock to the stream's, given its first load. */
static void settle_clock(struct jit_process *process, const struct jitdump *dump, uint64_t first)
{
	struct code_files *files = process->files;
	uint64_t time = first - process->target.clock_offset;
	uint64_t newest = process->runtimes->options.is_live
				  ? clock_now()
				  : process->target.time + 86400 * SECOND;

	files->clock = DUMP_CLOCK_SHIFTED;
	files->clock_shift = -(uint64_t)process->target.clock_offset;
	files->clock_error = 0;
	if (!dump->counts_cycles && stream_is_monotonic(process->runtimes) && first &&
	    time <= newest + SECOND && time + SECOND >= process->birth_time)
		return;
	if (dump->counts_cycles || !files->marker_time || !first) {
		files->clock = DUMP_CLOCK_USELESS;
		return;
	}

	/* The marker is mapped as the header is written, and the first load usually follows. */
	bool header_is_usable = first - dump->header_time < 3600 * SECOND;

	files->clock_error = header_is_usable ? MILLISECOND : 20 * MILLISECOND;
	files->clock_shift = files->marker_time - (header_is_usable ? dump->header_time : first) -
			     (header_is_usable ? files->clock_error / 2 : 0);
}

static uint64_t entry_key(const struct code_info *code)
{
	return hash_combine(hash_bytes(code->name, strlen(code->name)), code->start);
}

static struct error *scout_dump(struct jit_process *process)
{
	struct code_files *files = process->files;
	struct jitdump_load load;

	files->scout.tail.size = files->dump.tail.size;
	while (files->in_dump.count < MAX_REMEMBERED &&
	       jitdump_next(&files->scout, files->dump_file.limit, &load)) {
		if (files->clock == DUMP_CLOCK_UNKNOWN)
			settle_clock(process, &files->scout, load.time);
		TRY_ALLOC(hash_map_insert(&files->in_dump, load.code.start));

		struct hash_entry *entry = hash_map_insert(&files->in_dump, entry_key(&load.code));

		TRY_ALLOC(entry);
		if (!entry->number && files->clock == DUMP_CLOCK_SHIFTED)
			entry->number = load.time + files->clock_shift;
	}
	files->is_dump_whole = !files->scout.damage && !jitdump_is_cut_off(&files->scout);
	return NULL;
}

static bool repeats_dump(struct code_files *files, const struct code_info *code)
{
	if (!files->in_dump.count)
		return false;

	const struct hash_entry *same = hash_map_find(&files->in_dump, entry_key(code));

	if (same)
		files->map_floor = max_u64(files->map_floor, same->number);
	return same || files->in_dump.count >= MAX_REMEMBERED ||
	       (files->is_dump_whole && files->has_marker &&
		hash_map_find(&files->in_dump, code->start));
}

static bool repeats_last_edition(struct code_files *files, const struct code_info *code)
{
	struct hash_entry *entry = files->in_map.count < MAX_REMEMBERED
					   ? hash_map_insert(&files->in_map, code->start)
					   : NULL;
	uint64_t hash = hash_combine(entry_key(code), code->size) & ~EDITION_MASK;
	bool is_same = entry && (entry->number & ~EDITION_MASK) == hash;

	if (entry)
		entry->number = hash | files->edition;
	return is_same;
}

static bool retire_if_left_out(struct hash_entry *entry, void *context)
{
	struct jit_process *process = context;
	struct event event = {
		.kind = EVENT_CODE_UNLOAD,
		.time = process->target.time,
		.unload.start = entry->key,
	};

	return (entry->number & EDITION_MASK) != process->files->edition &&
	       event_queue_push(&process->queue, &event);
}

static struct error *check_map(struct jit_process *process)
{
	struct code_file *file = &process->files->map_file;
	const struct perf_map *map = &process->files->map;

	if (file->is_refused || file->stale_wall_time)
		return NULL;
	if (map->tail.size - file->freed > MAX_MAP_BYTES) {
		file->is_refused = true;
		return runtime_notice(&process->target, "refusing %s: it is over 1 GiB",
				      file->path);
	}
	if (!map->good_lines && (map->bad_lines || map->is_in_long_line) &&
	    map->tail.position >= MAX_JUNK_BYTES) {
		file->is_refused = true;
		return runtime_notice(&process->target, "refusing %s: it is not a perf map",
				      file->path);
	}
	return NULL;
}

struct error *code_files_refresh(struct jit_process *process)
{
	struct runtime_process *target = &process->target;

	if (target->ignores_files ||
	    (target->time > process->target.sample_time + IDLE_TIME && !target->is_stopping &&
	     !target->is_busy && !process->queue.heap.count && process->files))
		return NULL;
	TRY(code_files_create(process));
	TRY(code_files_search(process));

	struct code_files *files = process->files;
	struct code_file *dump = &files->dump_file;
	struct code_file *map = &files->map_file;
	const struct file_tail *tail = &files->map.tail;
	uint64_t read_size = tail->position;

	TRY(refresh_file(process, dump, &files->dump.tail));
	TRY(refresh_file(process, map, &files->map.tail));
	TRY(check_map(process));
	target->has_perf_map = map->fd >= 0 && !map->stale_wall_time;
	target->jitdump_path = dump->fd >= 0 && !dump->stale_wall_time ? dump->path : NULL;
	if (target->has_perf_map && target->jitdump_path)
		TRY(scout_dump(process));
	if (files->needs_sweep && read_size && read_size == tail->size &&
	    read_size == tail->position) {
		files->needs_sweep = false;
		hash_map_remove_if(&files->in_map, retire_if_left_out, process);
	}
	if (target->jitdump_path && jit_process_path_is_in_folder(process, dump->path))
		free_read_space(dump->fd, target->owner.uid, files->dump.tail.position,
				&dump->freed);
	if (target->has_perf_map && target->owns_perf_map)
		free_read_space(map->fd, target->owner.uid, tail->position, &map->freed);
	return NULL;
}

static bool rewrite(struct jit_process *process, struct code_file *file)
{
	const struct adapter *adapter = process->adapter;

	file->scratch.size = 0;
	return !adapter || !adapter->rewrite ||
	       adapter->rewrite(&process->target, &file->next, &file->scratch);
}

static void read_dump(struct jit_process *process, struct code_files *files)
{
	struct code_file *file = &files->dump_file;
	struct jitdump_load load;

	while (!file->has_next && jitdump_next(&files->dump, file->limit, &load)) {
		if (files->clock == DUMP_CLOCK_UNKNOWN)
			settle_clock(process, &files->dump, load.time);
		if (load.time < files->repeat_time)
			continue;
		files->newest_time = max_u64(files->newest_time, load.time);
		file->next = load.code;
		file->retired_start = load.moved_from;
		stamp_by_arrival(file, files->dump.tail.position);
		/* A record cannot be from after the time at which it was found. */
		if (files->clock == DUMP_CLOCK_SHIFTED &&
		    load.time + files->clock_shift <= file->next.latest_time) {
			file->next_time = load.time + files->clock_shift;
			file->next.latest_time =
				files->clock_error ? file->next_time + files->clock_error : 0;
			file->next.is_late = files->clock_error;
		}
		file->has_next = rewrite(process, file);
	}
}

/* A line inside one that came with it must not come later, or the outer gets its samples. */
static void stamp_with_outer_line(struct code_file *file, struct widest_line *widest)
{
	const struct arrival *arrival = file->arrivals.items;
	const struct code_info *code = &file->next;

	if (widest->arrival_size != arrival->size || code->size >= widest->size)
		*widest = (struct widest_line){ arrival->size, code->start, code->size };
	else if (code->start - widest->start <= widest->size - code->size)
		file->next_time = arrival->earliest;
}

static struct error *read_map(struct jit_process *process, struct code_files *files)
{
	struct code_file *file = &files->map_file;
	struct perf_map *map = &files->map;
	bool is_complete = !process->runtimes->options.is_live || process->target.has_exited;
	bool has_editions = process->adapter && process->adapter->rewrites_perf_map;

	while (!file->has_next && !file->is_refused) {
		uint64_t before = map->tail.position;
		uint64_t limit = map->good_lines ? file->limit
						 : min_u64(file->limit, before + MAX_JUNK_BYTES);

		if (!perf_map_next(map, limit, is_complete, &file->next)) {
			TRY(check_map(process));
			if (map->tail.position == before)
				break;
			continue;
		}
		if (repeats_dump(files, &file->next) ||
		    (has_editions && repeats_last_edition(files, &file->next)))
			continue;
		stamp_by_arrival(file, map->tail.position);
		stamp_with_outer_line(file, &files->widest);
		file->next_time = max_u64(file->next_time, files->map_floor);
		file->next.latest_time = max_u64(file->next.latest_time, file->next_time);
		file->retired_start = has_editions && files->needs_sweep ? file->next.start : 0;
		file->retired_size = file->next.size;
		file->has_next = rewrite(process, file);
	}
	return NULL;
}

struct error *code_files_peek(struct jit_process *process, struct code_file **out)
{
	struct code_files *files = process->files;

	*out = NULL;
	if (!files || process->target.ignores_files)
		return NULL;

	struct code_file *dump = &files->dump_file;
	struct code_file *map = &files->map_file;

	if (dump->arrivals.count)
		read_dump(process, files);
	if (map->arrivals.count)
		TRY(read_map(process, files));
	if (dump->has_next)
		*out = dump;
	if (map->has_next && (!dump->has_next || map->next_time < dump->next_time))
		*out = map;
	return NULL;
}

static bool is_behind(const struct code_file *file, const struct file_tail *tail)
{
	return !file->has_next && !file->is_refused && tail->position >= file->limit &&
	       tail->position < tail->size;
}

bool code_files_are_behind(const struct code_files *files)
{
	return files && (is_behind(&files->dump_file, &files->dump.tail) ||
			 is_behind(&files->map_file, &files->map.tail));
}

static struct error *report_dump(struct runtime_process *target, struct code_files *files)
{
	struct jitdump *dump = &files->dump;
	const char *path = files->dump_file.path;
	unsigned long long position = dump->tail.position;

	if (dump->damage)
		TRY(runtime_notice(target, "%s is unusable from offset %llu on, as %s", path,
				   position, dump->damage));
	else if (jitdump_is_cut_off(dump))
		TRY(runtime_notice(
			target,
			"%s is cut off at offset %llu, so later methods have names only if "
			"a perf map lists them",
			path, position));
	if (dump->version == 2)
		TRY(runtime_notice(target, "%s has version 2, which perf rejects; it was read as 1",
				   path));
	if (dump->version && !files->has_marker)
		TRY(runtime_notice(target,
				   "%s has no marker mapping, and was matched by its name alone",
				   path));
	if (files->clock == DUMP_CLOCK_USELESS)
		TRY(runtime_notice(target,
				   "the times in %s are not on the recording's clock, so names at "
				   "reused addresses may be wrong; use CLOCK_MONOTONIC for both "
				   "(perf record -k mono)",
				   path));
	return NULL;
}

static struct error *report_map(struct runtime_process *target, struct code_files *files)
{
	const struct code_file *file = &files->map_file;
	const struct perf_map *map = &files->map;

	if (file->stale_wall_time)
		return runtime_notice(target, "ignoring %s, which an earlier owner of the pid left",
				      file->path);
	if (file->fd < 0 || file->is_refused)
		return NULL;
	if (map->bad_lines)
		TRY(runtime_notice(
			target,
			"%s: skipped %llu line%s not of the form START SIZE NAME, the first "
			"at line %llu",
			file->path, (unsigned long long)map->bad_lines,
			map->bad_lines == 1 ? "" : "s", (unsigned long long)map->first_bad_line));
	if (!file->has_next && map->tail.position < map->tail.size)
		TRY(runtime_notice(
			target,
			"the last line of %s was left out, since it has no newline and the "
			"process may still be writing it",
			file->path));
	return NULL;
}

struct error *code_files_report(struct jit_process *process)
{
	struct runtime_process *target = &process->target;

	if (!process->files || !target->is_sampled || target->ignores_files)
		return NULL;
	if (target->jitdump_path)
		TRY(report_dump(target, process->files));
	return report_map(target, process->files);
}
