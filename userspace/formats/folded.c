/* One line for each stack, as flamegraph.pl reads them: COMM;root;...;leaf WEIGHT. */
#include <inttypes.h>

#include "common/text.h"
#include "formats/exporter.h"

#define FLUSH_SIZE (64 * 1024)

struct line {
	const uint32_t *words; /* ids in `words` */
	uint32_t length;
	uint64_t weights[2];
};

/* Lines are merged again here, since escaping can make two names read the same. */
struct folder {
	struct intern_table words;
	struct intern_table line_keys;
	VECTOR(struct line) lines;
	struct buffer text;
};

static void folder_deinit(struct folder *folder)
{
	intern_table_deinit(&folder->words);
	intern_table_deinit(&folder->line_keys);
	vector_deinit(&folder->lines);
	buffer_deinit(&folder->text);
}

static uint32_t add_word(struct folder *folder, const char *name)
{
	struct buffer *text = &folder->text;

	text->size = 0;
	text_append_printable(text, *name ? name : "[unknown]");
	if (text->failed)
		return INTERN_FAILED;
	for (size_t i = 0; i < text->size; i++) {
		if (text->data[i] == ';')
			text->data[i] = ':';
	}
	return intern(&folder->words, text->data, text->size);
}

static struct error *add_line(struct folder *folder, const uint32_t *words, uint32_t length,
			      size_t side, uint64_t weight)
{
	uint32_t id = intern(&folder->line_keys, words, length * sizeof(*words));

	TRY_ALLOC(id != INTERN_FAILED);
	if (id == folder->lines.count)
		TRY_ALLOC(vector_push(
			&folder->lines,
			(struct line){ intern_get(&folder->line_keys, id), length, {} }));
	folder->lines.items[id].weights[side] += weight;
	return NULL;
}

/* Escapes the string once, and remembers its word, plus 1, in `known`. */
static struct error *word_for(struct folder *folder, const struct profile *profile, uint32_t string,
			      uint32_t *known)
{
	if (!*known)
		*known = add_word(folder, profile_string(profile, string)) + 1;
	return *known ? NULL : error_no_memory();
}

static struct error *add_view(struct folder *folder, const struct view *view, size_t side)
{
	const struct profile *profile = view->profile;
	cleanup_free uint32_t *threads =
		calloc(profile->contexts.values.count + 1, sizeof(uint32_t));
	cleanup_free uint32_t *frames = calloc(profile->locations.count, sizeof(uint32_t));
	CLEANUP(vector_deinit) VECTOR(uint32_t) words = {};

	TRY_ALLOC(threads && frames);
	vector_for_each(entry, &profile->entries) {
		struct profile_stack stack = profile_stack(profile, entry->stack);
		uint64_t weight = view_entry_weight(view, view->columns, entry);

		if (!weight)
			continue;
		TRY(word_for(folder, profile, profile_context(profile, entry->context)->thread_name,
			     &threads[entry->context]));
		words.count = 0;
		TRY_ALLOC(vector_push(&words, threads[entry->context] - 1));
		for (size_t i = stack.depth; i-- > 0;) {
			uint32_t location = stack.locations[i];

			if (!frames[location])
				TRY(word_for(folder, profile,
					     profile_function_at(profile, location)->name,
					     &frames[location]));
			TRY_ALLOC(vector_push(&words, frames[location] - 1));
		}
		TRY(add_line(folder, words.items, words.count, side, weight));
	}
	return NULL;
}

static int compare_lines(const void *first, const void *second, void *words)
{
	const struct line *a = first;
	const struct line *b = second;

	for (size_t i = 0; i < a->length && i < b->length; i++) {
		if (a->words[i] != b->words[i])
			return strcmp(intern_get(words, a->words[i]),
				      intern_get(words, b->words[i]));
	}
	return compare_u64(a->length, b->length);
}

static struct error *write_lines(struct folder *folder, size_t sides, FILE *out)
{
	struct buffer *text = &folder->text;

	if (!folder->lines.count)
		return NULL;
	qsort_r(folder->lines.items, folder->lines.count, sizeof(struct line), compare_lines,
		&folder->words);
	text->size = 0;
	vector_for_each(line, &folder->lines) {
		for (size_t i = 0; i < line->length; i++) {
			const struct interned *word = &folder->words.values.items[line->words[i]];
			char *end = buffer_extend(text, word->size + 1);

			TRY_ALLOC(end);
			memcpy(end, word->data, word->size);
			end[word->size] = i + 1 < line->length ? ';' : ' ';
		}
		for (size_t side = 0; side < sides; side++)
			buffer_printf(text, "%" PRIu64 "%c", line->weights[side],
				      side + 1 < sides ? ' ' : '\n');
		TRY_ALLOC(!text->failed);
		if (text->size >= FLUSH_SIZE) {
			fwrite(text->data, 1, text->size, out);
			text->size = 0;
		}
	}
	fwrite(text->data, 1, text->size, out);
	return NULL;
}

static struct error *write_folded(const struct view *view, const struct export_options *options,
				  FILE *out)
{
	CLEANUP(folder_deinit) struct folder folder = {};

	if (view->column_count > 1)
		log_warning(options->logger,
			    "folded stacks hold one event, here %s; -e picks another",
			    view->columns[0].name);
	TRY(add_view(&folder, view, 0));
	return write_lines(&folder, 1, out);
}

/* Two weights a line, as difffolded.pl writes them. */
static struct error *write_difference(const struct view *baseline, const struct view *view,
				      const struct export_options *options, FILE *out)
{
	CLEANUP(folder_deinit) struct folder folder = {};

	(void)options;
	TRY(add_view(&folder, baseline, 0));
	TRY(add_view(&folder, view, 1));
	return write_lines(&folder, 2, out);
}

const struct exporter folded_exporter = {
	.name = "folded",
	.extensions = (const char *const[]){ ".folded", ".collapsed", NULL },
	.write = write_folded,
	.write_difference = write_difference,
};
