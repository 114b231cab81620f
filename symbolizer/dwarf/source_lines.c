#include "symbolizer/dwarf/source_lines.h"

#include <dwarf.h>

#include "common/hash_map.h"
#include "common/intern.h"
#include "symbolizer/dwarf/file.h"
#include "symbolizer/elf/demangle.h"

#define MAX_DEPTH 128

/* Some of the addresses of a unit or a function. */
struct span {
	uint64_t start;
	uint64_t end;
	Dwarf_Off die;
};

typedef VECTOR(struct span) span_vector;

struct source_lines {
	struct dwarf_file *file;
	span_vector units;         /* built here, since clang writes no .debug_aranges */
	struct hash_map functions; /* unit -> span_vector, for the units that were asked about */
	struct hash_map known;     /* address -> id in `answers` */
	struct intern_table answers;
	struct intern_table texts;
	size_t memory;
};

static void add_spans(span_vector *spans, Dwarf_Die *die)
{
	struct span span = { .die = dwarf_dieoffset(die) };
	Dwarf_Addr base;

	for (ptrdiff_t next = 0;
	     (next = dwarf_ranges(die, next, &base, &span.start, &span.end)) > 0;) {
		/* Linkers move the code that they discard to 0 or 1. */
		if (span.start > 1 && span.start < span.end && !vector_push(spans, span))
			return;
	}
}

/* Where units share a function, as with C++ templates, the first is the one that was linked. */
static int compare_spans(const void *left, const void *right)
{
	const struct span *a = left;
	const struct span *b = right;

	return compare_u64(a->start, b->start) ?: compare_u64(b->die, a->die);
}

static void sort_spans(span_vector *spans)
{
	if (spans->count)
		qsort(spans->items, spans->count, sizeof(*spans->items), compare_spans);
}

static bool find_span(Dwarf *dwarf, const span_vector *spans, uint64_t address, Dwarf_Die *die)
{
	size_t low = partition_point(i, 0, spans->count, spans->items[i].start <= address);

	for (size_t tried = 0; low-- && tried < MAX_DEPTH; tried++) {
		if (address < spans->items[low].end)
			return dwarf_offdie(dwarf, spans->items[low].die, die);
	}
	return false;
}

struct source_lines *source_lines_create(const struct elf_file *file, struct file_search *search)
{
	OWNED(dwarf_file) dwarf = dwarf_file_create(file, search);
	struct source_lines *lines = dwarf ? calloc(1, sizeof(*lines)) : NULL;
	Dwarf_CU *unit = NULL;
	Dwarf_Die die;

	if (!lines)
		return NULL;
	lines->file = take(dwarf);
	while (dwarf_get_units(lines->file->dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0) {
		if (die.addr)
			add_spans(&lines->units, &die);
	}
	sort_spans(&lines->units);
	return lines;
}

void source_lines_destroy(struct source_lines *lines)
{
	if (!lines)
		return;
	hash_map_for_each(entry, &lines->functions) {
		vector_deinit(entry->pointer);
		free(entry->pointer);
	}
	hash_map_deinit(&lines->functions);
	hash_map_deinit(&lines->known);
	intern_table_deinit(&lines->answers);
	intern_table_deinit(&lines->texts);
	vector_deinit(&lines->units);
	dwarf_file_destroy(lines->file);
	free(lines);
}

size_t source_lines_memory(const struct source_lines *lines)
{
	return lines->file->memory + lines->memory;
}

static void collect_functions(span_vector *spans, Dwarf_Die *parent, int depth)
{
	Dwarf_Die die;

	if (depth == MAX_DEPTH || dwarf_child(parent, &die) != 0)
		return;
	do {
		if (dwarf_tag(&die) == DW_TAG_subprogram)
			add_spans(spans, &die);
		collect_functions(spans, &die, depth + 1);
	} while (dwarf_siblingof(&die, &die) == 0);
}

static const span_vector *functions_of(struct source_lines *lines, Dwarf_Die *unit,
				       Dwarf_Die *contents)
{
	span_vector *spans = hash_map_get(&lines->functions, dwarf_dieoffset(unit));

	if (spans)
		return spans;
	spans = calloc(1, sizeof(*spans));
	if (!spans || !hash_map_put(&lines->functions, dwarf_dieoffset(unit), spans)) {
		free(spans);
		return NULL;
	}
	collect_functions(spans, contents, 0);
	sort_spans(spans);
	lines->memory += spans->capacity * sizeof(*spans->items);
	return spans;
}

/* Finds the call, inlined directly into `scope`, that holds `address`. */
static bool find_inlined_call(Dwarf_Die *scope, uint64_t address, int depth, Dwarf_Die *call)
{
	Dwarf_Die die;

	if (depth == MAX_DEPTH || dwarf_child(scope, &die) != 0)
		return false;
	do {
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_inlined_subroutine && dwarf_haspc(&die, address) > 0) {
			*call = die;
			return true;
		}
		/* A block's own ranges may be missing, or may leave out its children's. */
		if ((tag == DW_TAG_lexical_block || tag == DW_TAG_try_block ||
		     tag == DW_TAG_catch_block) &&
		    find_inlined_call(&die, address, depth + 1, call))
			return true;
	} while (dwarf_siblingof(&die, &die) == 0);
	return false;
}

