#include "formats/nettrace/heap.h"

#include <errno.h>
#include <inttypes.h>

#include "common/text.h"
#include "formats/nettrace/calls.h"
#include "formats/nettrace/details.h"
#include "formats/nettrace/gc.h"
#include "profile/heap/mono_roots.h"

/* From the runtime's manifest, ClrEtwAll.man. */
enum heap_event_id {
	BULK_ROOT = 16,
	BULK_DEPENDENT_HANDLE = 17,
	BULK_NODE = 18,
	BULK_EDGE = 19,
	BULK_STATIC = 38,
};

enum mono_event_id {
	MONO_ROOT_RANGE = 48,
	MONO_ROOT_RANGE_END = 49,
	MONO_ROOTS = 50,
	MONO_HEAP_START = 51,
	MONO_HEAP_END = 52,
	MONO_OBJECT = 53,
};

#define ROOT_IS_WEAK 0x2

struct snapshot {
	struct heap_builder builder;
	heap_link_vector mono_roots;
	uint64_t first_time;
	uint64_t last_time;
	uint32_t next_index[BULK_EDGE + 1]; /* by event */
	bool is_of_mono;
	bool has_mono_end;
	bool has_gap;
};

struct clr_heap {
	struct nettrace_parser *parser;
	struct heap_choice *choice;
	struct snapshot snapshot;
	bool is_open;         /* events still belong to the last snapshot that began */
	uint64_t latest_time; /* of that snapshot's events, even if it is not the chosen one */
	u64_vector collection_ends;
	u64_vector pause_starts;
	u64_vector pause_ends;
	struct mono_root_ranges ranges;
	struct hash_map type_names; /* -> an id in `names` */
	struct intern_table names;
	struct buffer text;
	uint64_t lost;   /* before the last event */
	uint64_t thread; /* of that event */
	bool has_other_threads;
	struct error *damage;
	const struct heap_type_namer *other_names; /* or NULL */
};

static void snapshot_deinit(struct snapshot *snapshot)
{
	heap_builder_deinit(&snapshot->builder);
	vector_deinit(&snapshot->mono_roots);
	*snapshot = (struct snapshot){};
}

/* The first time that is not before `time`, or UINT64_MAX. Threads write out of order. */
static uint64_t first_from(const u64_vector *times, uint64_t time)
{
	uint64_t first = UINT64_MAX;

	vector_for_each(other, times)
		first = *other >= time ? min_u64(first, *other) : first;
	return first;
}

static void begin_snapshot(struct clr_heap *heap, uint64_t time)
{
	heap->is_open = true;
	if (!heap_choice_takes_next(heap->choice))
		return;
	snapshot_deinit(&heap->snapshot);
	heap->snapshot.first_time = time;
}

/* The chosen snapshot, if the event is part of it. */
static struct snapshot *snapshot_of(struct clr_heap *heap, const struct nettrace_event *event)
{
	heap->latest_time = event->time;
	if (!heap->is_open || !heap_choice_is_current(heap->choice))
		return NULL;
	heap->snapshot.last_time = event->time;
	return &heap->snapshot;
}

static struct error *name_type(struct clr_heap *heap, uint64_t type, const char *name)
{
	uint32_t id = intern_string(&heap->names, name);
	struct hash_entry *entry = hash_map_insert(&heap->type_names, type);

	TRY_ALLOC(entry && id != INTERN_FAILED);
	entry->number = id;
	return NULL;
}

static const char *type_name(const void *context, uint64_t type)
{
	const struct clr_heap *heap = context;
	const struct hash_entry *entry = hash_map_find(&heap->type_names, type);

	if (!entry && heap->other_names)
		return heap->other_names->name(heap->other_names->context, type);
	return entry ? intern_get(&heap->names, entry->number) : NULL;
}

static struct error *add_types(struct clr_heap *heap, struct cursor *payload)
{
	uint32_t count = cursor_u32(payload);

