#include "pipeline/requests/process.h"

#include "pipeline/managed/copy_walk.h"

/* Between looks for names that a process did not have at the last. */
#define NAMES_INTERVAL (100 * MILLISECOND)
#define MISSING_NAMES_INTERVAL SECOND
#define MAX_NAMES_COST 1024
#define NAMES_MEMORY (sizeof(struct key_names) + (size_t)MAX_KEY_NAMES * LABEL_KEY_LIMIT)

struct labelled_process *labelled_process_create(struct target *target)
{
	struct labelled_process *process = target ? calloc(1, sizeof(*process)) : NULL;

	if (process)
		process->target = target;
	else
		target_release(target);
	return process;
}

static void uninstall(struct labelled_process *process, struct walker_store *store)
{
	if (process->is_installed)
		walker_store_remove(store, WALKER_LABELS_KEY | process->target->pid);
	process->is_installed = false;
}

void labelled_process_destroy(struct labelled_process *process, struct walker_store *store)
{
	if (!process)
		return;
	uninstall(process, store);
	if (process->names) {
		key_names_deinit(process->names);
		share_return_memory(&process->target->share, NAMES_MEMORY);
	}
	free(process->names);
	vector_deinit(&process->unread);
	target_release(process->target);
	free(process);
}

void labelled_process_add_source(struct labelled_process *process,
				 const struct label_source *source)
{
	for (uint32_t i = 0; i < process->source_count; i++) {
		if (process->sources[i].extent.start == source->extent.start)
			return;
	}
	if (process->source_count == MAX_LABEL_SOURCES) {
		target_report(process->target,
			      target_error_create(0,
						  "more than %d of its files have thread labels, "
						  "and the others' are read only if they share "
						  "one otel_thread_ctx_v1 with those",
						  MAX_LABEL_SOURCES));
		return;
	}
	process->sources[process->source_count++] = *source;
	process->is_outdated = true;
}

void labelled_process_drop_replaced(struct labelled_process *process, const struct mapping *mapping)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < process->source_count; i++) {
		const struct label_source *source = &process->sources[i];

		if (source->module == mapping->module->id || source->extent.start >= mapping->end ||
		    source->extent.end <= mapping->start)
			process->sources[count++] = *source;
	}
	process->is_outdated |= count != process->source_count;
	process->source_count = count;
}

static bool has_names(struct labelled_process *process)
{
	struct share *share = &process->target->share;

	if (!process->names && share_take_memory(share, NAMES_MEMORY) &&
	    !(process->names = calloc(1, sizeof(*process->names))))
		share_return_memory(share, NAMES_MEMORY);
	return process->names;
}

void labelled_process_inherit(struct labelled_process *child, const struct labelled_process *parent)
{
	memcpy(child->sources, parent->sources, sizeof(child->sources));
	memcpy(child->serials, parent->serials, sizeof(child->serials));
	child->source_count = parent->source_count;
	child->library = parent->library;
	child->has_library = parent->has_library;
	child->is_outdated = true;
	/* A child has its parent's records, but not the mapping with their names. */
	if (parent->names && has_names(child))
		key_names_copy(child->names, parent->names);
}

static bool can_locate(struct labelled_process *process, const struct label_source *source)
{
	struct target *target = process->target;

	if (!thread_local_needs_c_library(&source->variable) || process->has_library)
		return true;
	if (!share_has_time(&target->share))
		return false;
	share_begin_work(&target->share);

	OWNED(target_error) error = c_library_find(&(struct memory){ target }, &process->library);

	share_end_work(&target->share);
	return process->has_library = !error;
}

static const struct label_source *go_source(const struct labelled_process *process)
{
	for (uint32_t i = 0; i < process->source_count; i++) {
		if (process->sources[i].go.offset)
			return &process->sources[i];
	}
	return NULL;
}

void labelled_process_install(struct labelled_process *process, struct walker_store *store)
{
	struct walker walker = {};

	if (!store) {
		process->is_outdated = false;
		return;
	}
	if (go_source(process))
		walker_emit_go_labels(&walker, go_source(process)->go);
	process->is_outdated = false;
	for (uint32_t i = 0; i < process->source_count; i++) {
		const struct label_source *source = &process->sources[i];

		if (!can_locate(process, source))
			process->is_outdated = true;
		else if (source->has_variable)
			walker_emit_thread_context(&walker, &process->library, &source->variable,
						   1 + 2 * i);
	}
	uninstall(process, store);
	if (!walker.count)
		return;
	walker_link(&walker);

	uint32_t serial = walker_store_add(store, WALKER_LABELS_KEY | process->target->pid,
					   walker.operations, walker.parameters, 0);

	process->is_installed = serial;
	process->lacks_room = !serial;
	process->is_outdated |= !serial;
	if (!serial)
		return;
	memmove(process->serials + 1, process->serials, sizeof(process->serials) - sizeof(serial));
	process->serials[0] = serial;
}