static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static bool number_attribute(Dwarf_Die *die, unsigned name, Dwarf_Word *number)
{
	Dwarf_Attribute attribute;

	return dwarf_formudata(dwarf_attr(die, name, &attribute), number) == 0;
}

static const char *keep_text(struct source_lines *lines, const struct buffer *text)
{
	return text->failed ? NULL : intern_copy(&lines->texts, (const char *)text->data);
}

static const char *function_name(struct source_lines *lines, Dwarf_Die *call)
{
	CLEANUP(buffer_deinit) struct buffer text = {};
	const char *name = text_attribute(call, DW_AT_linkage_name);

	if (!name)
		name = text_attribute(call, DW_AT_MIPS_linkage_name);
	if (!name)
		name = text_attribute(call, DW_AT_name);
	demangle(&text, name ?: "??");
	return keep_text(lines, &text) ?: "??";
}

static const char *full_path(struct source_lines *lines, Dwarf_Die *unit, const char *file)
{
	CLEANUP(buffer_deinit) struct buffer text = {};
	const char *folder = text_attribute(unit, DW_AT_comp_dir);

	if (!file || file[0] == '/' || !folder)
		return file;
	size_t length = strlen(folder);

	/* libdw has already put the folder before some names. It shows when that is relative. */
	if (strncmp(file, folder, length) == 0 && file[length] == '/')
		return file;
	buffer_printf(&text, "%s/%s", folder, file);
	return keep_text(lines, &text);
}

static void set_call_site(struct source_lines *lines, Dwarf_Die *unit, Dwarf_Die *call,
			  struct source_frame *frame)
{
	Dwarf_Files *files;
	Dwarf_Word number;
	size_t count;

	if (number_attribute(call, DW_AT_call_file, &number) &&
	    dwarf_getsrcfiles(unit, &files, &count) == 0)
		frame->file = full_path(lines, unit, dwarf_filesrc(files, number, NULL, NULL));
	if (number_attribute(call, DW_AT_call_line, &number))
		frame->line = number;
}

/* Fills `frames` from its end, outermost first, and returns the index of the innermost. */
static size_t trace(struct source_lines *lines, uint64_t address,
		    struct source_frame frames[MAX_DEPTH])
{
	size_t index = MAX_DEPTH - 1;
	Dwarf_Die scope;
	Dwarf_Die unit;
	int number;

	if (!find_span(lines->file->dwarf, &lines->units, address, &unit))
		return index;
	Dwarf_Die contents = dwarf_file_unit_contents(lines->file, &unit);
	const span_vector *functions = functions_of(lines, &unit, &contents);

	if (functions && find_span(dwarf_cu_getdwarf(contents.cu), functions, address, &scope)) {
		while (index && find_inlined_call(&scope, address, 0, &scope)) {
			set_call_site(lines, &unit, &scope, &frames[index]);
			frames[--index].function = function_name(lines, &scope);
		}
	}
	Dwarf_Line *line = dwarf_getsrc_die(&unit, address);

	if (line && dwarf_lineno(line, &number) == 0) {
		frames[index].file = full_path(lines, &unit, dwarf_linesrc(line, NULL, NULL));
		frames[index].line = number;
	}
	return index;
}

size_t source_lines_find(struct source_lines *lines, uint64_t address,
			 const struct source_frame **frames)
{
	struct hash_entry *known = hash_map_find(&lines->known, address);

	if (!known) {
		struct source_frame found[MAX_DEPTH];

		memset(found, 0, sizeof(found)); /* padding too, since the bytes are interned */
		size_t first = trace(lines, address, found);
		size_t size = (MAX_DEPTH - first) * sizeof(*found);
		uint32_t id = intern(&lines->answers, found + first, size);

		known = id == INTERN_FAILED ? NULL : hash_map_insert(&lines->known, address);
		if (!known)
			return 0;
		known->number = id;
		lines->memory += size + 4 * sizeof(*known);
	}
	*frames = intern_get(&lines->answers, known->number);
	return lines->answers.values.items[known->number].size / sizeof(**frames);
}
