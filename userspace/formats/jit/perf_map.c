#include "formats/jit/perf_map.h"

#include <string.h>

#include "common/text.h"

struct span {
	const char *at;
	const char *end;
};

void perf_map_reset(struct perf_map *map, int fd)
{
	file_tail_reset(&map->tail, fd);
	buffer_deinit(&map->name);
	*map = (struct perf_map){ .tail = map->tail };
}

static bool is_blank(char c)
{
	return c == ' ' || c == '\t' || c == '\r' || c == '\0';
}

static void skip_blanks(struct span *span)
{
	while (span->at < span->end && is_blank(*span->at))
		span->at++;
}

static bool skip_prefix(struct span *span, const char *prefix)
{
	size_t length = strlen(prefix);

	if ((size_t)(span->end - span->at) < length || memcmp(span->at, prefix, length) != 0)
		return false;
	span->at += length;
	return true;
}

static int hex_digit(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	c |= 0x20;
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* A number and the blanks that must follow it. */
static bool take_number(struct span *span, uint64_t *out)
{
	if (!skip_prefix(span, "0x"))
		skip_prefix(span, "0X");

	const char *first = span->at;

	for (*out = 0; span->at < span->end && !is_blank(*span->at); span->at++) {
		int digit = hex_digit(*span->at);

		if (digit < 0 || *out >> 60)
			return false;
		*out = *out << 4 | digit;
	}
	if (span->at == first)
		return false;
	skip_blanks(span);
	return true;
}

static void count_bad_line(struct perf_map *map)
{
	if (!map->bad_lines++)
		map->first_bad_line = map->line_number;
}

static bool parse_line(struct perf_map *map, struct span line, struct code_info *code)
{
	uint64_t start;
	uint64_t size;

	map->line_number++;
	skip_prefix(&line, BYTE_ORDER_MARK);
	skip_blanks(&line);
	while (line.at < line.end && is_blank(line.end[-1]))
		line.end--;
	if (line.at == line.end || *line.at == '#')
		return false;
	if (!take_number(&line, &start) || !take_number(&line, &size) || line.at == line.end ||
	    start + size < start) {
		count_bad_line(map);
		return false;
	}
	map->good_lines++;
	map->name.size = 0;
	buffer_append(&map->name, line.at, line.end - line.at);
	buffer_u8(&map->name, 0);
	*code = (struct code_info){ .start = start, .size = size, .name = (char *)map->name.data };
	return size && !map->name.failed;
}

/* The newline, or a carriage return that stands for one. */
static const char *find_line_end(const char *text, size_t size)
{
	for (const char *end = text + size; text < end; text++) {
		if (*text == '\n' || (*text == '\r' && text + 1 < end && text[1] != '\n'))
			return text;
	}
	return NULL;
}

bool perf_map_next(struct perf_map *map, uint64_t limit, bool is_complete, struct code_info *code)
{
	struct file_tail *tail = &map->tail;
	size_t wanted = 1;

	while (tail->position < limit) {
		size_t size;
		const char *text = (const char *)file_tail_peek(tail, wanted, &size);
		const char *end = find_line_end(text, min_u64(size, PERF_MAP_MAX_LINE));

		if (!end && size >= PERF_MAP_MAX_LINE) {
			map->is_in_long_line = true;
			file_tail_skip(tail, PERF_MAP_MAX_LINE);
			wanted = 1;
			continue;
		}
		if (!end && size >= wanted) {
			wanted = size + 1;
			continue;
		}
		if (!end && (!size || !is_complete || tail->position + size != tail->size))
			return false;
		file_tail_skip(tail, end ? (size_t)(end - text) + 1 : size);
		wanted = 1;
		if (map->is_in_long_line) {
			map->is_in_long_line = false;
			map->line_number++;
			count_bad_line(map);
		} else if (parse_line(map, (struct span){ text, end ? end : text + size }, code)) {
			return true;
		}
	}
	return false;
}
