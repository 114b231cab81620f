#include "formats/perf/write/side_band.h"

#include <sys/mman.h>

#include "common/clock.h"
#include "formats/perf/format.h"
#include "formats/perf/write/ranges.h"
#include "symbolizer/kernel/kallsyms.h"

#define EXITED_PROCESS_LIFE (2 * SECOND)
#define IDLE_PROCESS_LIFE (60 * SECOND)
#define MAX_RANGES 131072    /* in one process */
#define MAX_REMEMBERED 65536 /* cgroups, and BPF programs */
#define LARGEST_METHOD (UINT64_C(1) << 30)

/* A range's owner is a module id, a symbol id with the top bit set, or one of these. */
#define METHOD_OWNER (UINT64_C(1) << 63)
#define TRUNCATED_OWNER UINT64_MAX
#define NO_OWNER 0

/* One frame of the sample that is being prepared. */
struct frame {
	uint64_t address;
	const struct site *site;
	const struct mapping *mapping;
};

struct placed_method {
	struct catalog_module *module;
	uint64_t offset;
};

struct process {
	uint64_t image;
	uint64_t last_time;
	bool has_exited;         /* its first thread has */
	struct hash_map threads; /* tid -> the name that was last written */
	struct perf_ranges ranges;
	struct hash_map method_indexes; /* by owner and offset */
	VECTOR(struct placed_method) methods;
};

static void process_clear(struct process *process)
{
	hash_map_free_all(&process->threads);
	vector_deinit(&process->ranges.ranges);
	hash_map_deinit(&process->method_indexes);
	vector_deinit(&process->methods);
	*process = (struct process){};
}

void side_band_deinit(struct side_band *side_band)
{
	hash_map_for_each(entry, &side_band->processes) {
		process_clear(entry->pointer);
		free(entry->pointer);
	}
	hash_map_deinit(&side_band->processes);
	hash_map_deinit(&side_band->kernel_mappings);
	hash_map_free_all(&side_band->kernel_programs);
	hash_map_deinit(&side_band->cgroups);
	id_memo_deinit(&side_band->sites);
}

void side_band_end_record(struct record_buffer *records, const struct event *event,
			  uint32_t counter, uint32_t module)
{
	struct buffer *out = &records->bytes;

	buffer_align(out, sizeof(uint64_t));
	buffer_u32(out, event->pid);
	buffer_u32(out, event->tid);
	buffer_u64(out, event->time);
	buffer_u32(out, event->cpu == UNKNOWN_CPU ? 0 : event->cpu);
	buffer_u32(out, module);
	buffer_u64(out, counter_sample_id(counter));
	record_end(records);
}

static struct event dated_back(const struct side_band *side_band, struct event event)
{
	event.time = min_u64(event.time, side_band->round_time);
	return event;
}

/* Tasks. */

static void write_task(struct record_buffer *records, const struct event *event, uint32_t type,
		       int tid)
{
	/* With FORK_EXEC, perf gives a new process none of its parent's mappings. */
	struct buffer *out =
		record_begin(records, type,
			     PERF_RECORD_MISC_USER |
				     (type == PERF_RECORD_FORK ? PERF_RECORD_MISC_FORK_EXEC : 0));
	int parent = tid == event->pid ? 0 : event->pid;

	buffer_u32(out, event->pid);
	buffer_u32(out, parent);
	buffer_u32(out, tid);
	buffer_u32(out, parent);
	buffer_u64(out, event->time);
	side_band_end_record(records, event, 0, 0);
}

static struct error *announce_thread(struct side_band *side_band, struct process *process,
				     const struct event *event, int tid, const char *name)
{
	struct hash_entry *thread = hash_map_insert(&process->threads, tid);

	TRY_ALLOC(thread);
	if (thread->pointer && strncmp(thread->pointer, name, UINT8_MAX) == 0)
		return NULL;
	if (!thread->pointer && tid > 0)
		write_task(side_band->records, event, PERF_RECORD_FORK, tid);
	free(thread->pointer);
	TRY_ALLOC(thread->pointer = strndup(name, UINT8_MAX));

	struct buffer *out =
		record_begin(side_band->records, PERF_RECORD_COMM, PERF_RECORD_MISC_USER);

	buffer_u32(out, event->pid);
	buffer_u32(out, tid);
	buffer_string(out, thread->pointer);
	side_band_end_record(side_band->records, event, 0, 0);
	return NULL;
}

static struct process *process_of(struct side_band *side_band, const struct event *event)
{
	struct process *process = hash_map_get(&side_band->processes, event->pid);

