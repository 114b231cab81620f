#include "formats/text/annotation.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/text.h"
#include "formats/text/page.h"

#define LARGEST_SOURCE (16 << 20)
#define MAX_SOURCES 256
#define HOT_LINE_COUNT 10
#define COLUMN_WIDTH 8
#define PERIOD_WIDTH 13

struct source {
	struct buffer text;
	VECTOR(char *) lines;
};

struct writer {
	struct page page;
	const struct export_options *options;
	const struct annotation *annotation;
	const struct annotated_function *function;
	uint64_t counters;       /* a bit for each that has a column */
	struct hash_map sources; /* by the address of a file's name */
};

/* The places of one line, together. */
struct source_line {
	const struct annotated_place *first;
	struct amount amounts[MAX_COUNTERS];
};

typedef VECTOR(struct source_line) source_line_vector;

static void writer_deinit(struct writer *writer)
{
	hash_map_for_each(entry, &writer->sources) {
		buffer_deinit(&((struct source *)entry->pointer)->text);
		vector_deinit(&((struct source *)entry->pointer)->lines);
	}
	hash_map_free_all(&writer->sources);
	page_deinit(&writer->page);
}

/* The path comes from the target, and so could name a device. */
static bool read_source(const char *path, struct source *source)
{
	struct stat status;

	if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
		return false;
	OWNED(error) error = file_read(path, LARGEST_SOURCE, &source->text);
	char *rest = error ? NULL : (char *)source->text.data;

	if (rest)
		rest += text_byte_order_mark_length(rest);
	for (char *line; (line = strsep(&rest, "\n")) && vector_push(&source->lines, line);) {
		line[strcspn(line, "\r")] = '\0';
		for (char *tab = line; (tab = strchr(tab, '\t'));)
			*tab = ' ';
	}
	return !error;
}

static const char *source_text(struct writer *writer, const struct annotated_place *place)
{
	struct source *source = hash_map_get(&writer->sources, (uintptr_t)place->file);

	if (!source && writer->sources.count < MAX_SOURCES) {
		source = calloc(1, sizeof(*source));
		if (!source || !hash_map_put(&writer->sources, (uintptr_t)place->file, source)) {
			free(source);
			return "";
		}
		if (!read_source(place->file, source))
			read_source(text_base_name(place->file), source);
	}
	if (!source || place->line > source->lines.count)
		return "";
	return source->lines.items[place->line - 1] +
	       strspn(source->lines.items[place->line - 1], " ");
}

static uint64_t weigh(const struct writer *writer, struct amount amount)
{
	return writer->options->view.counts_samples ? amount.samples : amount.period;
}

static int column_width(const struct writer *writer)
{
	return writer->options->text.shows_period ? PERIOD_WIDTH : COLUMN_WIDTH;
}

static void write_amounts(struct writer *writer, const struct amount *amounts)
{
	const struct text_options *text = &writer->options->text;

	for (uint64_t rest = writer->counters; rest; rest &= rest - 1) {
		int counter = __builtin_ctzll(rest);
		struct amount amount = amounts ? amounts[counter] : (struct amount){};
		double percent =
			100 * (double)weigh(writer, amount) /
			(double)max_u64(weigh(writer, writer->function->totals[counter]), 1);
		enum style style = percent >= 5     ? STYLE_HOT
				   : percent >= 0.5 ? STYLE_WARM
				   : amount.samples ? STYLE_PLAIN
						    : STYLE_FAINT;

		if (text->shows_period || text->shows_samples)
			page_print(&writer->page, style, "%*" PRIu64, column_width(writer),
				   text->shows_period ? amount.period : amount.samples);
		else
			page_print(&writer->page, style, "%*.2f", column_width(writer), percent);
	}
}

static void write_line(struct writer *writer, const struct annotated_place *place)
{
	if (place->file)
		page_line(&writer->page, STYLE_MANAGED, " : %s:%u  %s",
			  writer->options->view.has_full_paths ? place->file
							       : text_base_name(place->file),
			  place->line, source_text(writer, place));
	else
		page_line(&writer->page, STYLE_FAINT, " : (no line)");
}

static bool is_same_line(const struct annotated_place *a, const struct annotated_place *b)
{
	return a->file == b->file && (!a->file || a->line == b->line);
}

static struct error *sum_lines(const struct writer *writer, source_line_vector *lines)
{
	CLEANUP(hash_map_deinit) struct hash_map indexes = {};

	vector_for_each(place, &writer->function->places) {
		uint64_t key[] = { (uintptr_t)place->file, place->file ? place->line : 0 };

		if (!place->amounts)
			continue;
		struct hash_entry *entry = hash_map_insert_bytes(&indexes, key, sizeof(key));

		TRY_ALLOC(entry &&
			  (entry->number || vector_push(lines, (struct source_line){ place })));
		entry->number = entry->number ?: lines->count;
		assert(lines->items);
		for (uint32_t i = 0; i < writer->annotation->counter_count; i++)
			amount_add(&lines->items[entry->number - 1].amounts[i], place->amounts[i]);
	}
	return NULL;
}

