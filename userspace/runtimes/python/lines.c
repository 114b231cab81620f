#include "runtimes/python/lines.h"

#define NO_LINE (-128)
#define STARTS_ENTRY 0x80
#define HAS_MORE 0x40

enum location_form {
	FIRST_ONE_LINE = 10,
	NO_COLUMNS = 13,
	LONG_FORM = 14,
};

/* Until 3.9: pairs of a step in bytecode and the step in lines that follows it. */
static void find_in_steps(struct cursor *table, uint32_t offset, uint32_t *line)
{
	for (uint64_t start = cursor_u8(table); start <= offset && !table->failed;
	     start += cursor_u8(table))
		*line += (int8_t)cursor_u8(table);
}

/* 3.10: pairs of a range's size and the step in lines that comes before it. */
static void find_in_ranges(struct cursor *table, uint32_t offset, uint32_t *line)
{
	for (uint64_t end = 0; end <= offset && !table->failed;) {
		end += cursor_u8(table);
		int8_t step = (int8_t)cursor_u8(table);

		*line += step == NO_LINE ? 0 : step;
	}
}

/* Six bits to a byte, and the sign is the lowest. */
static uint32_t read_signed(struct cursor *table)
{
	uint32_t value = 0;
	uint8_t byte = HAS_MORE;

	for (int shift = 0; shift < 32 && byte & HAS_MORE; shift += 6) {
		byte = cursor_u8(table);
		value |= (uint32_t)(byte & (HAS_MORE - 1)) << shift;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

/* From 3.11: a byte with a form and a count of instructions, then perhaps a step, then columns. */
static void find_in_locations(struct cursor *table, uint32_t offset, uint32_t *line)
{
	for (uint64_t end = 0; end <= offset && !table->failed;) {
		uint8_t byte = cursor_u8(table);
		uint8_t form = byte >> 3 & 15;

		if (!(byte & STARTS_ENTRY))
			continue;
		end += ((byte & 7) + 1) * sizeof(uint16_t);
		if (form == NO_COLUMNS || form == LONG_FORM)
			*line += read_signed(table);
		else if (form >= FIRST_ONE_LINE && form < NO_COLUMNS)
			*line += form - FIRST_ONE_LINE;
	}
}

bool python_find_line(uint32_t minor, struct cursor table, uint32_t offset, uint32_t *line)
{
	if (minor <= 9)
		find_in_steps(&table, offset, line);
	else if (minor == 10)
		find_in_ranges(&table, offset, line);
	else
		find_in_locations(&table, offset, line);
	return !table.failed;
}
