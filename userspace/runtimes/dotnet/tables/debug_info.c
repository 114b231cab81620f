#include "runtimes/dotnet/tables/debug_info.h"

#define MAX_PART_SIZE (1 << 20)
#define MAX_ENTRIES 65536
#define MAX_HEADER_SIZE 24

/* JIT code's record starts with these flags, and the parts that they announce. */
#define HAS_PATCHPOINTS 1
#define HAS_INLINING 2
#define PATCHPOINT_SIZE 32 /* without its array of locals */
#define PATCHPOINT_LOCAL_COUNT 8

#define HAS_TWO_BOUNDS UINT32_MAX /* a profiler has rewritten the method */
#define SOURCE_KIND_BITS 2
#define FIRST_WITH_PACKED_BOUNDS 10

struct nibbles {
	struct cursor bytes;
	uint8_t last_byte;
	bool is_inside_byte;
};

static uint8_t read_nibble(struct nibbles *nibbles)
{
	nibbles->is_inside_byte = !nibbles->is_inside_byte;
	if (!nibbles->is_inside_byte)
		return nibbles->last_byte >> 4;
	nibbles->last_byte = cursor_u8(&nibbles->bytes);
	return nibbles->last_byte & 0xf;
}

/* Three bits a nibble, the highest first. The fourth says that more follow. */
static uint32_t read_number(struct nibbles *nibbles)
{
	uint32_t value = 0;
	uint8_t nibble;

	do {
		nibble = read_nibble(nibbles);
		value = value << 3 | (nibble & 7);
	} while (nibble & 8);
	return value;
}

static uint32_t read_difference(struct nibbles *nibbles)
{
	uint32_t value = read_number(nibbles);

	return value & 1 ? -(value >> 1) : value >> 1;
}

static uint64_t read_pointer(struct nibbles *nibbles)
{
	uint64_t value = 0;

	for (int shift = 0; shift < 64; shift += 4)
		value |= (uint64_t)read_nibble(nibbles) << shift;
	return value;
}

static uint32_t read_count(struct nibbles *nibbles)
{
	uint32_t count = read_number(nibbles);

	nibbles->bytes.failed |= count > MAX_ENTRIES;
	return nibbles->bytes.failed ? 0 : count;
}

static uint32_t read_bits(struct cursor *bytes, uint64_t *position, uint32_t count)
{
	uint32_t value = 0;

	for (uint32_t i = 0; i < count; i++, (*position)++) {
		cursor_seek(bytes, *position / 8);
		value |= (uint32_t)(cursor_u8(bytes) >> *position % 8 & 1) << i;
	}
	return value;
}

static bool read_packed_bounds(struct nibbles *nibbles, struct debug_info *info)
{
	uint32_t count = read_count(nibbles);
	uint32_t offset_bits = read_number(nibbles) + 1;
	uint32_t il_bits = read_number(nibbles) + 1;
	uint64_t position = nibbles->bytes.position * 8;
	struct code_origin origin = {};

	if (offset_bits > 32 || il_bits > 32)
		return false;
	while (count--) {
		position += SOURCE_KIND_BITS;
		origin.offset += read_bits(&nibbles->bytes, &position, offset_bits);
		origin.il_offset =
			read_bits(&nibbles->bytes, &position, il_bits) + IL_FIRST_SPECIAL;
		if (!vector_push(&info->origins, origin))
			return false;
	}
	return !nibbles->bytes.failed;
}

static bool read_plain_bounds(struct nibbles *nibbles, struct debug_info *info)
{
	struct code_origin origin = {};

	for (uint32_t count = read_count(nibbles); count; count--) {
		origin.offset += read_number(nibbles);
		origin.il_offset = read_number(nibbles) + IL_FIRST_SPECIAL;
		read_number(nibbles); /* the kind of source */
		if (!vector_push(&info->origins, origin))
			return false;
	}
	return !nibbles->bytes.failed;
}

static struct nibbles load(struct clr_process *clr, uint64_t address, uint64_t size,
			   struct buffer *storage)
{
	struct byte_source source = clr_bytes(clr, address, size, false);

	return (struct nibbles){ byte_source_load(&source, MAX_PART_SIZE, storage) };
}

