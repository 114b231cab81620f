#include "runtimes/dotnet/tables/ranges.h"

#include "formats/ecma335/ready_to_run.h"

#define MAX_METHOD_SIZE (16 << 20)
#define MAX_FUNCLETS 4096
#define MAX_PROBES 256
#define MAP_WORDS_PER_READ 64
#define NIBBLES_PER_WORD 8

#define READY_TO_RUN_HEADER 16
#define READY_TO_RUN_COMPOSITE 40
#define HASH_MAP_BUCKETS 16
#define BUCKET_SLOTS 4
#define BUCKET_HAS_COLLISION (UINT64_C(1) << 63)

struct bucket {
	uint64_t keys[BUCKET_SLOTS];
	uint64_t values[BUCKET_SLOTS];
};

static uint64_t untagged(uint64_t pointer)
{
	return pointer & ~(uint64_t)POINTS_TO_COLLECTIBLE;
}

/* False if the map is unsound. `section` is left as it is if nothing has the address. */
static bool find_section(struct clr_process *clr, uint64_t address, struct range_section *section)
{
	struct range_fragment fragment = { .next = clr->range_map };

	for (int shift = RANGE_MAP_TOP_SHIFT; shift >= RANGE_MAP_LAST_SHIFT && fragment.next;
	     shift -= RANGE_MAP_LEVEL_BITS) {
		uint64_t index = address >> shift & RANGE_MAP_INDEX_MASK;

		if (!memory_read(clr->memory, untagged(fragment.next) + index * sizeof(uint64_t),
				 &fragment.next, sizeof(fragment.next)))
			return false;
	}
	for (int i = 0; fragment.next; i++) {
		if (i == MAX_FRAGMENTS ||
		    !memory_read(clr->memory, untagged(fragment.next), &fragment, sizeof(fragment)))
			return false;
		if (address >= fragment.start && address < fragment.end)
			return memory_read(clr->memory, fragment.section, section,
					   sizeof(*section)) &&
			       address >= section->start && address < section->end;
	}
	return true;
}

/* The last start at or before `offset` that a word of a heap's map knows of, or 0. */
static uint64_t start_in_word(uint32_t word, uint64_t index, uint64_t offset)
{
	if ((word & 0xf) >= HEAP_MAP_FIRST_OFFSET_NIBBLE)
		return (word & ~0xfU) +
		       ((word & 0xf) - HEAP_MAP_FIRST_OFFSET_NIBBLE) * CODE_ALIGNMENT;
	for (uint64_t nibble = (index + 1) * NIBBLES_PER_WORD - 1; word; word >>= 4, nibble--) {
		uint64_t start = (nibble << HEAP_MAP_NIBBLE_SHIFT) +
				 ((word & 0xf) - UINT64_C(1)) * CODE_ALIGNMENT;

		if (word & 0xf && start <= offset)
			return start;
	}
	return 0;
}

static uint64_t find_start(struct clr_process *clr, const struct heap_map *map, uint64_t address)
{
	uint64_t offset = address - map->base;
	uint64_t end = (offset >> HEAP_MAP_WORD_SHIFT) + 1;
	uint32_t words[MAP_WORDS_PER_READ];

	while (end && end << HEAP_MAP_WORD_SHIFT > offset - min_u64(offset, MAX_METHOD_SIZE)) {
		uint64_t first = end - min_u64(end, MAP_WORDS_PER_READ);

		if (!memory_read(clr->memory, map->words + first * sizeof(*words), words,
				 (end - first) * sizeof(*words)))
			return 0;
		for (; end > first; end--) {
			uint64_t start = start_in_word(words[end - 1 - first], end - 1, offset);

			if (start)
				return map->base + start;
		}
	}
	return 0;
}

struct function_table {
	struct byte_source entries;
	struct byte_source code;
};

struct function {
	uint32_t start;
	uint32_t end;
};

/* On arm64 an entry has no end. Its second word leads to a count of its instructions instead. */
#ifdef __aarch64__
#define FUNCTION_ENTRY_SIZE 8
#else
#define FUNCTION_ENTRY_SIZE 12
#endif

static struct function function_at(const struct function_table *table, uint64_t index)
{
	struct function entry;
	uint32_t unwind_header;

	if (!byte_source_read(&table->entries, index * FUNCTION_ENTRY_SIZE, &entry,
			      sizeof(entry)) ||
	    FUNCTION_ENTRY_SIZE > sizeof(entry))
		return entry;
	byte_source_read(&table->code, entry.end, &unwind_header, sizeof(unwind_header));
	return (struct function){ entry.start, entry.start + (unwind_header & 0x3ffff) * 4 };
}

/* Fills in JIT code from its start. Returns its offset in `heap`, as its header has it. */
static uint32_t read_header(struct clr_process *clr, struct byte_source heap, struct clr_code *code)
{
	struct code_header header;

	code->entry = code->start;
	code->header = memory_u64(clr->memory, code->start - sizeof(uint64_t));
	memory_read(clr->memory, code->header, &header, sizeof(header));

	struct function_table table = {
		clr_bytes(clr, code->header + CODE_HEADER_FUNCTIONS,
			  (uint64_t)header.function_count * FUNCTION_ENTRY_SIZE, false),
		heap,
	};
	uint32_t first = function_at(&table, 0).start;

	code->size = function_at(&table, header.function_count - UINT64_C(1)).end - first;
	code->method = header.method;
	code->debug_info = header.debug_info;
	return first;
}

