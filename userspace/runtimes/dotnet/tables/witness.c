#include "runtimes/dotnet/tables/witness.h"

#include "runtimes/reader/code.h"

#define CHECKED_NAME_SIZE 256
#define KEPT_HEADER_SIZE 256 /* with the entries of its funclets */
#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)
#define SEARCHED_STACK_SIZE 128
#define MAX_LINKED_FRAMES 128
#define MAX_MAP_WORDS 256

/* The top three levels of the map are the same for nearly all of a process's code. */
#define REGION_SHIFT (RANGE_MAP_TOP_SHIFT - 2 * RANGE_MAP_LEVEL_BITS)

#define ADDRESS WALKER_METHOD
#define START WALKER_ANCHOR
#define CHECK WALKER_CHECK
#define RANGE_MAP PARAMETER(0)

enum {
	PHASE = WALKER_FIRST_FREE,
	PLAIN_CHUNK, /* the last that was found to hold nothing collectible */
	CHUNK,
	REGION,
	REGION_TABLE,
	POINTER,
	SLOT,
	LINKS,
	LEFT,
	BASE,
	WORDS,
	WORD,
	NIBBLE,
	OFFSET,
	HEADER,
	METHOD,
	FIELDS,
	NAME,
	SIGNATURE_SIZE,
	TEMPORARY,
};

enum phase {
	PHASE_LISTED,
	PHASE_SEARCHED,
	PHASE_LINKED,
};

enum {
	NEXT = WALKER_FIRST_LABEL,
	LIST_ENDS,
	SEARCH,
	FOLLOW_LINK,
	RETURN_ADDRESS,
	LOOK_UP,
	HAS_REGION,
	NEXT_FRAGMENT,
	FRAGMENT,
	PLAIN,
	NEXT_WORD,
	WORD_READ,
	NEXT_NIBBLE,
	SKIP_NIBBLE,
	HAS_START,
	DYNAMIC,
	NEXT_CHARACTER,
	NAME_ENDS,
	CHECKED,
};

#define FIELD(base, type, member) AT(base, offsetof(struct type, member))
#define MIX(operand) XOR(CHECK, CHECK, operand), MULTIPLY(CHECK, CHECK, VALUE(HASH_FACTOR))

static uint64_t mix(uint64_t check, uint64_t value)
{
	return (check ^ value) * HASH_FACTOR;
}

/* clang-format off */

/*
 * New code has no unwind rule in the kernel yet, so the list of frames ends just before it. Its
 * address is then near the top of the rest of the stack, or in the chain of frame pointers.
 */
static void write_addresses(struct walker *walker)
{
	WALKER_APPEND(walker,
		SET(REGION, VALUE(UINT64_MAX)),
	LABEL(NEXT),
		IF_EQUAL(PHASE, VALUE(PHASE_SEARCHED), SEARCH),
		IF_EQUAL(PHASE, VALUE(PHASE_LINKED), FOLLOW_LINK),
		NEXT_NATIVE(LIST_ENDS),
		SET(ADDRESS, REGISTER(WALKER_PC)),
		GO_TO(LOOK_UP),

	LABEL(LIST_ENDS),
		IF_EQUAL(WALKER_HAS_COPY, VALUE(0), DONE),
		SET(PHASE, VALUE(PHASE_SEARCHED)),
		SET(SLOT, REGISTER(WALKER_SP)),
		IF_NOT_EQUAL(WALKER_NATIVE_COUNT, VALUE(0), SEARCH),
		SET(ADDRESS, REGISTER(WALKER_PC)),
		GO_TO(LOOK_UP),

	LABEL(SEARCH),
		IF_EQUAL(SLOT, AT(WALKER_SP, SEARCHED_STACK_SIZE), FOLLOW_LINK),
		TRY_LOAD(8, ADDRESS, AT(SLOT, 0), FOLLOW_LINK),
		ADD(SLOT, SLOT, VALUE(sizeof(uint64_t))),
		GO_TO(RETURN_ADDRESS),

	LABEL(FOLLOW_LINK),
		SET(PHASE, VALUE(PHASE_LINKED)),
		ADD(LINKS, LINKS, VALUE(1)),
		IF_EQUAL(LINKS, VALUE(MAX_LINKED_FRAMES), DONE),
		TRY_LOAD(8, ADDRESS, AT(WALKER_FP, sizeof(uint64_t)), DONE),
		TRY_LOAD(8, WALKER_FP, AT(WALKER_FP, 0), DONE),
	LABEL(RETURN_ADDRESS),
		SUBTRACT(ADDRESS, ADDRESS, VALUE(1)));
}