	for (cursor_u16(payload); count && !payload->failed; count--) {
		struct clr_type type = clr_type_read(payload, &heap->text);

		if (*type.name && !payload->failed)
			TRY(name_type(heap, type.id, type.name));
	}
	return NULL;
}

static struct error *add_root(struct heap_builder *builder, struct nettrace_event *event)
{
	static const char *const groups[] = { "[local vars]", "[finalizer queue]", "[handles]" };
	uint64_t object = nettrace_read_pointer(event, &event->payload);
	uint8_t kind = cursor_u8(&event->payload);
	uint32_t flags = cursor_u32(&event->payload);

	nettrace_read_pointer(event, &event->payload);
	if (flags & ROOT_IS_WEAK)
		return NULL;
	return heap_builder_add_root(
		builder, kind < ARRAY_SIZE(groups) ? groups[kind] : "[other roots]", NULL, object);
}

/* The runtime tells the field's name and the type of its value, but not the class that has it. */
static struct error *add_static(struct clr_heap *heap, struct heap_builder *builder,
				struct cursor *payload)
{
	cursor_u64(payload); /* the root's id */
	uint64_t object = cursor_u64(payload);

	cursor_bytes(payload, sizeof(uint64_t) + sizeof(uint32_t)); /* the type, and flags */
	return heap_builder_add_root(builder, HEAP_STATICS, text_read_utf16(payload, &heap->text),
				     object);
}

static struct error *add_entry(struct clr_heap *heap, struct heap_builder *builder,
			       struct nettrace_event *event)
{
	struct cursor *payload = &event->payload;

	if (event->id == BULK_ROOT)
		return add_root(builder, event);
	if (event->id == BULK_STATIC)
		return add_static(heap, builder, payload);
	uint64_t address = nettrace_read_pointer(event, payload);

	if (event->id == BULK_EDGE) {
		cursor_u32(payload); /* the field, which is always 0 */
		return heap_builder_add_reference(builder, address);
	}
	if (event->id == BULK_DEPENDENT_HANDLE) {
		uint64_t value = nettrace_read_pointer(event, payload);

		nettrace_read_pointer(event, payload);
		return heap_builder_add_link(builder, address, value);
	}
	uint64_t size = cursor_u64(payload);
	uint64_t type = cursor_u64(payload);
	uint64_t reference_count = cursor_u64(payload);

	return payload->failed
		       ? NULL
		       : heap_builder_add_object(builder, address, type, size, reference_count);
}

/* No event marks a snapshot's start. It is the first of these after a collection has ended. */
static struct error *add_bulk(struct clr_heap *heap, struct nettrace_event *event)
{
	struct cursor *payload = &event->payload;
	uint32_t index = event->id == BULK_STATIC ? 0 : cursor_u32(payload);
	uint32_t count = cursor_u32(payload);

	if (!heap->is_open || first_from(&heap->collection_ends, heap->latest_time) < event->time)
		begin_snapshot(heap, event->time);

	struct snapshot *snapshot = snapshot_of(heap, event);

	if (!snapshot)
		return NULL;
	if (event->id == BULK_STATIC)
		cursor_u64(payload); /* the domain */
	else
		snapshot->has_gap |= index != snapshot->next_index[event->id]++;
	for (cursor_u16(payload); count && !payload->failed; count--)
		TRY(add_entry(heap, &snapshot->builder, event));
	snapshot->has_gap |= payload->failed;
	return NULL;
}

static struct error *add_time(u64_vector *times, const struct nettrace_event *event)
{
	TRY_ALLOC(vector_push(times, event->time));
	return NULL;
}

static struct error *add_runtime_event(struct clr_heap *heap, struct nettrace_event *event)
{
	switch (event->id) {
	case BULK_TYPE:
		return add_types(heap, &event->payload);
	case BULK_ROOT:
	case BULK_DEPENDENT_HANDLE:
	case BULK_NODE:
	case BULK_EDGE:
	case BULK_STATIC:
		return add_bulk(heap, event);
	case GC_END:
		return add_time(&heap->collection_ends, event);
	case GC_SUSPEND_BEGIN:
		return add_time(&heap->pause_starts, event);
	case GC_RESTART_END:
		return add_time(&heap->pause_ends, event);
	default:
		return NULL;
	}
}

