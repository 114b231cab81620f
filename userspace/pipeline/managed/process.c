#include "pipeline/managed/process.h"

#include <errno.h>

#define MAX_TYPE_NAMES 4096
#define MIN_RETRY_INTERVAL (2 * MILLISECOND)
#define MAX_RETRY_INTERVAL (250 * MILLISECOND)
/* A runtime that has run generated code for this long is not starting, but unknown. */
#define START_TIME SECOND
/* About 50 ms of small reads, or 128 MiB of large ones. */
#define MAX_QUESTION_COST 32768
#define MAX_KNOWN_FRAMES 65536
#define KNOWN_FRAME_SIZE 96

struct managed_process *managed_process_create(const struct stack_reader *reader,
					       struct function_table *functions,
					       struct target *target, uint64_t address)
{
	struct managed_process *process =
		target ? calloc(1, sizeof(*process) + reader->state_size) : NULL;

	if (!process) {
		target_release(target);
		return NULL;
	}
	*process = (struct managed_process){ reader, functions, target, .address = address };
	target->reading = READING_STARTING;
	return process;
}

static void forget_frames(struct managed_process *process)
{
	hash_map_deinit(&process->known);
	vector_deinit(&process->addresses);
	share_return_memory(&process->target->share, process->memory);
	process->memory = 0;
}

void managed_process_destroy(struct managed_process *process)
{
	if (!process)
		return;
	forget_frames(process);
	if (process->reader->close)
		process->reader->close(process->state);
	range_map_clear(&process->code);
	buffer_deinit(&process->names.text);
	target_release(process->target);
	free(process->walker);
	hash_map_free_all(&process->type_names);
	free(process);
}

struct memory managed_process_memory(const struct managed_process *process, struct cursor kept)
{
	return (struct memory){ process->target, .kept = kept, .cost_limit = MAX_QUESTION_COST };
}

bool managed_find_image(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t address,
			struct runtime_image *image)
{
	const struct mapping *mapping = symbolizer_find_mapping(symbolizer, pid, time, address);

	*image = (struct runtime_image){ .symbolizer = symbolizer, .pid = pid, .time = time };
	image->file =
		mapping ? symbolizer_module_files(symbolizer, pid, mapping->module, false).file
			: NULL;
	if (!image->file)
		return false;
	/* lld does not start a segment on a page, so a mapping's first bytes may be in none. */
	vector_for_each(segment, &image->file->segments) {
		if (segment->offset + segment->size > mapping->offset &&
		    segment->offset < mapping->offset + (mapping->end - mapping->start)) {
			image->bias = mapping->start - mapping->offset + segment->offset -
				      segment->address;
			return true;
		}
	}
	return false;
}

static void give_up(struct managed_process *process, enum managed_lack lack)
{
	process->target->reading = READING_FAILED;
	process->retry_time = UINT64_MAX;
	process->lack = lack;
}

/* A program may load a runtime long before it starts it, so looks get further apart. */
static void plan_retry(struct managed_process *process)
{
	uint64_t now = clock_now();

	process->first_open_time = process->first_open_time ?: now;
	/* The stream runs behind, and an earlier look has seen all up to its own time. */
	process->retry_time =
		now + min_u64(MIN_RETRY_INTERVAL + (now - process->first_open_time) / 16,
			      MAX_RETRY_INTERVAL);
}

static bool is_file_pending(const struct managed_process *process, uint64_t time)
{
	const struct mapping *mapping = symbolizer_find_mapping(
		process->functions->symbolizer, process->target->pid, time, process->address);

	return mapping && mapping->module->unnamed_cause == UNNAMED_NOT_READ;
}

/* Consumes `error`. */
static void note_failure(struct managed_process *process, struct target_error *error, uint64_t time)
{
	bool is_denied = error->code == EACCES || error->code == EPERM;
	bool is_overdue = process->generated_time && time > process->generated_time + START_TIME;
	bool may_pass = error->code == ENOMEM || (error->code == EAGAIN && !is_overdue);

	if (may_pass || !process->image || !target_is_alive(process->target)) {
		target_error_destroy(error);
		return;
	}
	if (error->code == EAGAIN) {
		target_error_destroy(error);
		error = target_error_create(
			0, "its %s functions are not shown, as its runtime's tables were not found",
			process->functions->runtime);
	}
	give_up(process, is_denied ? LACK_NO_ACCESS : LACK_UNKNOWN_BUILD);
	target_report(process->target, error);
}

/* A type's address can be reused, so an earlier answer serves only once the process is gone. */
const char *managed_process_type_name(struct managed_process *process, uint64_t type)
{
	struct memory memory = managed_process_memory(process, (struct cursor){});
	CLEANUP(buffer_deinit) struct buffer name = {};

	if (process->type_names.count == MAX_TYPE_NAMES)
		hash_map_free_all(&process->type_names);
	struct hash_entry *known = hash_map_insert(&process->type_names, type);

	if (!known || !process->walker || !process->reader->name_type)
		return "";
	if (process->reader->name_type(process->state, &memory, type, &name) &&
	    name.size <= MAX_MANAGED_NAME) {
		free(known->pointer);
		known->pointer = strdup((const char *)name.data);
	}
	return known->pointer ?: "";
}

