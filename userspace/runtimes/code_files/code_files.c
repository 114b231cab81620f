#include "runtimes/code_files/code_files.h"

#include <errno.h>
#include <inttypes.h>

#include "common/hash.h"
#include "common/text.h"
#include "formats/jit/jitdump.h"
#include "formats/jit/perf_map.h"
#include "runtimes/adapter.h"
#include "runtimes/code_files/code_file.h"
#include "runtimes/code_files/parent_map.h"

#define STEP_SIZE (64 << 10) /* bytes read between two questions to the allowance */
#define MAX_MAP_SIZE (1 << 30)
#define MAX_JUNK_SIZE (1 << 20)
#define MAX_REMEMBERED (1 << 21)
#define EDITION_MASK UINT64_C(0xff)

enum dump_clock {
	DUMP_CLOCK_UNKNOWN, /* no record has been read */
	DUMP_CLOCK_SHIFTED, /* by `clock_shift` */
	DUMP_CLOCK_USELESS,
};

/* The largest entry so far among the lines of a map that arrived together. */
struct widest_line {
	uint64_t arrival_size;
	uint64_t start;
	uint64_t size;
};

struct code_files {
	struct runtime_process *process;

	struct code_file dump_file;
	struct jitdump dump;
	char *marked_folder;  /* NULL unless the jitdump has a marker */
	uint64_t marker_time; /* 0 unless the mapping was seen being made */
	enum dump_clock clock;
	uint64_t clock_shift;
	uint64_t clock_error;
	uint64_t newest_time; /* of the loads read, on the dump's clock */
	uint64_t repeat_time; /* a compacted dump repeats the loads before this */

	struct code_file map_file;
	struct perf_map map;
	bool is_map_refused;
	struct widest_line widest;
	struct parent_map parent_map; /* its lines come before those of `map` */

	/* With both files, a second reader runs ahead in the dump to tell which lines repeat it. */
	struct jitdump dump_ahead;
	struct hash_map in_dump;
	bool is_dump_whole;
	uint64_t map_floor; /* the time of the last line that the dump had too */

	/* With a map that is rewritten whole: a hash of each entry and, below it, its edition. */
	struct hash_map in_map;
	uint8_t edition;
	bool needs_sweep;
};

/* Whether `tail` has bytes left, and the allowance of time and memory permits a step. */
static bool may_read(struct code_files *files, const struct code_file *file,
		     const struct file_tail *tail)
{
	files->process->files_memory =
		jitdump_memory(&files->dump) + jitdump_memory(&files->dump_ahead) +
		files->map.tail.window.capacity + files->dump_file.scratch.capacity +
		(files->in_dump.capacity + files->in_map.capacity) * sizeof(struct hash_entry);
	return file->arrivals.count && tail->position < tail->size &&
	       runtime_may_work(files->process);
}