static struct error *add_mono_object(struct snapshot *snapshot, struct cursor *payload)
{
	uint64_t address = cursor_u64(payload);
	uint64_t vtable = cursor_u64(payload);
	uint64_t size = cursor_u64(payload);

	cursor_u8(payload); /* the generation */
	uint32_t count = cursor_u32(payload);

	if (!payload->failed)
		TRY(heap_builder_add_part(&snapshot->builder, address, vtable, size, count));
	for (; count && !payload->failed; count--) {
		cursor_u32(payload); /* the field's offset */
		TRY(heap_builder_add_reference(&snapshot->builder, cursor_u64(payload)));
	}
	return NULL;
}

static struct error *add_mono_roots(struct snapshot *snapshot, struct cursor *payload)
{
	for (uint32_t count = cursor_u32(payload); count && !payload->failed; count--) {
		struct heap_link root = { .to = cursor_u64(payload) };

		root.from = cursor_u64(payload);
		TRY_ALLOC(vector_push(&snapshot->mono_roots, root));
	}
	return NULL;
}

static struct error *add_mono_range(struct clr_heap *heap, struct nettrace_event *event)
{
	struct cursor *payload = &event->payload;
	struct mono_root_range range = { cursor_u64(payload), .time = event->time };

	if (event->id == MONO_ROOT_RANGE) {
		range.size = cursor_u64(payload);
		range.source = cursor_u8(payload);
		range.key = cursor_u64(payload);
	}
	return mono_root_ranges_add(&heap->ranges, range);
}

static struct error *add_mono_event(struct clr_heap *heap, struct nettrace_event *event)
{
	struct cursor *payload = &event->payload;

	if (event->id == MONO_ROOT_RANGE || event->id == MONO_ROOT_RANGE_END)
		return add_mono_range(heap, event);
	if (event->id == MONO_VTABLE_NAME) {
		uint64_t vtable = cursor_u64(payload);

		cursor_bytes(payload, 2 * sizeof(uint64_t)); /* the class and the module */
		return name_type(heap, vtable, text_read_utf16(payload, &heap->text));
	}
	if (event->id == MONO_HEAP_START)
		begin_snapshot(heap, event->time);

	struct snapshot *snapshot = event->id >= MONO_ROOTS && event->id <= MONO_OBJECT
					    ? snapshot_of(heap, event)
					    : NULL;

	heap->is_open &= event->id != MONO_HEAP_END;
	if (!snapshot)
		return NULL;
	snapshot->is_of_mono = true;
	snapshot->has_mono_end = event->id == MONO_HEAP_END;
	if (event->id == MONO_ROOTS)
		TRY(add_mono_roots(snapshot, payload));
	if (event->id == MONO_OBJECT)
		TRY(add_mono_object(snapshot, payload));
	snapshot->has_gap |= payload->failed;
	return NULL;
}

static struct error *add_event(void *context, struct nettrace_event *event)
{
	struct clr_heap *heap = context;

	heap->lost += nettrace_parser_take_lost(heap->parser);
	heap->has_other_threads |= heap->thread && heap->thread != event->thread;
	heap->thread = event->thread;
	if (event->provider == NETTRACE_RUNTIME)
		return add_runtime_event(heap, event);
	return event->provider == NETTRACE_MONO_PROFILER ? add_mono_event(heap, event) : NULL;
}

struct error *clr_heap_create(struct heap_choice *choice, struct clr_heap **out)
{
	OWNED(clr_heap) heap = calloc(1, sizeof(*heap));

	TRY_ALLOC(heap);
	heap->choice = choice;
	TRY(nettrace_parser_create(add_event, heap, &heap->parser));
	*out = take(heap);
	return NULL;
}

