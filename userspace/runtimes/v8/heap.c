#include "runtimes/v8/heap.h"

#include "common/hash.h"
#include "common/text.h"

#define MAX_BYTE_ARRAY (4 << 20)
#define MAX_NAME_CHARACTERS 400
#define MAX_STRING_PARTS 256
#define FIRST_MOVABLE_TYPE 1024 /* of the program's own objects */
#define TEXT_PIECE (32 << 10)

/* The bits of a string's type. */
enum {
	REPRESENTATION_MASK = 7,
	SEQUENTIAL = 0,
	CONCATENATED = 1,
	EXTERNAL = 2,
	SLICED = 3,
	THIN = 5,
	IS_ONE_BYTE = 1 << 3,
	IS_UNCACHED = 1 << 4, /* only a virtual call leads to its characters */
	FIRST_NON_STRING = 1 << 7,
};

enum {
	STRING_FIRST = 16,  /* the characters, the first part or the parent */
	STRING_SECOND = 24, /* the second part, the offset in the parent or the external text */
};

struct string_part {
	uint64_t string;
	uint32_t start;
	uint32_t count;
};

static bool read_field(const struct v8_heap *heap, uint64_t address, void *out, size_t size)
{
	struct v8_lines *lines = heap->lines;
	uint64_t start = address - address % V8_LINE_SIZE;
	size_t slot = hash_unseeded(0, start) % V8_CACHED_LINES;

	if (!lines || !start || address - start + size > V8_LINE_SIZE)
		return memory_read(heap->memory, address, out, size);
	if (lines->addresses[slot] != start)
		lines->addresses[slot] =
			memory_read(heap->memory, start, lines->bytes[slot], V8_LINE_SIZE) ? start
											   : 0;
	memcpy(out, &lines->bytes[slot][address - start], size);
	return lines->addresses[slot];
}

uint64_t v8_field(const struct v8_heap *heap, uint64_t object, uint64_t offset)
{
	uint64_t value;

	return read_field(heap, object - V8_TAG + offset, &value, sizeof(value)) ? value : 0;
}

uint32_t v8_field32(const struct v8_heap *heap, uint64_t object, uint64_t offset)
{
	uint32_t value;

	return read_field(heap, object - V8_TAG + offset, &value, sizeof(value)) ? value : 0;
}

uint16_t v8_type(const struct v8_heap *heap, uint64_t object)
{
	uint64_t map = v8_is_object(object) ? v8_field(heap, object, 0) : 0;
	struct v8_maps *maps = heap->maps;
	uint16_t type;

	/* While an object is being moved, its first word is the address of the copy. */
	if (map && map % V8_WORD == 0)
		map = v8_field(heap, map + V8_TAG, 0);
	if (!v8_is_object(map))
		return V8_NO_TYPE;
	size_t slot = hash_unseeded(0, map) % V8_CACHED_MAPS;

	if (maps->addresses[slot] == map)
		return maps->types[slot];
	if (!read_field(heap, map - V8_TAG + V8_MAP_TYPE, &type, sizeof(type)))
		return V8_NO_TYPE;
	/* Only the map of all maps is its own map. A sample keeps no more of a map than its type.
	 */
	uint64_t meta_map = v8_field(heap, map, 0);

	if (!meta_map)
		return type;
	if (!v8_is_object(meta_map) || v8_field(heap, meta_map, 0) != meta_map)
		return V8_NO_TYPE;
	if (type < FIRST_MOVABLE_TYPE) {
		maps->addresses[slot] = map;
		maps->types[slot] = type;
	}
	return type;
}

uint32_t v8_length(const struct v8_heap *heap, uint64_t array)
{
	uint64_t word = v8_is_object(array) ? v8_field(heap, array, V8_ARRAY_LENGTH) : 0;

	return word >> 32;
}

uint64_t v8_element(const struct v8_heap *heap, uint64_t array, uint32_t index)
{
	if (index >= v8_length(heap, array))
		return 0;
	return v8_field(heap, array, V8_ARRAY_DATA + (uint64_t)index * V8_WORD) &
	       ~(uint64_t)V8_WEAK_BIT;
}

bool v8_read_bytes(const struct v8_heap *heap, uint64_t array, struct buffer *out)
{
	uint32_t size = v8_length(heap, array);

	out->size = 0;
	return size && size <= MAX_BYTE_ARRAY && buffer_extend(out, size) &&
	       memory_read(heap->memory, array - V8_TAG + V8_ARRAY_DATA, out->data, size);
}

