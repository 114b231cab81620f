#include "formats/mlpd/heap.h"

#define GENERATION_VERSION 16

void mlpd_heap_deinit(struct mlpd_heap *heap)
{
	heap_builder_deinit(&heap->builder);
	vector_deinit(&heap->roots);
	mono_root_ranges_deinit(&heap->ranges);
}

static void begin_shot(struct mlpd_heap *heap, const struct mlpd_buffer_header *state)
{
	heap->is_open = heap_choice_takes_next(heap->choice);
	if (!heap->is_open)
		return;
	heap_builder_deinit(&heap->builder);
	heap->roots.count = 0;
	heap->thread = state->thread;
	heap->start_time = state->time;
	heap->end_time = heap->pause_end = 0;
}

static bool is_in_shot(const struct mlpd_heap *heap, const struct mlpd_buffer_header *state)
{
	return heap->is_open && heap->thread == state->thread;
}

static struct error *add_object(struct mlpd_heap *heap, uint8_t version,
				const struct mlpd_buffer_header *state, struct cursor *fields)
{
	uint64_t address = mlpd_read_object(state, fields);
	uint64_t type = state->pointer_base + cursor_sleb128(fields);
	uint64_t size = cursor_uleb128(fields);

	if (version >= GENERATION_VERSION)
		cursor_u8(fields);
	uint64_t count = cursor_uleb128(fields);

	if (is_in_shot(heap, state) && !fields->failed)
		TRY(heap_builder_add_part(&heap->builder, address, type, size, count));
	for (; count && !fields->failed; count--) {
		cursor_uleb128(fields); /* the field's offset */
		uint64_t target = mlpd_read_object(state, fields);

		if (is_in_shot(heap, state))
			TRY(heap_builder_add_reference(&heap->builder, target));
	}
	return NULL;
}

static struct error *add_roots(struct mlpd_heap *heap, const struct mlpd_buffer_header *state,
			       struct cursor *fields)
{
	for (uint64_t count = cursor_uleb128(fields); count && !fields->failed; count--) {
		struct heap_link root = { state->pointer_base + cursor_sleb128(fields) };

		root.to = mlpd_read_object(state, fields);
		TRY_ALLOC(!is_in_shot(heap, state) || vector_push(&heap->roots, root));
	}
	return NULL;
}

static struct error *add_range(struct mlpd_heap *heap, enum mlpd_event type,
			       const struct mlpd_buffer_header *state, struct cursor *fields)
{
	struct mono_root_range range = { state->pointer_base + cursor_sleb128(fields),
					 .time = state->time };

	if (type == MLPD_HEAP_ROOT_RANGE) {
		range.size = cursor_uleb128(fields);
		range.source = cursor_u8(fields);
		range.key = state->pointer_base + cursor_sleb128(fields);
		range.name = cursor_string(fields);
	}
	return mono_root_ranges_add(&heap->ranges, range);
}

struct error *mlpd_heap_add(struct mlpd_heap *heap, enum mlpd_event type, uint8_t version,
			    const struct mlpd_buffer_header *state, struct cursor *fields)
{
	if (type == MLPD_HEAP_OBJECT)
		return add_object(heap, version, state, fields);
	if (type == MLPD_HEAP_START) {
		begin_shot(heap, state);
	} else if (type == MLPD_HEAP_END && is_in_shot(heap, state)) {
		heap->is_open = false;
		heap->end_time = state->time ?: 1;
	} else if (type != MLPD_HEAP_END) {
		fields->failed |= version < MLPD_VTABLE_VERSION;
		return type == MLPD_HEAP_ROOTS ? add_roots(heap, state, fields)
					       : add_range(heap, type, state, fields);
	}
	return NULL;
}

void mlpd_heap_note_world_runs(struct mlpd_heap *heap, const struct mlpd_buffer_header *state)
{
	if (heap->thread == state->thread && !heap->pause_end && state->time > heap->start_time)
		heap->pause_end = state->time;
}

struct error *mlpd_heap_finish(struct mlpd_heap *heap, const struct heap_type_namer *namer,
			       struct heap_graph *graph)
{
	if (!heap_choice_was_met(heap->choice))
		return NULL;
	if (!heap->end_time)
		heap_graph_note_shortfall(&heap->builder.graph, "it stops before its end");
	heap->builder.graph.pause = heap->pause_end ? heap->pause_end - heap->start_time : 0;
	TRY(mono_roots_add(&heap->ranges, &heap->roots, heap->end_time ?: UINT64_MAX, namer,
			   &heap->builder));
	return heap_builder_finish(&heap->builder, namer, graph);
}