static bool read_bounds(struct clr_process *clr, uint64_t address, struct debug_info *info)
{
	CLEANUP(buffer_deinit) struct buffer storage = {};
	struct nibbles header = load(clr, address, MAX_HEADER_SIZE, &storage);

	if (header.bytes.failed)
		header = load(clr, address, -address % MEMORY_PAGE_SIZE, &storage);

	uint32_t size = read_number(&header);

	/* The second set refers to the IL that the PDB describes. */
	if (size == HAS_TWO_BOUNDS) {
		address += read_number(&header);
		size = read_number(&header);
	}
	read_number(&header); /* the size of the variables */
	if (header.bytes.failed)
		return false;

	struct nibbles bounds = load(clr, address + header.bytes.position, size, &storage);

	return clr->layout.version >= FIRST_WITH_PACKED_BOUNDS ? read_packed_bounds(&bounds, info)
							       : read_plain_bounds(&bounds, info);
}

/* Each call lists its first child and its next sibling, which both come after it. */
static bool read_calls(struct nibbles *nibbles, uint32_t count, struct debug_info *info)
{
	uint32_t il_offset = IL_PROLOGUE;
	uint32_t child = 0;
	uint32_t sibling = 0;

	if (!count || !vector_reserve(&info->calls, count))
		return false;
	info->calls.count = count;
	for (uint32_t i = 0; i < count; i++)
		info->calls.items[i].caller = i ? UINT32_MAX : 0;
	for (uint32_t i = 0; i < count; i++) {
		struct inlined_call *call = &info->calls.items[i];

		call->method = read_pointer(nibbles);
		call->il_offset = il_offset += read_difference(nibbles);
		child += read_difference(nibbles);
		sibling += read_difference(nibbles);
		if (child >= count || sibling >= count)
			return false;
		if (child)
			info->calls.items[child].caller = i;
		if (sibling)
			info->calls.items[sibling].caller = call->caller;
	}
	return true;
}

static bool read_inlining(struct clr_process *clr, uint64_t address, struct debug_info *info)
{
	CLEANUP(buffer_deinit) struct buffer storage = {};
	struct nibbles nibbles =
		load(clr, address + sizeof(uint32_t), memory_u32(clr->memory, address), &storage);
	uint32_t call_count = read_count(&nibbles);
	uint32_t origin_count = read_count(&nibbles);
	struct code_origin origin = { .il_offset = IL_PROLOGUE };

	if (!read_calls(&nibbles, call_count, info))
		return false;
	/* .NET 10 leaves the offsets of these calls uninitialised. */
	for (uint32_t i = 0; clr->layout.version == 10 && i < call_count; i++)
		info->calls.items[i].il_offset = IL_UNKNOWN;
	while (origin_count--) {
		origin.offset += read_number(&nibbles);
		origin.call += read_difference(&nibbles);
		origin.il_offset += read_difference(&nibbles);
		read_number(&nibbles); /* the kind of source */
		if (origin.call >= call_count || !vector_push(&info->origins, origin))
			return false;
	}
	return !nibbles.bytes.failed;
}

static uint8_t flags_of(struct clr_process *clr, const struct clr_code *code)
{
	return code->kind == CLR_CODE_JIT ? memory_u8(clr->memory, code->debug_info) : 0;
}

bool debug_info_read(struct clr_process *clr, const struct clr_code *code, struct debug_info *info)
{
	uint8_t flags = flags_of(clr, code);
	uint64_t address = code->debug_info + (code->kind == CLR_CODE_JIT);

	if (!code->debug_info || flags & ~(HAS_PATCHPOINTS | HAS_INLINING))
		return false;
	if (flags & HAS_PATCHPOINTS)
		address += PATCHPOINT_SIZE +
			   memory_u32(clr->memory, address + PATCHPOINT_LOCAL_COUNT) *
				   sizeof(uint32_t);
	return flags & HAS_INLINING ? read_inlining(clr, address, info)
				    : read_bounds(clr, address, info);
}

void debug_info_deinit(struct debug_info *info)
{
	vector_deinit(&info->origins);
	vector_deinit(&info->calls);
}

bool clr_code_has_patchpoints(struct clr_process *clr, const struct clr_code *code)
{
	return flags_of(clr, code) & HAS_PATCHPOINTS;
}

bool clr_code_records_inlining(struct clr_process *clr, const struct clr_code *code)
{
	return flags_of(clr, code) & HAS_INLINING;
}