/* Relates the dump's clock to the stream's, given the time of its first load. */
static void settle_clock(struct code_files *files, const struct jitdump *dump, uint64_t first)
{
	const struct runtime_process *process = files->process;
	const struct code_file *file = &files->dump_file;
	uint64_t time = first - process->target->clock_offset;
	uint64_t newest = min_u64(file->arrivals.items[file->arrivals.count - 1].latest,
				  process->time + 86400 * SECOND);

	files->clock = DUMP_CLOCK_SHIFTED;
	files->clock_shift = -(uint64_t)process->target->clock_offset;
	files->clock_error = 0;
	if (!dump->counts_cycles && process->context->has_monotonic_times && first &&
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

/* The next load from either reader of the dump, if there is one and the allowance permits. */
static bool read_load(struct code_files *files, struct jitdump *dump, struct jitdump_load *load)
{
	for (uint64_t before = UINT64_MAX;
	     before != dump->tail.position && may_read(files, &files->dump_file, &dump->tail);) {
		before = dump->tail.position;
		if (!jitdump_next(dump, before + STEP_SIZE, load))
			continue;
		if (files->clock == DUMP_CLOCK_UNKNOWN)
			settle_clock(files, dump, load->time);
		return true;
	}
	return false;
}

static struct target_error *find_dump_fault(const struct code_files *files)
{
	const struct jitdump *dump = &files->dump;

	if (dump->damage)
		return target_error_create(
			EBADMSG, "%s is unusable from offset %" PRIu64 " on, as %s",
			files->dump_file.path, dump->tail.position, dump->damage);
	if (dump->oversized_count)
		return target_error_create(EFBIG,
					   "skipping records of over 1 MiB in %s, so some methods "
					   "may lack source lines or unwind rules",
					   files->dump_file.path);
	return NULL;
}

static uint64_t peek_dump(struct code_source *source)
{
	struct code_files *files = container_of(source, struct code_files, dump_file.source);
	struct code_file *file = &files->dump_file;
	struct event *next = &file->next;
	struct jitdump_load load;

	while (!file->has_next && read_load(files, &files->dump, &load)) {
		if (load.time < files->repeat_time)
			continue;
		files->newest_time = max_u64(files->newest_time, load.time);
		code_file_set_next(file, &load.code);
		file->unload.unload.start = load.moved_from;
		/* A record cannot be from after the time at which it was found. */
		if (files->clock == DUMP_CLOCK_SHIFTED &&
		    load.time + files->clock_shift <= next->code.latest_time) {
			next->time = load.time + files->clock_shift;
			next->code.latest_time =
				files->clock_error ? next->time + files->clock_error : 0;
			next->code.is_late = files->clock_error;
		}
	}
	if (!files->process->has_fault)
		runtime_fault(files->process, find_dump_fault(files));
	return file->has_next ? next->time : UINT64_MAX;
}

static void reset_dump(struct code_file *file, int fd)
{
	struct code_files *files = container_of(file, struct code_files, dump_file);

	jitdump_reset(&files->dump, fd);
	jitdump_reset(&files->dump_ahead, fd);
	hash_map_deinit(&files->in_dump);
	files->clock = DUMP_CLOCK_UNKNOWN;
	files->repeat_time = 0;
}

static void refresh_dump(struct code_source *source)
{
	struct code_files *files = container_of(source, struct code_files, dump_file.source);
	struct runtime_process *process = files->process;
	const struct launch *launch = &process->context->launch;
	struct code_file *file = &files->dump_file;
	uint64_t now = clock_now();
	char name[32];

	code_file_follow_replacement(file, files->marked_folder);
	if (files->dump.tail.fd < 0) {
		if (!code_file_search_is_due(file))
			return;
		snprintf(name, sizeof(name), "jit-%d.dump", process->inner_pid);
		code_file_search(file, files->marked_folder, name);
		code_file_search(file, process->is_launched ? launch->folder : NULL, name);
		code_file_search(file, "/tmp", name);
		code_file_search(file, process->target->working_folder, name);
	}
	code_file_refresh(file, now, file->stale_wall_time);
	process->jitdump_path = file->stale_wall_time ? NULL : file->path;
	if (process->jitdump_path && launch_folder_holds(launch, file->path))
		free_read_space(files->dump.tail.fd, process->target->owner.uid,
				files->dump.tail.position, &file->freed_size);
}

/* The pid in a path that ends in jit-PID.dump, or 0. Some runtimes add a suffix to the pid. */
static int marker_pid(const char *path)
{
	const char *name = text_base_name(path);
	char *end;

	if (name == path || !text_starts_with(name, "jit-"))
		return 0;

	long pid = strtol(name + strlen("jit-"), &end, 10);
	bool is_dump = text_ends_with(end, ".dump") || text_ends_with(end, ".dump" DELETED_SUFFIX);

	return is_dump && pid > 0 && pid <= INT_MAX ? (int)pid : 0;
}

bool mapping_is_jitdump_marker(const struct mapping_info *mapping)
{
	return marker_pid(mapping->path);
}

void code_files_take_marker(struct code_files *files, const struct event *marker)
{
	struct runtime_process *process = files->process;
	struct code_file *file = &files->dump_file;
	const char *marked = marker->mapping.path;
	struct found_file found = {};
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%.*s",
		 (int)(strlen(marked) -
		       (text_ends_with(marked, DELETED_SUFFIX) ? strlen(DELETED_SUFFIX) : 0)),
		 marked);
	if (file->locator->files_grow && !process->target->is_identified)
		process->inner_pid = marker_pid(path);

	bool is_found = file->locator->open_marked(process, path, marker, &found);
	/* An earlier sample may have led to the file before its clock could be known. */
	bool is_news =
		!code_file_is_same(file, &found) || (found.marker_time && !files->marked_folder);
	bool is_compacted = file->path && strcmp(file->path, found.path) == 0 &&
			    !code_file_is_same(file, &found);

	const char *folder = is_found ? found.path : path;

	free(files->marked_folder);
	files->marked_folder = strndup(folder, strrchr(folder, '/') - folder);
	files->map_file.search_time = 0; /* CoreCLR may put the map beside the dump */
	if (is_found && !is_news)
		close(found.file.fd);
	if (!is_found || !is_news)
		return;
	code_file_adopt(file, &found);
	files->marker_time = found.marker_time;
	files->repeat_time = is_compacted ? files->newest_time : 0;
	process->jitdump_path = file->path;
}

static uint64_t entry_key(const struct code_info *code)
{
	return hash_combine(hash_bytes(code->name, strlen(code->name)), code->start);
}

static void read_dump_ahead(struct code_files *files)
{
	struct jitdump *ahead = &files->dump_ahead;
	struct jitdump_load load;

	ahead->tail.size = files->dump.tail.size;
	while (files->in_dump.count < MAX_REMEMBERED && read_load(files, ahead, &load)) {
		struct hash_entry *entry =
			hash_map_insert(&files->in_dump, load.code.start)
				? hash_map_insert(&files->in_dump, entry_key(&load.code))
				: NULL;

		if (entry && !entry->number && files->clock == DUMP_CLOCK_SHIFTED)
			entry->number = load.time + files->clock_shift;
	}
	files->is_dump_whole = !ahead->damage && !jitdump_is_cut_off(ahead);
}

static bool repeats_dump(struct code_files *files, const struct code_info *code)
{
	if (!files->in_dump.count)
		return false;

	const struct hash_entry *same = hash_map_find(&files->in_dump, entry_key(code));

	if (same)
		files->map_floor = max_u64(files->map_floor, same->number);
	return same || files->in_dump.count >= MAX_REMEMBERED ||
	       (files->is_dump_whole && files->marked_folder &&
		hash_map_find(&files->in_dump, code->start));
}

static bool has_editions(const struct code_files *files)
{
	return files->process->adapter && files->process->adapter->rewrites_perf_map;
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

static bool unload_if_left_out(struct hash_entry *entry, void *context)
{
	struct code_files *files = context;

	if ((entry->number & EDITION_MASK) == files->edition)
		return false;
	runtime_emit(files->process, &(struct event){ .kind = EVENT_CODE_UNLOAD,
						      .time = files->process->time,
						      .unload.start = entry->key });
	return true;
}

static bool is_map_sound(struct code_files *files)
{
	const struct code_file *file = &files->map_file;
	const struct perf_map *map = &files->map;
	bool is_junk = !map->good_lines && (map->bad_lines || map->is_in_long_line) &&
		       map->tail.position >= MAX_JUNK_SIZE;

	if (!files->is_map_refused &&
	    (is_junk || map->tail.size - file->freed_size > MAX_MAP_SIZE)) {
		files->is_map_refused = true;
		runtime_fault(files->process,
			      target_error_create(0, "refusing %s: it is %s", file->path,
						  is_junk ? "not a perf map" : "over 1 GiB"));
	}
	return !files->is_map_refused;
}

/*
 * If an entry lies inside a larger one from the same read, give both the same time. Otherwise
 * earlier samples get the outer name.
 */
static void date_with_outer_line(struct code_file *file, struct widest_line *widest)
{
	const struct arrival *arrival = file->arrivals.items;
	const struct code_info *code = &file->next.code;

	if (widest->arrival_size != arrival->size || code->size >= widest->size)
		*widest = (struct widest_line){ arrival->size, code->start, code->size };
	else if (code->start - widest->start <= widest->size - code->size)
		file->next.time = arrival->earliest;
}

static uint64_t peek_map(struct code_source *source)
{
	struct code_files *files = container_of(source, struct code_files, map_file.source);
	struct code_file *file = &files->map_file;
	struct perf_map *map = &files->map;
	struct event *next = &file->next;
	bool is_complete = !file->locator->files_grow || files->process->has_exited;
	struct code_info code;

	if (!file->has_next && parent_map_next(&files->parent_map, files->process, &code))
		code_file_set_old(file, &code);
	for (uint64_t before = UINT64_MAX; !file->has_next && before != map->tail.position &&
					   may_read(files, file, &map->tail) &&
					   is_map_sound(files);) {
		before = map->tail.position;
		if (!perf_map_next(map, before + STEP_SIZE, is_complete, &code) ||
		    repeats_dump(files, &code) ||
		    (has_editions(files) && repeats_last_edition(files, &code)))
			continue;
		code_file_set_next(file, &code);
		date_with_outer_line(file, &files->widest);
		next->time = max_u64(next->time, files->map_floor);
		next->code.latest_time = max_u64(next->code.latest_time, next->time);
		file->unload.unload.start = files->needs_sweep ? code.start : 0;
		file->unload.unload.size = code.size;
	}
	return file->has_next ? next->time : UINT64_MAX;
}

static void reset_map(struct code_file *file, int fd)
{
	struct code_files *files = container_of(file, struct code_files, map_file);

	perf_map_reset(&files->map, fd);
	files->is_map_refused = false;
	files->edition++;
	files->needs_sweep = files->in_map.count;
}

static void restart_map(struct code_source *source, uint64_t time)
{
	struct code_files *files = container_of(source, struct code_files, map_file.source);

	hash_map_deinit(&files->in_map);
	parent_map_deinit(&files->parent_map);
	code_file_restart(source, time);
}

static void refresh_map(struct code_source *source)
{
	struct code_files *files = container_of(source, struct code_files, map_file.source);
	struct runtime_process *process = files->process;
	struct code_file *file = &files->map_file;
	const struct file_tail *tail = &files->map.tail;
	uint64_t now = clock_now();
	char name[32];

	code_file_follow_replacement(file, false);
	if (tail->fd < 0) {
		if (!code_file_search_is_due(file))
			return;
		snprintf(name, sizeof(name), "perf-%d.map", process->inner_pid);
		code_file_search(file, "/tmp", name);
		code_file_search(file, files->marked_folder, name);
	}

	uint64_t read_size = tail->position;

	if (!files->is_map_refused)
		code_file_refresh(file, now, has_editions(files) && !file->stale_wall_time);
	process->has_perf_map = tail->fd >= 0 && !file->stale_wall_time;
	if (process->has_perf_map && process->jitdump_path)
		read_dump_ahead(files);
	/* An edition is whole once it has been read to its end and has stopped growing. */
	if (files->needs_sweep && read_size && read_size == tail->size &&
	    read_size == tail->position) {
		files->needs_sweep = false;
		hash_map_remove_if(&files->in_map, unload_if_left_out, files);
	}
	if (process->has_perf_map && process->owns_perf_map)
		free_read_space(tail->fd, process->target->owner.uid, tail->position,
				&file->freed_size);
}

static void report_dump(struct code_files *files)
{
	struct runtime_process *process = files->process;
	struct jitdump *dump = &files->dump;
	const char *path = files->dump_file.path;

	if (jitdump_is_cut_off(dump))
		runtime_advise(
			process,
			target_error_create(
				0,
				"%s is cut off at offset %" PRIu64
				", so later methods have names only if a perf map lists them",
				path, dump->tail.position));
	if (dump->version == 2)
		runtime_advise(
			process,
			target_error_create(
				0, "%s has version 2, which perf rejects; it was read as 1", path));
	if (dump->version && !files->marked_folder)
		runtime_advise(
			process,
			target_error_create(
				0, "%s has no marker mapping, and was matched by its name alone",
				path));
	if (files->clock == DUMP_CLOCK_USELESS)
		runtime_advise(process, target_error_create(
						0,
						"the times in %s are not on the recording's clock, "
						"so names at reused addresses may be wrong; use "
						"CLOCK_MONOTONIC for both (perf record -k mono)",
						path));
}

static void report_map(struct code_files *files)
{
	struct runtime_process *process = files->process;
	const struct code_file *file = &files->map_file;
	const struct perf_map *map = &files->map;

	if (file->stale_wall_time)
		runtime_advise(process,
			       target_error_create(
				       0, "ignoring %s, which an earlier owner of the pid left",
				       file->path));
	if (map->bad_lines)
		runtime_advise(process, target_error_create(0,
							    "%s: skipped %" PRIu64
							    " line%s not of the form START SIZE "
							    "NAME, the first at line %" PRIu64,
							    file->path, map->bad_lines,
							    map->bad_lines == 1 ? "" : "s",
							    map->first_bad_line));
	if (!file->has_next && map->tail.position < map->tail.size)
		runtime_advise(process, target_error_create(
						0,
						"the last line of %s was left out, since it has no "
						"newline and the process may still be writing it",
						file->path));
}

void code_files_report(struct code_files *files)
{
	if (files->process->jitdump_path)
		report_dump(files);
	report_map(files);
}

struct error *code_files_create(struct runtime_process *process, struct code_files **out)
{
	static const struct code_source_operations dump_operations = { refresh_dump, peek_dump,
								       code_file_pop,
								       code_file_restart };
	static const struct code_source_operations map_operations = { refresh_map, peek_map,
								      code_file_pop, restart_map };
	struct code_files *files = calloc(1, sizeof(*files));

	TRY_ALLOC(files);
	files->process = process;
	files->dump.wants_lines = process->context->options.wants_lines;
	code_file_init(&files->dump_file, &dump_operations, process, &files->dump.tail, reset_dump);
	code_file_init(&files->map_file, &map_operations, process, &files->map.tail, reset_map);
	*out = files;
	return NULL;
}

void code_files_destroy(struct code_files *files)
{
	if (!files)
		return;
	files->process->jitdump_path = NULL;
	files->process->files_memory = 0;
	code_file_deinit(&files->dump_file);
	code_file_deinit(&files->map_file);
	hash_map_deinit(&files->in_map);
	parent_map_deinit(&files->parent_map);
	free(files->marked_folder);
	free(files);
}

struct code_source *code_files_jitdump(struct code_files *files)
{
	return &files->dump_file.source;
}

struct code_source *code_files_perf_map(struct code_files *files)
{
	return &files->map_file.source;
}