static bool visit_characters(const struct v8_heap *heap, uint16_t type, struct string_part part,
			     v8_text_visitor *visit, void *context)
{
	int width = type & IS_ONE_BYTE ? 1 : 2;
	uint64_t address = part.string - V8_TAG + STRING_FIRST;
	uint16_t piece[TEXT_PIECE];

	if ((type & REPRESENTATION_MASK) == EXTERNAL)
		address = type & IS_UNCACHED ? 0 : v8_field(heap, part.string, STRING_SECOND);
	while (part.count) {
		uint32_t count = min_u64(part.count, ARRAY_SIZE(piece));

		if (!memory_read(heap->memory, address + (uint64_t)part.start * width, piece,
				 (size_t)count * width))
			return false;
		visit(context, piece, count, width);
		part.start += count;
		part.count -= count;
	}
	return true;
}

/* A part may have moved since the sample kept its parent, and left its place to another string. */
static bool has_its_parts(const struct v8_heap *heap, uint64_t string)
{
	return v8_field32(heap, v8_field(heap, string, STRING_FIRST), V8_STRING_LENGTH) +
		       v8_field32(heap, v8_field(heap, string, STRING_SECOND), V8_STRING_LENGTH) ==
	       v8_field32(heap, string, V8_STRING_LENGTH);
}

/* Puts the parts that `part` is made of on a stack, the first on top. Returns how many. */
static int split(const struct v8_heap *heap, uint16_t type, struct string_part part,
		 struct string_part *out)
{
	struct string_part first = { v8_field(heap, part.string, STRING_FIRST), part.start,
				     part.count };
	int count = 0;

	if ((type & REPRESENTATION_MASK) == SLICED)
		first.start += v8_integer(heap, part.string, STRING_SECOND);
	if ((type & REPRESENTATION_MASK) == CONCATENATED) {
		uint32_t length = v8_field32(heap, first.string, V8_STRING_LENGTH);
		uint32_t skipped = min_u64(part.start, length);

		first.count = min_u64(part.count, length - skipped);
		if (first.count < part.count)
			out[count++] =
				(struct string_part){ v8_field(heap, part.string, STRING_SECOND),
						      part.start - skipped,
						      part.count - first.count };
	}
	if (first.count)
		out[count++] = first;
	return count;
}

bool v8_visit_string(const struct v8_heap *heap, uint64_t string, uint32_t limit,
		     v8_text_visitor *visit, void *context)
{
	/* Each step leaves at most one more part than it found. */
	struct string_part parts[MAX_STRING_PARTS + 1];
	int count = 1;

	parts[0] =
		(struct string_part){ string, 0,
				      min_u64(v8_field32(heap, string, V8_STRING_LENGTH), limit) };
	for (int step = 0; count && step < MAX_STRING_PARTS; step++) {
		struct string_part part = parts[--count];
		uint16_t type = v8_type(heap, part.string);

		if (type >= FIRST_NON_STRING ||
		    (uint64_t)part.start + part.count >
			    v8_field32(heap, part.string, V8_STRING_LENGTH))
			return false;
		switch (type & REPRESENTATION_MASK) {
		case SEQUENTIAL:
		case EXTERNAL:
			if (!visit_characters(heap, type, part, visit, context))
				return false;
			break;
		case CONCATENATED:
			if (!has_its_parts(heap, part.string))
				return false;
			/* fallthrough */
		case SLICED:
		case THIN:
			count += split(heap, type, part, &parts[count]);
			break;
		default:
			return false;
		}
	}
	return !count;
}

static void append_utf8(void *out, const void *characters, size_t count, int width)
{
	const uint8_t *narrow = characters;
	const uint16_t *wide = characters;

	for (size_t i = 0; i < count; i++) {
		uint32_t point = width == 1 ? narrow[i] : wide[i];

		if (point >> 10 == 0xd800 >> 10 && i + 1 < count &&
		    wide[i + 1] >> 10 == 0xdc00 >> 10)
			point = 0x10000 + ((point & 0x3ff) << 10 | (wide[++i] & 0x3ff));
		else if (!point || point >> 11 == 0xd800 >> 11)
			point = 0xfffd;
		text_append_utf8(out, point);
	}
}

bool v8_read_name(const struct v8_heap *heap, uint64_t string, struct buffer *out)
{
	size_t size = out->size;
	bool is_read = v8_visit_string(heap, string, MAX_NAME_CHARACTERS, append_utf8, out);

	if (!is_read)
		out->size = size;
	buffer_printf(out, "%s", "");
	return is_read && !out->failed;
}
