#include "runtimes/jvm/blobs.h"

/* Each byte of a segment map says how far back to go, until it is 0 at the start of a block. */
#define FREE_SEGMENT 0xff
#define MAX_HOPS 4096
#define MAX_SEGMENT_SHIFT 12
#define MAX_FRAME_WORDS (1 << 20)

static int compare_heaps(const void *a, const void *b)
{
	return compare_u64(((const struct code_heap *)a)->start,
			   ((const struct code_heap *)b)->start);
}

bool code_heaps_read(struct code_heaps *heaps, const struct hotspot_layout *layout,
		     struct memory *memory)
{
	uint64_t array = memory_u64(memory, layout->globals.heaps);
	uint64_t items = memory_u64(memory, array + layout->array.items);

	heaps->count = memory_u32(memory, array + layout->array.length);
	if (!heaps->count || heaps->count > MAX_CODE_HEAPS)
		return false;
	for (uint32_t i = 0; i < heaps->count; i++) {
		uint64_t heap = memory_u64(memory, items + i * sizeof(uint64_t));
		uint64_t space = heap + layout->heap.memory;
		struct code_heap *item = &heaps->items[i];

		item->start = memory_u64(memory, space + layout->space.start);
		item->end = memory_u64(memory, space + layout->space.end);
		item->segment_map =
			memory_u64(memory, heap + layout->heap.segment_map + layout->space.start);
		heaps->segment_shift = memory_u32(memory, heap + layout->heap.segment_shift);
		if (item->start >= item->end || heaps->segment_shift > MAX_SEGMENT_SHIFT)
			return false;
	}
	qsort(heaps->items, heaps->count, sizeof(*heaps->items), compare_heaps);
	return true;
}

uint64_t code_heaps_find(const struct code_heaps *heaps, const struct hotspot_layout *layout,
			 struct memory *memory, uint64_t address)
{
	const struct code_heap *heap = heaps->items;

	while (heap + 1 < heaps->items + heaps->count && address >= heap->end)
		heap++;
	if (address < heap->start || address >= heap->end)
		return 0;
	uint64_t segment = (address - heap->start) >> heaps->segment_shift;

	for (int hops = 0; hops < MAX_HOPS; hops++) {
		uint8_t distance;

		if (!memory_read(memory, heap->segment_map + segment, &distance, 1) ||
		    distance == FREE_SEGMENT || distance > segment)
			break;
		if (!distance)
			return heap->start + (segment << heaps->segment_shift) +
			       layout->block.size_of;
		segment -= distance;
	}
	return 0;
}

static void read_nmethod(struct blob *blob, const struct hotspot_layout *layout,
			 struct cursor header)
{
	static const char *const tiers[] = { NULL, "C1", "C1", "C1", "C2" };
	uint64_t level = hotspot_field(header, layout->nmethod.level, 1);
	uint64_t pcs = hotspot_field(header, layout->nmethod.pcs_offset, 4);

	blob->check += hotspot_field(header, layout->nmethod.compile_id, 4);
	blob->method = hotspot_field(header, layout->nmethod.method, 8);
	blob->tier = level < ARRAY_SIZE(tiers) ? tiers[level] : NULL;
	blob->stubs = blob->address + hotspot_field(header, layout->nmethod.stub_offset, 4);
	blob->osr_entry = hotspot_field(header, layout->nmethod.osr_entry, 8);
	if (layout->nmethod.immutable_data == HOTSPOT_ABSENT) {
		blob->verified_entry = hotspot_field(header, layout->nmethod.verified_entry, 8);
		blob->scopes = hotspot_field(header, layout->nmethod.scopes_begin, 8);
		blob->pc_descs.start = blob->address + pcs;
		blob->pc_descs.end = blob->address +
				     hotspot_field(header, layout->nmethod.dependencies_offset, 4);
		blob->metadata =
			blob->address + hotspot_field(header, layout->nmethod.metadata_offset, 4);
		return;
	}
	uint64_t tables = hotspot_field(header, layout->nmethod.immutable_data, 8);

	blob->verified_entry =
		blob->code_start + hotspot_field(header, layout->nmethod.verified_offset, 2);
	blob->scopes = tables + hotspot_field(header, layout->nmethod.scopes_offset, 4);
	blob->pc_descs = (struct extent){ tables + pcs, blob->scopes };
	if (layout->blob.mutable_data == HOTSPOT_ABSENT)
		blob->metadata = blob->code_start + blob->code_size +
				 hotspot_field(header, layout->nmethod.metadata_offset, 2);
	else
		blob->metadata = hotspot_field(header, layout->blob.mutable_data, 8) +
				 hotspot_field(header, layout->blob.relocation_size, 4);
}

