#include "runtimes/ruby/objects.h"

#include "common/cleanup.h"
#include "runtimes/reader/reader.h"

#define MAX_CLASS_VARIABLES 64 /* before its name, which is mostly the first */
#define MAX_SHAPES 1024

static uint64_t word_at(const struct ruby_heap *heap, uint64_t address)
{
	return memory_u64(heap->memory, address);
}

bool ruby_has_type(const struct ruby_heap *heap, uint64_t object, uint64_t type)
{
	uint64_t mask = type > TYPE_MASK ? INTERNAL_TYPE_MASK : TYPE_MASK;

	return object % 8 == 0 && (word_at(heap, object) & mask) == type;
}

uint64_t ruby_array_element(const struct ruby_heap *heap, uint64_t array, uint64_t index)
{
	uint64_t flags = word_at(heap, array);
	uint64_t embedded_length =
		flags >> 15 & (heap->layout->release->has_short_strings ? 3 : 127);

	if (array % 8 || (flags & TYPE_MASK) != TYPE_ARRAY)
		return 0;
	if (flags & ARRAY_IS_EMBEDDED)
		return index < embedded_length ? word_at(heap, array + ARRAY_EMBEDDED + index * 8)
					       : 0;
	if (index >= word_at(heap, array + ARRAY_LENGTH))
		return 0;
	return word_at(heap, word_at(heap, array + ARRAY_ELEMENTS) + index * 8);
}

uint64_t ruby_symbol_string(const struct ruby_heap *heap, uint64_t id)
{
	uint64_t serial = id < SYMBOL_OPERATORS ? id : id >> SYMBOL_SCOPE_BITS;
	uint64_t page = ruby_array_element(heap, word_at(heap, heap->layout->symbols),
					   serial >> SYMBOL_PAGE_BITS);

	return ruby_array_element(heap, page, serial % (1 << SYMBOL_PAGE_BITS) * 2);
}

static uint64_t variable_in_table(const struct ruby_heap *heap, uint64_t class, uint64_t id)
{
	uint64_t table =
		word_at(heap, word_at(heap, class + CLASS_EXTENSION) + EXTENSION_VARIABLES);
	uint64_t count = min_u64(word_at(heap, table + TABLE_ROW_COUNT), MAX_CLASS_VARIABLES);
	uint64_t rows = word_at(heap, table + TABLE_ROWS);

	for (uint64_t row = rows; row < rows + count * ROW_SIZE; row += ROW_SIZE) {
		if (word_at(heap, row + ROW_KEY) == id)
			return word_at(heap, row + ROW_VALUE);
	}
	return 0;
}

/* Each shape adds one variable to its parent, which was made before it. */
static uint64_t variable_in_shape(const struct ruby_heap *heap, uint64_t class, uint64_t id)
{
	const struct ruby_layout *layout = heap->layout;
	uint64_t shapes = word_at(heap, word_at(heap, layout->machine) + layout->machine_shapes);
	uint64_t number = memory_u32(heap->memory, class + OBJECT_SHAPE);

	for (int i = 0; number && i < MAX_SHAPES; i++) {
		uint64_t shape = shapes + number * SHAPE_SIZE;

		if (word_at(heap, shape + SHAPE_KEY) == id) {
			uint64_t count = memory_u32(heap->memory, shape + SHAPE_VARIABLE_COUNT);

			return word_at(heap,
				       word_at(heap, class + CLASS_VARIABLES) + (count - 1) * 8);
		}
		uint64_t parent = memory_u32(heap->memory, shape + SHAPE_PARENT);

		number = parent < number ? parent : 0;
	}
	return 0;
}

uint64_t ruby_class_field(const struct ruby_heap *heap, uint64_t class, uint64_t field)
{
	enum class_storage storage = heap->layout->release->class_storage;

	if (!ruby_has_type(heap, class, TYPE_CLASS) && !ruby_has_type(heap, class, TYPE_MODULE))
		return 0;
	if (storage == CLASS_IN_FIELDS)
		return word_at(heap, class + field);
	return storage == CLASS_IN_TABLE ? variable_in_table(heap, class, field)
					 : variable_in_shape(heap, class, field);
}

bool ruby_append_string(const struct ruby_heap *heap, uint64_t string, struct buffer *out)
{
	uint64_t words[OBJECT_SIZE / 8];
	char text[MAX_MANAGED_NAME];

	if (string % 8 || !memory_read(heap->memory, string, words, sizeof(words)) ||
	    (words[0] & TYPE_MASK) != TYPE_STRING)
		return false;
	uint64_t length = words[STRING_LENGTH / 8];
	uint64_t address = string + STRING_TEXT;

	if (words[0] & STRING_IS_SEPARATE) {
		address = words[STRING_TEXT / 8];
	} else if (heap->layout->release->has_short_strings) {
		length = words[0] >> 14 & 31;
		address = string + STRING_LENGTH;
	}
	length = min_u64(length, sizeof(text));
	if (!length || !memory_read(heap->memory, address, text, length) || memchr(text, 0, length))
		return false;
	buffer_printf(out, "%.*s", (int)length, text);
	return !out->failed;
}

bool ruby_string_equals(const struct ruby_heap *heap, uint64_t string, const char *text)
{
	CLEANUP(buffer_deinit) struct buffer found = {};

	return ruby_append_string(heap, string, &found) && strcmp((char *)found.data, text) == 0;
}