	if (!process) {
		process = calloc(1, sizeof(*process));
		if (!process || !hash_map_put(&side_band->processes, event->pid, process)) {
			free(process);
			return NULL;
		}
	}
	if (process->image != event->sample.image ||
	    max_u64(process->ranges.ranges.count, process->methods.count) > MAX_RANGES) {
		process_clear(process);
		process->image = event->sample.image;
	}
	process->last_time = event->time;
	return process;
}

void side_band_exit(struct side_band *side_band, const struct event *exit)
{
	struct process *process = hash_map_get(&side_band->processes, exit->pid);

	if (!process || !hash_map_find(&process->threads, exit->tid))
		return;
	if (exit->tid == exit->pid) {
		process->has_exited = true;
	} else {
		free(hash_map_remove(&process->threads, exit->tid));
		write_task(side_band->records, exit, PERF_RECORD_EXIT, exit->tid);
	}
	/* perf finds the mappings through the first thread, so that one goes last. */
	if (process->has_exited && process->threads.count == 1) {
		write_task(side_band->records, exit, PERF_RECORD_EXIT, exit->pid);
		process_clear(process);
		free(hash_map_remove(&side_band->processes, exit->pid));
	}
}

static bool forget_if_idle(struct hash_entry *entry, void *now)
{
	struct process *process = entry->pointer;
	/* A process with no user frames was probably sampled after its exit record. */
	bool is_gone = process->has_exited || !process->ranges.ranges.count;

	if (process->last_time + (is_gone ? EXITED_PROCESS_LIFE : IDLE_PROCESS_LIFE) >
	    *(uint64_t *)now)
		return false;
	process_clear(process);
	free(process);
	return true;
}

void side_band_sweep(struct side_band *side_band, uint64_t now)
{
	hash_map_remove_if(&side_band->processes, forget_if_idle, &now);
}

static struct error *announce_cgroup(struct side_band *side_band, const struct event *event)
{
	const struct sample *sample = &event->sample;

	if (!sample->cgroup || hash_map_find(&side_band->cgroups, sample->cgroup_id))
		return NULL;
	if (side_band->cgroups.count >= MAX_REMEMBERED)
		hash_map_deinit(&side_band->cgroups);
	TRY_ALLOC(hash_map_insert(&side_band->cgroups, sample->cgroup_id));
	struct buffer *out = record_begin(side_band->records, PERF_RECORD_CGROUP, 0);
	struct event shared = dated_back(side_band, *event);

	buffer_u64(out, sample->cgroup_id);
	buffer_printf(out, "%.4095s%c", sample->cgroup, '\0');
	side_band_end_record(side_band->records, &shared, 0, 0);
	return NULL;
}

/* Mappings. */

/* A range with no module hides whatever was there. */
static void write_mapping(struct record_buffer *records, const struct event *event,
			  const struct perf_range *range, bool is_kernel)
{
	static const struct recorded_module nothing = { .perf_path = "//anon" };
	const struct recorded_module *module = range->module ? &range->module->recorded : &nothing;
	const struct build_id *id = &module->perf_id;
	uint16_t misc = (is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER) |
			(id->size ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0);
	struct buffer *out = record_begin(records, PERF_RECORD_MMAP2, misc);
	uint8_t identity[4 + BUILD_ID_MAX] = { id->size };
	const char *anchor = "";
	uint64_t offset = range->start - range->bias;

	/* perf follows a kernel that has moved by the symbol at its start. 0 means unknown. */
	if (is_kernel && strcmp(module->perf_path, PERF_KERNEL_PATH) == 0) {
		anchor = "_text";
		kallsyms_text_start(&anchor);
		if (module->module.unnamed_cause == UNNAMED_KERNEL_HIDDEN)
			offset = 0;
	}
	buffer_u32(out, is_kernel ? KERNEL_PID : event->pid);
	buffer_u32(out, is_kernel ? 0 : event->pid);
	buffer_u64(out, range->start);
	buffer_u64(out, range->end - range->start);
	buffer_u64(out, offset);
	memcpy(identity + 4, id->bytes, id->size);
	buffer_append(out, identity, sizeof(identity));
	buffer_u32(out, range->module ? PROT_READ | PROT_EXEC : PROT_NONE);
	buffer_u32(out, MAP_PRIVATE);
	buffer_printf(out, "%s%s%c", module->perf_path, anchor, '\0');
	side_band_end_record(records, event, 0, module->number);
}