static bool is_own_serial(const struct labelled_process *process, uint32_t serial)
{
	for (size_t i = 0; i < ARRAY_SIZE(process->serials); i++) {
		if (process->serials[i] == serial)
			return true;
	}
	return false;
}

/* Where a thread has the variable does not change, so that can be worked out after the sample. */
static bool is_guess_right(struct labelled_process *process, const struct managed_frame *frame)
{
	CLEANUP(vector_deinit) managed_frame_vector places = {};
	struct share *share = &process->target->share;

	for (uint32_t i = 0; i < process->source_count && share_has_time(share); i++) {
		const struct label_source *source = &process->sources[i];
		struct walker walker = {};

		if (!source->has_variable ||
		    (thread_local_needs_c_library(&source->variable) && !process->has_library))
			continue;
		walker_emit_thread_context_address(&walker, &process->library, &source->variable,
						   frame->anchor);
		walker_link(&walker);
		share_begin_work(share);
		walk_memory(&walker, &(struct memory){ process->target }, &places);
		share_end_work(share);
	}
	vector_for_each(place, &places) {
		if (place->method == frame->method)
			return true;
	}
	return false;
}

/* False if it is too soon to look again, or if that brought nothing. */
static bool refresh_names(struct labelled_process *process, uint64_t time)
{
	struct share *share = &process->target->share;

	if (time < process->next_names_time || !share_has_time(share) || !has_names(process))
		return false;
	struct key_names *names = process->names;
	uint32_t count = names->count;

	share_begin_work(share);
	key_names_refresh(names, &(struct memory){ process->target, .cost_limit = MAX_NAMES_COST });
	share_end_work(share);
	if (names->count <= count)
		process->next_names_time =
			time + (names->header ? NAMES_INTERVAL : MISSING_NAMES_INTERVAL);
	return names->count > count;
}

static struct cursor kept_bytes(const struct memory *memory, uint64_t address, size_t size)
{
	struct cursor kept = memory_find_kept(memory, address);

	return cursor_over(kept.data, min_u64(kept.size, size));
}

static void read_record(struct labelled_process *process, struct cursor record, uint64_t time,
			struct label_list *out)
{
	static const struct key_names none;

	label_list_add_record(out, record, process->names ?: &none);
	if (!out->lacks_names || !refresh_names(process, time))
		return;
	out->lacks_names = false;
	label_list_add_record(out, record, process->names);
}

/*
 * The kernel cannot read a constant on a page that the process has never touched. Those never
 * change, so they can be read later, into `spare`.
 */
static bool read_go_string(const struct label_source *source, struct memory *memory,
			   uint64_t address, size_t size, void *spare, struct cursor *out)
{
	struct share *share = &memory->target->share;

	*out = kept_bytes(memory, address, size);
	if (out->size == size)
		return true;
	if (!extent_holds(source->extent, address) || !share_has_time(share))
		return false;
	share_begin_work(share);
	bool is_read = memory_read(memory, address, spare, size);

	share_end_work(share);
	*out = cursor_over(spare, size);
	return is_read;
}

static void read_go_label(const struct label_source *source, struct memory *memory,
			  const struct managed_frame *frame, struct label_list *out)
{
	char spares[2][WALKER_KEPT_BLOCK];
	struct cursor key;
	struct cursor value;

	if (frame->flags & EMITTED_TOO_MANY)
		out->is_cut = true;
	else if (read_go_string(source, memory, frame->check,
				min_u64(frame->position >> 16, sizeof(*spares)), spares[0], &key) &&
		 read_go_string(source, memory, frame->anchor,
				min_u64(frame->position & 0xffff, sizeof(*spares)), spares[1],
				&value))
		label_list_add(out, key, value);
}

void labelled_process_read(struct labelled_process *process, const struct event *event,
			   struct label_list *out)
{
	const struct managed_stack *emitted = event->sample.thread_labels;
	const struct label_source *go = go_source(process);
	struct memory memory = { process->target,
				 .kept = cursor_over(emitted->kept, emitted->kept_size) };
	/* The shared walker, or one from before an exec or for the pid's last owner. */
	bool is_guess = !is_own_serial(process, emitted->serial);

	for (const struct managed_frame *frame = emitted->frames;
	     frame < emitted->frames + emitted->count; frame++) {
		if (go && frame->flags & go->go.layout && frame->method == go->go.offset) {
			read_go_label(go, &memory, frame, out);
		} else if (frame->flags & EMITTED_RECORD &&
			   (!is_guess || is_guess_right(process, frame))) {
			read_record(process, kept_bytes(&memory, frame->check, frame->position),
				    event->time, out);
			return;
		}
	}
}
