#include "symbolizer/kernel/kallsyms.h"

#include <errno.h>
#include <fcntl.h>

#include "common/text.h"
#include "target/file.h"

#define MAX_NAMES_SIZE (64u << 20)
#define LAST_FUNCTION_SIZE 4096

struct kallsyms {
	int fd;
	size_t start;
	size_t end;
	char text[16 * 1024];
};

struct kallsyms *kallsyms_create(const char *path)
{
	bool is_running = strcmp(path, KALLSYMS_PATH) == 0;
	cleanup_close int found = open(path, (is_running ? O_RDONLY : O_PATH) | O_CLOEXEC);
	cleanup_close int fd =
		is_running || found < 0 ? take_fd(&found) : target_file_reopen(found);
	struct kallsyms *kallsyms = fd < 0 ? NULL : calloc(1, sizeof(*kallsyms));

	if (kallsyms)
		kallsyms->fd = take_fd(&fd);
	return kallsyms;
}

void kallsyms_destroy(struct kallsyms *kallsyms)
{
	if (kallsyms)
		close(kallsyms->fd);
	free(kallsyms);
}

static char *read_line(struct kallsyms *kallsyms)
{
	for (;;) {
		char *line = kallsyms->text + kallsyms->start;
		size_t size = kallsyms->end - kallsyms->start;
		char *newline = memchr(line, '\n', size);

		if (newline) {
			*newline = '\0';
			kallsyms->start += newline + 1 - line;
			return line;
		}
		memmove(kallsyms->text, line, size);
		kallsyms->start = 0;
		kallsyms->end = size;

		ssize_t count = TEMP_FAILURE_RETRY(
			read(kallsyms->fd, kallsyms->text + size, sizeof(kallsyms->text) - size));

		if (count <= 0)
			return NULL;
		kallsyms->end += count;
	}
}

/* "ADDRESS TYPE NAME", then perhaps a tab and "[MODULE]". */
static bool parse_line(char *text, struct kallsyms_line *line)
{
	uint64_t address = 0;

	for (; *text >= '0'; text++)
		address = address << 4 | ((*text & 0xf) + (*text > '9' ? 9 : 0));
	if (text[0] != ' ' || !text[1] || text[2] != ' ' || !text[3])
		return false;
	char *tab = strchr(text, '\t');
	char type = text[1] | 0x20;

	if (tab)
		*tab++ = '\0';
	*line = (struct kallsyms_line){ address, type == 't' || type == 'w', text + 3, tab };
	return true;
}

bool kallsyms_next(struct kallsyms *kallsyms, struct kallsyms_line *line)
{
	for (char *text; (text = read_line(kallsyms));) {
		if (parse_line(text, line))
			return true;
	}
	return false;
}

uint64_t kallsyms_text_start(const char **anchor)
{
	OWNED(kallsyms) kallsyms = kallsyms_create(KALLSYMS_PATH);
	struct kallsyms_line line;
	uint64_t start = 0;

	while (kallsyms && kallsyms_next(kallsyms, &line) && (!start || line.address == start)) {
		if (strcmp(line.name, "_text") == 0)
			return line.address;
		if (line.is_code && !line.address)
			break;
		if (strcmp(line.name, "_stext") == 0)
			start = line.address;
	}
	if (start && anchor)
		*anchor = "_stext";
	return start;
}

void kernel_table_deinit(struct kernel_table *table)
{
	vector_deinit(&table->symbols);
	buffer_deinit(&table->names);
	*table = (struct kernel_table){};
}

/* The padding before a function, Arm's markers and the assembler's labels. */
static bool is_noise(const char *name)
{
	return name[0] == '$' || text_starts_with(name, "__pfx_") || text_starts_with(name, ".L");
}

void kernel_table_add(struct kernel_table *table, const struct kallsyms_line *line)
{
	struct kernel_symbol symbol = { line->address, table->names.size, line->is_code };
	struct kernel_symbol last = table->symbols.count
					    ? table->symbols.items[table->symbols.count - 1]
					    : (struct kernel_symbol){};

	if (!line->address || is_noise(line->name) || table->names.size > MAX_NAMES_SIZE)
		return;
	/* Of the kernel's own data, only the symbol that follows code matters. */
	if (!line->is_code && !line->module && (!last.is_code || last.address == line->address))
		return;
	if (line->is_code && strcmp(line->name, "_etext") != 0 &&
	    strcmp(line->name, "_einittext") != 0)
		buffer_string(&table->names, line->name);
	else
		symbol.is_code = false;
	table->is_unsorted |= last.address > line->address;
	if (!table->names.failed && !vector_push(&table->symbols, symbol))
		table->names.failed = true;
}

/* Of several names for an address the last wins, as in perf. */
static int compare_symbols(const void *left, const void *right)
{
	const struct kernel_symbol *a = left;
	const struct kernel_symbol *b = right;

	if (a->address != b->address)
		return compare_u64(a->address, b->address);
	return compare_u64(a->is_code, b->is_code) ?: compare_u64(a->name, b->name);
}

const char *kernel_table_find(struct kernel_table *table, uint64_t address, struct extent *extent)
{
	struct kernel_symbol *symbols = table->symbols.items;
	size_t count = table->symbols.count;

	if (table->is_unsorted)
		qsort(symbols, count, sizeof(*symbols), compare_symbols);
	table->is_unsorted = false;

	size_t next = partition_point(i, 0, count, symbols[i].address <= address);

	if (!next || !symbols[next - 1].is_code || table->names.failed)
		return NULL;
	extent->start = symbols[next - 1].address;
	extent->end = next < count ? symbols[next].address : extent->start + LAST_FUNCTION_SIZE;
	return address < extent->end ? (char *)table->names.data + symbols[next - 1].name : NULL;
}