static struct error *announce_program(struct side_band *side_band, const struct event *event,
				      const struct frame *frame)
{
	const struct symbol *symbol = frame->site->symbol;
	uint64_t start = frame->address - (frame->site->offset - symbol->offset);

	if (side_band->kernel_programs.count >= MAX_REMEMBERED)
		hash_map_free_all(&side_band->kernel_programs);
	struct hash_entry *entry = hash_map_insert(&side_band->kernel_programs, start);

	TRY_ALLOC(entry);
	if (entry->pointer && strcmp(entry->pointer, symbol->name) == 0)
		return NULL;
	/* Dated back, a replacement would take the old program's samples. */
	struct event shared = entry->pointer ? *event : dated_back(side_band, *event);

	/* Unregister the program that was here, if any, then register this one. */
	for (int flags = entry->pointer ? PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER : 0; flags >= 0;
	     flags--) {
		struct buffer *out = record_begin(side_band->records, PERF_RECORD_KSYMBOL, 0);

		buffer_u64(out, start);
		buffer_u32(out, symbol->size);
		buffer_u16(out, PERF_RECORD_KSYMBOL_TYPE_BPF);
		buffer_u16(out, flags);
		buffer_printf(out, "%.255s%c", symbol->name, '\0');
		side_band_end_record(side_band->records, &shared, 0, 0);
	}
	free(entry->pointer);
	TRY_ALLOC(entry->pointer = strdup(symbol->name));
	return NULL;
}

static struct error *announce_kernel_frame(struct side_band *side_band, const struct event *event,
					   const struct frame *frame)
{
	if (!frame->mapping || !frame->site->module)
		return frame->site->symbol ? announce_program(side_band, event, frame) : NULL;
	struct catalog_module *module =
		hash_map_get(&side_band->kernel_mappings, frame->mapping->id);

	if (!module) {
		TRY_ALLOC(module = catalog_module_of(side_band->catalog, frame->site->module,
						     frame->mapping->start));
		TRY_ALLOC(hash_map_put(&side_band->kernel_mappings, frame->mapping->id, module));
		struct perf_range range = { .start = frame->mapping->start,
					    .end = frame->mapping->end,
					    .bias = frame->address - frame->site->offset,
					    .module = module };
		struct event shared = dated_back(side_band, *event);

		write_mapping(side_band->records, &shared, &range, true);
	}
	return frame->site->symbol
		       ? catalog_add_symbol(side_band->catalog, module, frame->site->symbol)
		       : NULL;
}

static inline uint64_t owner_of(const struct site *site)
{
	if (!site->module)
		return NO_OWNER;
	if (!site->symbol || site->module->kind != MODULE_JIT)
		return site->module->id;
	return METHOD_OWNER | site->symbol->id;
}

static struct error *place_method(struct side_band *side_band, struct process *process,
				  const struct frame *frame, struct perf_range *range)
{
	struct symbol symbol = *frame->site->symbol;

	/* A map can claim any size. So that offsets last, place a huge method site by site. */
	if (symbol.size > LARGEST_METHOD)
		symbol = (struct symbol){ .offset = frame->site->offset,
					  .size = 1,
					  .name = symbol.name };
	uint64_t key[] = { range->owner, symbol.offset };
	struct hash_entry *index =
		hash_map_insert_bytes(&process->method_indexes, key, sizeof(key));

	TRY_ALLOC(index);
	if (!index->number) {
		struct placed_method method;

		TRY_ALLOC(method.module =
				  catalog_add_method(side_band->catalog, frame->site->module,
						     &symbol, &method.offset));
		TRY_ALLOC(vector_push(&process->methods, method));
		index->number = process->methods.count;
	}
	const struct placed_method *method = &process->methods.items[index->number - 1];

	range->start = frame->address - (frame->site->offset - symbol.offset);
	range->end = range->start + symbol.size;
	range->bias = range->start - method->offset;
	range->module = method->module;
	return NULL;
}

static struct error *add_range(struct side_band *side_band, struct process *process,
			       const struct event *event, uint64_t address,
			       struct perf_range *range)
{
	TRY_ALLOC(perf_ranges_insert(&process->ranges, address, range));
	write_mapping(side_band->records, event, range, false);
	return NULL;
}

/* With `is_narrow`, maps only the frame's own byte. */
static struct error *map_frame(struct side_band *side_band, struct process *process,
			       const struct event *event, const struct frame *frame, bool is_narrow)
{
	struct perf_range range = { .owner = owner_of(frame->site) };

	if (range.owner & METHOD_OWNER) {
		TRY(place_method(side_band, process, frame, &range));
	} else if (range.owner != NO_OWNER) {
		range.start = frame->mapping->start;
		range.end = frame->mapping->end;
		range.bias = frame->address - frame->site->offset;
		TRY_ALLOC(range.module = catalog_module_of(side_band->catalog, frame->site->module,
							   frame->mapping->start));
	}
	if (is_narrow || frame->address < range.start || frame->address >= range.end) {
		range.start = frame->address;
		range.end = frame->address + 1;
	}
	return add_range(side_band, process, event, frame->address, &range);
}