struct error *managed_process_open(struct managed_process *process, uint64_t time)
{
	struct target *target = process->target;
	struct runtime_image image;

	if (time < process->retry_time || !share_has_time(&target->share))
		return NULL;
	plan_retry(process);
	int denial = target_open_memory(target);

	if (denial == EMFILE || denial == ENFILE || denial == ENOMEM)
		return NULL;
	if (denial && process->reader->is_seldom_needed) {
		process->retry_time = UINT64_MAX;
		process->has_own_names = true;
		return NULL;
	}
	if (denial == ESRCH || !managed_find_image(process->functions->symbolizer, target->pid,
						   time, process->address, &image)) {
		if (denial == ESRCH || !is_file_pending(process, time))
			give_up(process, target_is_alive(target) ? LACK_NO_ACCESS : LACK_EXITED);
		return NULL;
	}
	cleanup_free struct walker *walker = calloc(1, sizeof(*walker));

	TRY_ALLOC(walker);
	if (process->reader->close)
		process->reader->close(process->state);
	memset(process->state, 0, process->reader->state_size);
	share_begin_work(&target->share);

	struct target_error *error =
		denial ? target_error_from_errno(denial,
						 "its %s functions are not shown, as reading its "
						 "memory takes root or CAP_SYS_PTRACE",
						 process->functions->runtime)
		       : process->reader->open(process->state, &image, &(struct memory){ target },
					       walker);

	share_end_work(&target->share);
	if (error) {
		note_failure(process, error, time);
		return NULL;
	}
	target->reading = READING_WORKS;
	walker_link(walker);
	walker->bias = image.bias;
	process->walker = take(walker);
	return NULL;
}

struct error *managed_process_inherit(struct managed_process *process, const struct walker *walker,
				      const void *state, uint64_t bias)
{
	TRY_ALLOC(process->walker = malloc(sizeof(*process->walker)));
	*process->walker = *walker;
	process->walker->bias = bias;
	process->target->reading = READING_WORKS;
	process->lack = LACK_NEW_PROCESS;
	memcpy(process->state, state, process->reader->state_size);
	if (process->reader->move)
		process->reader->move(process->state, bias - walker->bias);
	return NULL;
}

struct error *managed_process_begin_stack(struct managed_process *process, struct cursor kept)
{
	process->kept = kept;
	TRY(function_table_reserve(process->functions));
	if (process->known.count > MAX_KNOWN_FRAMES)
		forget_frames(process);
	if (process->module_id == process->functions->module->id)
		return NULL;
	forget_frames(process);
	process->module_id = process->functions->module->id;
	return function_table_map(process->functions, process->target->pid);
}

static bool describe(struct managed_process *process, const struct managed_frame *frame)
{
	struct share *share = &process->target->share;

	if (!share_has_time(share))
		return false;
	process->names.text.size = process->names.count = 0;
	process->names.variant = NULL;
	share_begin_work(share);

	struct memory memory = managed_process_memory(process, process->kept);
	bool is_named = process->reader->describe(process->state, &memory, frame, &process->names);

	share_end_work(share);
	return is_named && !memory_is_over_limit(&memory) && !process->names.text.failed;
}

static size_t frame_key_size(const struct managed_process *process)
{
	return process->reader->describes_native_frames ? sizeof(struct managed_frame)
							: offsetof(struct managed_frame, anchor);
}

bool managed_process_knows_frame(struct managed_process *process, const struct managed_frame *frame)
{
	return hash_map_find_bytes(&process->known, frame, frame_key_size(process));
}

struct error *managed_process_add_frame(struct managed_process *process,
					const struct managed_frame *frame, u64_vector *out)
{
	const size_t key_size = frame_key_size(process);
	struct hash_entry *known = hash_map_find_bytes(&process->known, frame, key_size);
	u64_vector *addresses = &process->addresses;

	if (known) {
		for (uint32_t i = 0; i < (uint32_t)known->number; i++)
			TRY_ALLOC(vector_push(out, addresses->items[(known->number >> 32) + i]));
		return NULL;
	}
	if (!describe(process, frame)) {
		TRY_ALLOC(vector_push(out, process->functions->start));
		return NULL;
	}
	const char *text = (const char *)process->names.text.data;
	uint32_t count = process->names.count;
	size_t size = KNOWN_FRAME_SIZE + count * sizeof(uint64_t);

	TRY_ALLOC(vector_reserve(out, out->count + count));
	for (uint32_t i = 0; i < count; i++)
		TRY(function_table_add(process->functions, &text, process->names.lines[i],
				       &out->items[out->count++]));
	if (!share_take_memory(&process->target->share, size))
		return NULL;
	process->memory += size;
	TRY_ALLOC(known = hash_map_insert_bytes(&process->known, frame, key_size));
	known->number = (uint64_t)addresses->count << 32 | count;
	for (size_t i = out->count - count; i < out->count; i++)
		TRY_ALLOC(vector_push(addresses, out->items[i]));
	return NULL;
}