void clr_heap_destroy(struct clr_heap *heap)
{
	if (!heap)
		return;
	nettrace_parser_destroy(heap->parser);
	snapshot_deinit(&heap->snapshot);
	vector_deinit(&heap->collection_ends);
	vector_deinit(&heap->pause_starts);
	vector_deinit(&heap->pause_ends);
	mono_root_ranges_deinit(&heap->ranges);
	hash_map_deinit(&heap->type_names);
	intern_table_deinit(&heap->names);
	buffer_deinit(&heap->text);
	error_destroy(heap->damage);
	free(heap);
}

/* Damage after the start of a snapshot leaves a part of it to show. */
static struct error *keep_damage(struct clr_heap *heap, struct error *error)
{
	if (!error || error->code != EBADMSG || !heap->choice->count)
		return error;
	heap->damage = error;
	return NULL;
}

struct error *clr_heap_feed(struct clr_heap *heap, const void *bytes, size_t size)
{
	return keep_damage(heap, nettrace_parser_feed(heap->parser, bytes, size));
}

bool clr_heap_has_ended(const struct clr_heap *heap)
{
	const struct snapshot *snapshot = &heap->snapshot;

	return snapshot->is_of_mono
		       ? snapshot->has_mono_end
		       : heap->choice->count && first_from(&heap->collection_ends,
							   snapshot->last_time) != UINT64_MAX;
}

static uint64_t find_pause(const struct clr_heap *heap)
{
	uint64_t end = first_from(&heap->pause_ends, heap->snapshot.last_time);
	uint64_t start = 0;

	vector_for_each(time, &heap->pause_starts)
		start = *time <= heap->snapshot.first_time ? max_u64(start, *time) : start;
	return start && end != UINT64_MAX && end > start ? end - start : 0;
}

struct error *clr_heap_finish(struct clr_heap *heap, const struct heap_type_namer *other_names,
			      struct heap_graph *graph)
{
	struct snapshot *snapshot = &heap->snapshot;
	struct heap_graph *built = &snapshot->builder.graph;
	struct heap_type_namer namer = { type_name, heap };

	heap->other_names = other_names;
	TRY(keep_damage(heap, nettrace_parser_finish(heap->parser)));

	const struct nettrace_header *header = nettrace_parser_header(heap->parser);
	/* A browser's only thread may lose an event as the session stops, after the snapshot's end.
	 */
	bool is_past_end = !heap->has_other_threads && clr_heap_has_ended(heap);
	uint64_t lost = heap->lost + (is_past_end ? 0 : nettrace_parser_take_lost(heap->parser));

	if (!heap_choice_was_met(heap->choice))
		return NULL;
	if (lost)
		heap_graph_note_shortfall(
			built, "the runtime dropped %" PRIu64 " events when its buffer was full",
			lost);
	if (heap->damage)
		heap_graph_note_shortfall(built, "%s", heap->damage->message);
	if (snapshot->has_gap || !clr_heap_has_ended(heap))
		heap_graph_note_shortfall(built, "some of the runtime's events are missing");
	built->pid = header->pid;
	built->wall_time =
		header->wall_time ? header->wall_time + snapshot->first_time - header->time : 0;
	built->pause = find_pause(heap);
	TRY(mono_roots_add(&heap->ranges, &snapshot->mono_roots, snapshot->last_time, &namer,
			   &snapshot->builder));
	return heap_builder_finish(&snapshot->builder, &namer, graph);
}

static struct error *feed(void *heap, const void *bytes, size_t size)
{
	return clr_heap_feed(heap, bytes, size);
}

struct error *nettrace_read_heap(struct reader_input *input, struct heap_choice *choice,
				 struct heap_graph *graph)
{
	OWNED(clr_heap) heap = NULL;

	TRY(clr_heap_create(choice, &heap));
	TRY(reader_feed(input, feed, heap));
	return clr_heap_finish(heap, NULL, graph);
}