static void write_level(struct walker *walker, int shift, uint8_t table, uint32_t if_empty)
{
	WALKER_APPEND(walker,
		SHIFT_RIGHT(TEMPORARY, ADDRESS, VALUE(shift - 3)),
		AND(TEMPORARY, TEMPORARY, VALUE(RANGE_MAP_INDEX_MASK << 3)),
		ADD(TEMPORARY, TEMPORARY, REGISTER(table)),
		AND(TEMPORARY, TEMPORARY, VALUE(~(uint64_t)POINTS_TO_COLLECTIBLE)),
		TRY_LOAD(8, POINTER, AT(TEMPORARY, 0), NEXT),
		IF_EQUAL(POINTER, VALUE(0), if_empty));
}

/* Goes on only for an address in a collectible code heap, with the heap in POINTER. */
static void write_heap_search(struct walker *walker)
{
	WALKER_APPEND(walker,
	LABEL(LOOK_UP),
		SHIFT_RIGHT(CHUNK, ADDRESS, VALUE(RANGE_MAP_LAST_SHIFT)),
		IF_EQUAL(CHUNK, REGISTER(PLAIN_CHUNK), NEXT),
		SHIFT_RIGHT(TEMPORARY, ADDRESS, VALUE(REGION_SHIFT)),
		IF_EQUAL(TEMPORARY, REGISTER(REGION), HAS_REGION));
	write_level(walker, RANGE_MAP_TOP_SHIFT, RANGE_MAP, PLAIN);
	write_level(walker, RANGE_MAP_TOP_SHIFT - RANGE_MAP_LEVEL_BITS, POINTER, PLAIN);
	write_level(walker, REGION_SHIFT, POINTER, PLAIN);
	WALKER_APPEND(walker,
		SHIFT_RIGHT(REGION, ADDRESS, VALUE(REGION_SHIFT)),
		SET(REGION_TABLE, REGISTER(POINTER)),
	LABEL(HAS_REGION));
	write_level(walker, REGION_SHIFT - RANGE_MAP_LEVEL_BITS, REGION_TABLE, PLAIN);
	write_level(walker, RANGE_MAP_LAST_SHIFT, POINTER, PLAIN);
	WALKER_APPEND(walker,
		SET(LEFT, VALUE(MAX_FRAGMENTS)),
		GO_TO(FRAGMENT),
	LABEL(PLAIN),
		SET(PLAIN_CHUNK, REGISTER(CHUNK)),
		GO_TO(NEXT),

	LABEL(NEXT_FRAGMENT),
		TRY_LOAD(8, POINTER, FIELD(POINTER, range_fragment, next), NEXT),
		IF_EQUAL(POINTER, VALUE(0), PLAIN),
		SUBTRACT(LEFT, LEFT, VALUE(1)),
		IF_EQUAL(LEFT, VALUE(0), NEXT),
	LABEL(FRAGMENT),
		AND(TEMPORARY, POINTER, VALUE(POINTS_TO_COLLECTIBLE)),
		IF_EQUAL(TEMPORARY, VALUE(0), NEXT_FRAGMENT),
		SET(CHUNK, VALUE(0)),
		SUBTRACT(POINTER, POINTER, VALUE(POINTS_TO_COLLECTIBLE)),
		TRY_LOAD(8, TEMPORARY, FIELD(POINTER, range_fragment, start), NEXT),
		IF_BELOW(ADDRESS, REGISTER(TEMPORARY), NEXT_FRAGMENT),
		TRY_LOAD(8, TEMPORARY, FIELD(POINTER, range_fragment, end), NEXT),
		IF_BELOW(TEMPORARY, AT(ADDRESS, 1), NEXT_FRAGMENT),
		TRY_LOAD(8, POINTER, FIELD(POINTER, range_fragment, section), NEXT),
		TRY_LOAD(8, POINTER, FIELD(POINTER, range_section, heap), NEXT),
		IF_EQUAL(POINTER, VALUE(0), NEXT));
}