static struct frame frame_at(const struct sample *sample, uint32_t index)
{
	return (struct frame){ sample->addresses[index], stack_site(&sample->stack, index),
			       sample->mappings[index] };
}

static struct error *announce_kernel_frames(struct side_band *side_band, const struct event *event)
{
	for (uint32_t i = 0; i < event->sample.kernel_depth; i++) {
		uint32_t *is_written = memo_for_site(&side_band->sites, &event->sample.stack, i);
		struct frame frame = frame_at(&event->sample, i);

		TRY_ALLOC(is_written);
		if (!*is_written)
			TRY(announce_kernel_frame(side_band, event, &frame));
		*is_written = true;
	}
	return NULL;
}

/* Whether a reader who finds the frame's address in `range`, which may be NULL, gets it right. */
static bool explains(const struct perf_range *range, const struct frame *frame)
{
	uint64_t owner = owner_of(frame->site);

	if (!range)
		return owner == NO_OWNER;
	return range->owner == owner && (owner == NO_OWNER || owner & METHOD_OWNER ||
					 range->bias == frame->address - frame->site->offset);
}

/* Then all other frames in that mapping are explained too, as they have the same module. */
static bool holds_whole_file_mapping(const struct perf_range *range, const struct frame *frame)
{
	const struct mapping *mapping = frame->mapping;

	return range && mapping && mapping->module->unnamed_cause != UNNAMED_JIT &&
	       range->owner == mapping->module->id && range->start <= mapping->start &&
	       range->end >= mapping->end;
}

/* Counts the frames that readers would have got wrong in `corrections`. */
static struct error *map_user_frames(struct side_band *side_band, struct process *process,
				     const struct event *event, bool is_narrow, size_t *corrections)
{
	const struct sample *sample = &event->sample;
	const struct perf_range *range = NULL;
	const struct mapping *explained = NULL; /* a file's mapping, all of which `range` holds */

	for (uint32_t i = sample->kernel_depth; i < sample->depth; i++) {
		uint32_t *is_written = memo_for_site(&side_band->sites, &sample->stack, i);

		TRY_ALLOC(is_written);
		if (*is_written && explained && sample->mappings[i] == explained)
			continue;
		struct frame frame = frame_at(sample, i);

		range = perf_ranges_find(&process->ranges, frame.address);
		if (!explains(range, &frame)) {
			TRY(map_frame(side_band, process, event, &frame, is_narrow));
			range = perf_ranges_find(&process->ranges, frame.address);
			++*corrections;
		}
		if (!*is_written && frame.site->symbol && !(range->owner & METHOD_OWNER))
			TRY(catalog_add_symbol(side_band->catalog, range->module,
					       frame.site->symbol));
		if (!*is_written && frame.site->function_offset)
			TRY(catalog_add_unnamed_site(side_band->catalog, range->module,
						     frame.site));
		*is_written = true;
		explained = holds_whole_file_mapping(range, &frame) ? frame.mapping : NULL;
	}
	return NULL;
}

static struct error *map_truncated_root(struct side_band *side_band, struct process *process,
					const struct event *event)
{
	const struct perf_range *known = perf_ranges_find(&process->ranges, TRUNCATED_ADDRESS);
	struct perf_range range = { .start = TRUNCATED_ADDRESS,
				    .end = TRUNCATED_ADDRESS + 1,
				    .owner = TRUNCATED_OWNER };

	if (known && known->owner == TRUNCATED_OWNER)
		return NULL;
	TRY_ALLOC(range.module = catalog_truncated_module(side_band->catalog));
	return add_range(side_band, process, event, TRUNCATED_ADDRESS, &range);
}

struct error *side_band_prepare(struct side_band *side_band, const struct event *event)
{
	const struct sample *sample = &event->sample;
	struct process *process = process_of(side_band, event);
	size_t corrections = 0;

	TRY_ALLOC(process);
	if (event->tid != event->pid)
		TRY(announce_thread(side_band, process, event, event->pid, sample->process_name));
	TRY(announce_thread(side_band, process, event, event->tid, sample->thread_name));
	TRY(announce_cgroup(side_band, event));
	TRY(announce_kernel_frames(side_band, event));
	TRY(map_user_frames(side_band, process, event, false, &corrections));
	/* A mapping made for one frame can cover another frame of the same stack. */
	if (corrections)
		TRY(map_user_frames(side_band, process, event, true, &corrections));
	return sample->truncation ? map_truncated_root(side_band, process, event) : NULL;
}