bool blob_read(struct blob *blob, const struct hotspot_layout *layout, struct memory *memory,
	       uint64_t address)
{
	uint8_t bytes[2 * HOTSPOT_MAX_STRUCT] = {};
	struct cursor block = cursor_over(bytes, layout->block.size_of);
	struct cursor header = cursor_over(bytes + block.size, layout->nmethod.size_of);

	if (!memory_read(memory, address - block.size, bytes, block.size + header.size) ||
	    hotspot_field(block, layout->block.header + layout->block.is_used, 1) != 1)
		return false;
	uint64_t size = hotspot_field(header, layout->blob.size, 4);
	uint64_t end = hotspot_field(header, layout->blob.data_offset, 4);
	uint64_t start = layout->nmethod.immutable_data == HOTSPOT_ABSENT
				 ? hotspot_field(header, layout->blob.code_begin, 8) - address
				 : hotspot_field(header, layout->blob.code_offset, 4);
	uint64_t frame_words = hotspot_field(header, layout->blob.frame_size, 4);

	*blob = (struct blob){
		.address = address,
		.check = size << 32,
		.name = hotspot_field(header, layout->blob.name, 8),
		.code_start = address + start,
		.code_size = end - start,
		.frame_size = frame_words < MAX_FRAME_WORDS ? frame_words * sizeof(uint64_t) : 0,
		/* Later builds have only two bytes here, which every prologue fits in. */
		.frame_complete = (int16_t)hotspot_field(header, layout->blob.frame_complete, 2),
	};
	if (start >= end || end > size)
		return false;
	if (hotspot_field(header, layout->blob.header_size, 2) != layout->nmethod.size_of)
		return true;
	read_nmethod(blob, layout, header);
	return blob->method;
}

void code_heaps_append_search(struct walker *walker, const struct code_heaps *heaps,
			      const struct hotspot_layout *layout, uint32_t first_parameter,
			      uint8_t blob, uint32_t if_none)
{
	const uint8_t map = WALKER_SCRATCH, value = WALKER_OTHER_SCRATCH;
	uint32_t in_heap = walker_new_label(walker), hop = walker_new_label(walker);
	uint32_t done = walker_new_label(walker);
	uint64_t start = heaps->items[0].start;

	/* Segments count from the first heap, so that processes differ only in parameters. */
	walker->parameters[first_parameter] = start;
	WALKER_APPEND(walker, SUBTRACT(blob, WALKER_PC, REGISTER(PARAMETER(first_parameter))));
	for (uint32_t i = 0; i < heaps->count; i++) {
		const struct code_heap *heap = &heaps->items[i];

		walker->parameters[first_parameter + 1 + i] =
			heap->segment_map - ((heap->start - start) >> heaps->segment_shift);
		WALKER_APPEND(walker, SET(map, REGISTER(PARAMETER(first_parameter + 1 + i))),
			      IF_BELOW(blob, VALUE(heap->end - start), in_heap));
	}
	/* clang-format off */
	WALKER_APPEND(walker,
		GO_TO(if_none),
	LABEL(in_heap),
		SHIFT_RIGHT(blob, blob, VALUE(heaps->segment_shift)),
		ADD(blob, blob, REGISTER(map)),
	LABEL(hop),
		TRY_LOAD(1, value, REGISTER(blob), if_none),
		IF_EQUAL(value, VALUE(FREE_SEGMENT), if_none),
		SUBTRACT(blob, blob, REGISTER(value)),
		IF_NOT_EQUAL(value, VALUE(0), hop),
		SUBTRACT(blob, blob, REGISTER(map)),
		MULTIPLY(blob, blob, VALUE(1 << heaps->segment_shift)),
		ADD(blob, blob, AT(PARAMETER(first_parameter), layout->block.size_of)),
		TRY_LOAD(4, WALKER_CHECK, AT(blob, layout->blob.size), if_none),
		MULTIPLY(WALKER_CHECK, WALKER_CHECK, VALUE(UINT64_C(1) << 32)),
		TRY_LOAD(2, value, AT(blob, layout->blob.header_size), if_none),
		IF_NOT_EQUAL(value, VALUE(layout->nmethod.size_of), done),
		TRY_LOAD(4, value, AT(blob, layout->nmethod.compile_id), if_none),
		ADD(WALKER_CHECK, WALKER_CHECK, REGISTER(value)),
	LABEL(done));
	/* clang-format on */
}