static enum clr_code_kind find_in_heap(struct clr_process *clr, const struct range_section *section,
				       uint64_t address, struct clr_code *code)
{
	struct heap_map map;

	if (!memory_read(clr->memory, section->heap + HEAP_MAP_OFFSET, &map, sizeof(map)))
		return CLR_CODE_DAMAGED;
	code->start = find_start(clr, &map, address);

	uint32_t offset = read_header(
		clr, clr_bytes(clr, section->start, section->end - section->start, false), code);

	/* A block of stubs has no size, so a freed method behind one would pass for part of it. */
	if (code->header <= LAST_STUB_KIND)
		return code->header && code->is_permanent ? CLR_CODE_STUB : CLR_CODE_DAMAGED;
	return section->start + offset == code->start && code->size <= MAX_METHOD_SIZE &&
			       address - code->start < code->size
		       ? CLR_CODE_JIT
		       : CLR_CODE_DAMAGED;
}

struct clr_code clr_jit_code_at(struct clr_process *clr, uint64_t start)
{
	struct clr_code code = { CLR_CODE_JIT, .start = start };
	uint64_t header = memory_u64(clr->memory, start - sizeof(header));
	uint64_t heap = start - memory_u32(clr->memory, header + CODE_HEADER_FUNCTIONS);

	read_header(clr, clr_bytes(clr, heap, UINT32_MAX, false), &code);
	return code;
}

/* The runtime puts a precompiled method in this map before it first calls it. */
static uint64_t method_at_entry(struct clr_process *clr, uint64_t image_info, uint64_t entry)
{
	uint64_t buckets = memory_u64(
		clr->memory, image_info + clr->layout.ready_to_run_entry_points + HASH_MAP_BUCKETS);
	uint32_t count = memory_u32(clr->memory, buckets);
	uint32_t seed = entry >> 2;
	struct bucket bucket;

	for (int i = 0; i < MAX_PROBES && count > 1; i++) {
		/* The first bucket holds only the count. */
		memory_read(clr->memory, buckets + (seed % count + UINT64_C(1)) * sizeof(bucket),
			    &bucket, sizeof(bucket));
		for (int slot = 0; slot < BUCKET_SLOTS; slot++) {
			if (bucket.keys[slot] == entry)
				return bucket.values[slot] << 1;
		}
		if (!(bucket.values[0] & BUCKET_HAS_COLLISION))
			break;
		seed += 1 + ((uint32_t)(entry >> 5) + 1) % (count - 1);
	}
	return 0;
}

/* How many functions start at or before `offset`. */
static uint64_t count_up_to(const struct function_table *table, uint64_t offset)
{
	return partition_point(i, 0, table->entries.size / FUNCTION_ENTRY_SIZE,
			       function_at(table, i).start <= offset);
}

/* Identical records are stored once, and the others say how far back that is. */
static uint64_t find_precompiled_debug_info(struct clr_process *clr, const struct pe_image *image,
					    uint64_t image_info, uint32_t function)
{
	uint64_t header = memory_u64(clr->memory, image_info + READY_TO_RUN_HEADER);
	struct byte_source table =
		ready_to_run_section(image, header - image->bytes.start, READY_TO_RUN_DEBUG_INFO);
	uint64_t element;

	if (!native_array_find(&table, function, &element))
		return 0;

	uint64_t position = element;
	uint32_t distance = native_number(&table, &position);

	return table.start + (distance ? element - distance : position);
}

static enum clr_code_kind find_in_image(struct clr_process *clr,
					const struct range_section *section, uint64_t address,
					struct clr_code *code)
{
	uint64_t own = memory_u64(clr->memory, section->module + clr->layout.module_ready_to_run);
	uint64_t info = memory_u64(clr->memory, own + READY_TO_RUN_COMPOSITE);
	struct function_table table = {
		.code = clr_bytes(clr, section->start, section->end - section->start,
				  code->is_permanent),
	};
	struct pe_image image;

	if (!pe_image_parse(&image, &table.code, true))
		return CLR_CODE_DAMAGED;
	table.entries =
		pe_image_slice(&image, image.pe.function_table, image.pe.function_table_size);

	uint64_t index = count_up_to(&table, address - section->start) - 1;
	struct function function = function_at(&table, index);

	if (address - section->start >= function.end)
		return table.entries.size ? CLR_CODE_STUB : CLR_CODE_DAMAGED;
	code->start = section->start + function.start;
	code->size = function.end - function.start;
	/* Funclets follow their method without a gap. */
	for (int i = 0; i < MAX_FUNCLETS; i++) {
		code->entry = section->start + function.start;
		code->method = method_at_entry(clr, info, code->entry);
		if (code->method) {
			code->debug_info = find_precompiled_debug_info(clr, &image, info, index);
			return CLR_CODE_READY_TO_RUN;
		}
		function = function_at(&table, --index);
		if (section->start + function.end != code->entry)
			break;
	}
	return CLR_CODE_DAMAGED;
}

struct clr_code clr_find_code(struct clr_process *clr, uint64_t address)
{
	struct range_section section = {};
	struct clr_code code = {};

	if (!find_section(clr, address, &section))
		return (struct clr_code){ CLR_CODE_DAMAGED, true };
	if (!section.end)
		return code;
	code.is_permanent = !(section.flags & SECTION_IS_COLLECTIBLE);
	if (section.flags & SECTION_IS_STUBS)
		code.kind = CLR_CODE_STUB;
	else if (section.flags & SECTION_IS_CODE_HEAP)
		code.kind = find_in_heap(clr, &section, address, &code);
	else
		code.kind = find_in_image(clr, &section, address, &code);
	return code;
}