/* The twin of find_start() in ranges.c. NIBBLE is the offset that the word's last nibble covers. */
static void write_start_search(struct walker *walker)
{
	const int word_size = 1 << HEAP_MAP_WORD_SHIFT;
	const int nibble_size = 1 << HEAP_MAP_NIBBLE_SHIFT;

	WALKER_APPEND(walker,
		TRY_LOAD(8, BASE, AT(POINTER, HEAP_MAP_OFFSET + offsetof(struct heap_map, base)), NEXT),
		TRY_LOAD(8, WORDS, AT(POINTER, HEAP_MAP_OFFSET + offsetof(struct heap_map, words)), NEXT),
		SUBTRACT(OFFSET, ADDRESS, REGISTER(BASE)),
		SHIFT_RIGHT(POINTER, OFFSET, VALUE(HEAP_MAP_WORD_SHIFT)),
		SET(LEFT, VALUE(MAX_MAP_WORDS)),
		GO_TO(WORD_READ),

	LABEL(NEXT_WORD),
		IF_EQUAL(POINTER, VALUE(0), NEXT),
		SUBTRACT(POINTER, POINTER, VALUE(1)),
		SUBTRACT(LEFT, LEFT, VALUE(1)),
		IF_EQUAL(LEFT, VALUE(0), NEXT),
	LABEL(WORD_READ),
		MULTIPLY(TEMPORARY, POINTER, VALUE(sizeof(uint32_t))),
		ADD(TEMPORARY, TEMPORARY, REGISTER(WORDS)),
		TRY_LOAD(4, WORD, AT(TEMPORARY, 0), NEXT),
		MULTIPLY(NIBBLE, POINTER, VALUE(word_size)),
		ADD(NIBBLE, NIBBLE, VALUE(word_size - nibble_size)),
		AND(TEMPORARY, WORD, VALUE(0xf)),
		IF_BELOW(TEMPORARY, VALUE(HEAP_MAP_FIRST_OFFSET_NIBBLE), NEXT_NIBBLE),
		SUBTRACT(START, TEMPORARY, VALUE(HEAP_MAP_FIRST_OFFSET_NIBBLE)),
		MULTIPLY(START, START, VALUE(CODE_ALIGNMENT)),
		SUBTRACT(WORD, WORD, REGISTER(TEMPORARY)),
		ADD(START, START, REGISTER(WORD)),
		GO_TO(HAS_START),

	LABEL(SKIP_NIBBLE),
		SHIFT_RIGHT(WORD, WORD, VALUE(4)),
		SUBTRACT(NIBBLE, NIBBLE, VALUE(nibble_size)),
	LABEL(NEXT_NIBBLE),
		IF_EQUAL(WORD, VALUE(0), NEXT_WORD),
		AND(TEMPORARY, WORD, VALUE(0xf)),
		IF_EQUAL(TEMPORARY, VALUE(0), SKIP_NIBBLE),
		MULTIPLY(START, TEMPORARY, VALUE(CODE_ALIGNMENT)),
		ADD(START, START, AT(NIBBLE, -CODE_ALIGNMENT)),
		IF_BELOW(OFFSET, REGISTER(START), SKIP_NIBBLE),
	LABEL(HAS_START),
		ADD(START, START, REGISTER(BASE)));
}

/*
 * The runtime gives a new dynamic method the MethodDesc of a freed one, so only its name tells them
 * apart. Any other method has the serial number of the allocator that it will be freed with.
 */
