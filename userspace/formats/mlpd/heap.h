/* Gathers one of the heap shots of an .mlpd file. Set `choice`, and zero the rest. */
#pragma once

#include "common/cursor.h"
#include "formats/mlpd/format.h"
#include "formats/reader.h"
#include "profile/heap/mono_roots.h"

struct mlpd_heap {
	struct heap_choice *choice;
	struct heap_builder builder;
	heap_link_vector roots;
	struct mono_root_ranges ranges;
	uint64_t thread; /* that takes the shot */
	bool is_open;
	uint64_t start_time;
	uint64_t end_time; /* 0 if it has not ended */
	uint64_t pause_end;
};

void mlpd_heap_deinit(struct mlpd_heap *heap);
/* Reads the fields of any of the events about heaps. `state` has the event's time. */
struct error *mlpd_heap_add(struct mlpd_heap *heap, enum mlpd_event type, uint8_t version,
			    const struct mlpd_buffer_header *state, struct cursor *fields);
void mlpd_heap_note_world_runs(struct mlpd_heap *heap, const struct mlpd_buffer_header *state);
/* Leaves the graph empty if the chosen shot is not there. */
struct error *mlpd_heap_finish(struct mlpd_heap *heap, const struct heap_type_namer *namer,
			       struct heap_graph *graph);
