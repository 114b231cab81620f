#include "symbolizer/code.h"

#include <string.h>

static size_t text_size(const char *text)
{
	return text ? strlen(text) + 1 : 0;
}

static const char *append_text(char **next, const char *text)
{
	char *copy = *next;

	if (!text)
		return NULL;
	*next = stpcpy(copy, text) + 1;
	return copy;
}

static bool repeats_file(const struct code_line *lines, size_t index)
{
	return index && lines[index].file && lines[index - 1].file &&
	       strcmp(lines[index].file, lines[index - 1].file) == 0;
}

size_t code_lines_size(const struct code_line *lines, size_t count)
{
	size_t size = count * sizeof(*lines);

	for (size_t i = 0; i < count; i++)
		size += repeats_file(lines, i) ? 0 : text_size(lines[i].file);
	return size;
}

char *code_lines_copy(struct code_line *copy, const struct code_line *lines, size_t count)
{
	char *next = (char *)(copy + count);

	for (size_t i = 0; i < count; i++) {
		copy[i] = lines[i];
		copy[i].file = repeats_file(lines, i) ? copy[i - 1].file
						      : append_text(&next, lines[i].file);
	}
	return next;
}

size_t symbol_size(const struct symbol *symbol)
{
	return sizeof(*symbol) + code_lines_size(symbol->lines, symbol->line_count) +
	       text_size(symbol->name) + text_size(symbol->variant);
}

struct symbol *symbol_copy(struct symbol *copy, const struct symbol *symbol)
{
	struct code_line *lines = (struct code_line *)(copy + 1);
	char *next = code_lines_copy(lines, symbol->lines, symbol->line_count);

	*copy = *symbol;
	copy->lines = symbol->line_count ? lines : NULL;
	copy->name = append_text(&next, symbol->name);
	copy->variant = append_text(&next, symbol->variant);
	return copy;
}

struct symbol code_symbol(const struct code_info *code)
{
	return (struct symbol){
		.offset = code->start,
		.size = code->size,
		.name = code->name,
		.variant = code->variant,
		.lines = code->lines,
		.line_count = code->lines ? code->line_count : 0,
	};
}