static void write_check(struct walker *walker, const struct clr_layout *layout)
{
	WALKER_APPEND(walker,
		TRY_LOAD(8, HEADER, AT(START, -sizeof(uint64_t)), NEXT),
		TRY_LOAD(8, METHOD, FIELD(HEADER, code_header, method), NEXT),
		SET(CHECK, REGISTER(START)),
		MULTIPLY(CHECK, CHECK, VALUE(HASH_FACTOR)),
		MIX(REGISTER(METHOD)),
		TRY_LOAD(8, TEMPORARY, AT(HEADER, CODE_HEADER_FUNCTIONS), NEXT),
		MIX(REGISTER(TEMPORARY)),
		TRY_LOAD(2, TEMPORARY, FIELD(METHOD, method_head, flags), NEXT),
		AND(TEMPORARY, TEMPORARY, VALUE(METHOD_KIND_MASK)),
		IF_EQUAL(TEMPORARY, VALUE(METHOD_KIND_DYNAMIC), DYNAMIC),
		TRY_LOAD(1, TEMPORARY, FIELD(METHOD, method_head, chunk_index), NEXT),
		MULTIPLY(TEMPORARY, TEMPORARY, VALUE(METHOD_ALIGNMENT)),
		SUBTRACT(POINTER, METHOD, AT(TEMPORARY, sizeof(struct method_chunk))),
		TRY_LOAD(8, POINTER, FIELD(POINTER, method_chunk, type), NEXT));
	if (layout->version == 8)
		WALKER_APPEND(walker, TRY_LOAD(8, POINTER, FIELD(POINTER, loaded_type, module), NEXT));
	else
		WALKER_APPEND(walker,
			TRY_LOAD(8, POINTER, FIELD(POINTER, loaded_type, auxiliary), NEXT),
			TRY_LOAD(8, POINTER, AT(POINTER, AUXILIARY_LOADER_MODULE), NEXT));
	WALKER_APPEND(walker,
		TRY_LOAD(8, POINTER, AT(POINTER, layout->module_allocator), NEXT),
		TRY_LOAD(8, TEMPORARY, AT(POINTER, layout->allocator_serial), NEXT),
		MIX(REGISTER(TEMPORARY)),
		GO_TO(CHECKED),

	LABEL(DYNAMIC),
		ADD(FIELDS, METHOD, VALUE(layout->method_size)),
		TRY_LOAD(4, SIGNATURE_SIZE, FIELD(FIELDS, dynamic_method, signature_size), NEXT),
		MIX(REGISTER(SIGNATURE_SIZE)),
		TRY_LOAD(8, NAME, FIELD(FIELDS, dynamic_method, name), NEXT),
		SET(POINTER, REGISTER(NAME)),
	LABEL(NEXT_CHARACTER),
		TRY_LOAD(1, TEMPORARY, AT(POINTER, 0), NEXT),
		IF_EQUAL(TEMPORARY, VALUE(0), NAME_ENDS),
		MIX(REGISTER(TEMPORARY)),
		ADD(POINTER, POINTER, VALUE(1)),
		IF_BELOW(POINTER, AT(NAME, CHECKED_NAME_SIZE), NEXT_CHARACTER),

	LABEL(NAME_ENDS),
		IF_SEEN(CHECKED),
		KEEP_BYTES(KEPT_HEADER_SIZE, AT(HEADER, 0)),
		KEEP_BYTES(layout->method_size + sizeof(struct dynamic_method), AT(METHOD, 0)),
		KEEP_BYTES(CHECKED_NAME_SIZE, AT(NAME, 0)),
		TRY_LOAD(8, POINTER, FIELD(FIELDS, dynamic_method, signature), NEXT),
		KEEP(SIGNATURE_SIZE, AT(POINTER, 0)),
		KEEP_BYTES(WALKER_KEPT_BLOCK, AT(START, -sizeof(uint64_t))),
	LABEL(CHECKED),
		EMIT(VALUE(MANAGED_IS_WITNESS)),
		GO_TO(NEXT));
}

/* clang-format on */

void clr_write_walker(const struct clr_process *clr, struct walker *walker)
{
	walker->parameters[0] = clr->range_map;
	write_addresses(walker);
	write_heap_search(walker);
	write_start_search(walker);
	write_check(walker, &clr->layout);
}

static uint64_t check_dynamic(struct clr_process *clr, uint64_t address, uint64_t check)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	struct dynamic_method method;

	memory_read(clr->memory, address + clr->layout.method_size, &method, sizeof(method));
	memory_string(clr->memory, method.name, CHECKED_NAME_SIZE, &name);
	check = mix(check, method.signature_size);
	for (size_t i = 0; i < min_u64(name.size, CHECKED_NAME_SIZE); i++)
		check = mix(check, name.data[i]);
	return check;
}

uint64_t clr_code_check(struct clr_process *clr, const struct clr_code *code)
{
	struct memory *memory = clr->memory;
	uint64_t extent =
		code->header ? memory_u64(memory, code->header + CODE_HEADER_FUNCTIONS) : 0;
	uint64_t check = mix(mix(mix(0, code->start), code->method), extent);
	struct method_head head;
	struct loaded_type type;

	memory_read(memory, code->method, &head, sizeof(head));
	if ((head.flags & METHOD_KIND_MASK) == METHOD_KIND_DYNAMIC)
		return check_dynamic(clr, code->method, check);
	memory_read(memory, memory_u64(memory, chunk_of(code->method, &head)), &type, sizeof(type));

	uint64_t module = clr->layout.version == 8
				  ? type.module
				  : memory_u64(memory, type.auxiliary + AUXILIARY_LOADER_MODULE);
	uint64_t allocator = memory_u64(memory, module + clr->layout.module_allocator);

	return mix(check, memory_u64(memory, allocator + clr->layout.allocator_serial));
}