static int compare_amounts(const struct writer *writer, const struct amount *a,
			   const struct amount *b)
{
	int order = 0;

	for (uint64_t rest = writer->counters; rest && !order; rest &= rest - 1)
		order = compare_u64(weigh(writer, b[__builtin_ctzll(rest)]),
				    weigh(writer, a[__builtin_ctzll(rest)]));
	return order;
}

static int compare_lines(const void *a, const void *b, void *writer)
{
	return compare_amounts(writer, ((const struct source_line *)a)->amounts,
			       ((const struct source_line *)b)->amounts);
}

static int compare_functions(const void *a, const void *b, void *writer)
{
	return compare_amounts(writer, ((const struct annotated_function *)a)->totals,
			       ((const struct annotated_function *)b)->totals);
}

static void write_heading(struct writer *writer)
{
	static const char *const absences[] = {
		[CODE_NOT_STORED] = "the recording lacks its code; record with --code",
		[CODE_OF_KERNEL] = "the kernel's code is not read",
		[CODE_NOT_FOUND] = "its file is missing (see --symfs), or it is over 4 MiB",
	};
	const struct annotated_function *function = writer->function;
	const struct text_options *text = &writer->options->text;
	struct page *page = &writer->page;

	page_print(page, STYLE_HEADING, "%*s | %s",
		   column_width(writer) * __builtin_popcountll(writer->counters),
		   text->shows_period    ? "Period"
		   : text->shows_samples ? "Samples"
					 : "Percent",
		   function->name);
	if (function->variant)
		page_print(page, STYLE_HEADING, " [%s]", function->variant);
	page_print(page, STYLE_PLAIN, " in %s, for", text_base_name(function->module));
	for (uint64_t rest = writer->counters; rest; rest &= rest - 1)
		page_print(page, STYLE_PLAIN, "%s %s (%" PRIu64 " samples)",
			   rest == writer->counters ? "" : ",",
			   writer->annotation->counters[__builtin_ctzll(rest)].name,
			   function->totals[__builtin_ctzll(rest)].samples);
	if (function->absence == CODE_IS_INTERPRETED && function->variant &&
	    !writer->annotation->stored_size)
		page_print(page, STYLE_FAINT, "; compiled code's instructions need record --code");
	page_end_line(page);
	if (absences[function->absence])
		page_line(page, STYLE_FAINT, "# No instructions: %s", absences[function->absence]);
}

static void write_places(struct writer *writer)
{
	const struct annotated_function *function = writer->function;
	const struct annotated_place *shown = NULL;

	page_end_line(&writer->page);
	vector_for_each(place, &function->places) {
		if (place->file && (!shown || !is_same_line(place, shown))) {
			shown = place;
			page_print(&writer->page, STYLE_PLAIN, "%*s",
				   column_width(writer) * __builtin_popcountll(writer->counters),
				   "");
			write_line(writer, place);
		}
		write_amounts(writer, place->amounts);
		page_line(&writer->page, STYLE_PLAIN, " :   %" PRIx64 ":   %s",
			  function->address + place->offset, place->text ?: "");
	}
}

static struct error *write_function(struct writer *writer)
{
	CLEANUP(vector_deinit) source_line_vector lines = {};
	bool has_places = writer->function->absence != CODE_IS_INTERPRETED;

	TRY(sum_lines(writer, &lines));
	vector_sort_with(&lines, compare_lines, writer);
	write_heading(writer);
	for (size_t i = 0; i < lines.count && (i < HOT_LINE_COUNT || !has_places); i++) {
		if (lines.count == 1 && !lines.items->first->file && has_places)
			break;
		write_amounts(writer, lines.items[i].amounts);
		write_line(writer, lines.items[i].first);
	}
	if (has_places)
		write_places(writer);
	page_end_line(&writer->page);
	return NULL;
}

static uint64_t sampled_counters(const struct annotation *annotation,
				 const struct annotated_function *function)
{
	uint64_t counters = 0;

	for (uint32_t i = 0; i < annotation->counter_count; i++)
		counters |= (uint64_t)(function->totals[i].samples > 0) << i;
	return counters;
}

struct error *text_write_annotation(struct annotation *annotation,
				    const struct export_options *options, FILE *out)
{
	CLEANUP(writer_deinit)
	struct writer writer = { { out, &options->text }, options, annotation };
	uint64_t chosen = UINT64_MAX;

	if (options->view.events)
		TRY(select_counters(options->view.events, annotation->counters,
				    annotation->counter_count, &chosen));
	vector_for_each(function, &annotation->functions)
		writer.counters |= sampled_counters(annotation, function) & chosen;
	if (!writer.counters)
		return error_create("no sample of %s is in that function",
				    options->view.events ?: "the recording");
	vector_sort_with(&annotation->functions, compare_functions, &writer);
	vector_for_each(function, &annotation->functions) {
		writer.function = function;
		if (sampled_counters(annotation, function) & chosen)
			TRY(write_function(&writer));
	}
	return page_finish(&writer.page);
}
