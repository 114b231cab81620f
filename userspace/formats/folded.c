/* One line for each stack, as flamegraph.pl reads them: COMM;root;...;leaf WEIGHT. */
#include <inttypes.h>

#include "common/text.h"
#include "formats/exporter.h"
#include "profile/view/paths.h"

#define FLUSH_SIZE (64 * 1024)

/* Words are interned after escaping, since that can make two names read the same. */
static struct error *add_word(struct intern_table *texts, const char *name, u32_vector *ids)
{
	CLEANUP(buffer_deinit) struct buffer text = {};

	text_append_printable(&text, *name ? name : "[unknown]");
	TRY_ALLOC(!text.failed);
	for (size_t i = 0; i < text.size; i++) {
		if (text.data[i] == ';')
			text.data[i] = ':';
	}
	uint32_t id = intern(texts, text.data, text.size);

	TRY_ALLOC(id != INTERN_FAILED && vector_push(ids, id));
	return NULL;
}

static struct error *add_view(struct path_set *set, struct intern_table *texts,
			      const struct view *view, size_t side)
{
	const struct profile *profile = view->profile;
	CLEANUP(path_words_deinit) struct path_words words = {};

	for (size_t id = 0; id < profile->functions.values.count; id++)
		TRY(add_word(texts, profile_function_text(profile, id).name, &words.functions));
	for (size_t id = 0; id < profile->contexts.values.count; id++)
		TRY(add_word(texts,
			     profile_string(profile, profile_context(profile, id)->thread_name),
			     &words.contexts));
	return path_set_add(set, side, view, view->columns, &words);
}

static struct error *write_lines(const struct view *const *views, size_t sides, FILE *out)
{
	CLEANUP(intern_table_deinit) struct intern_table texts = {};
	CLEANUP(path_set_deinit) struct path_set set = {};
	CLEANUP(buffer_deinit) struct buffer text = {};

	for (size_t side = 0; side < sides; side++)
		TRY(add_view(&set, &texts, views[side], side));
	TRY(path_set_sort(&set, &texts));
	assert(texts.values.items); /* every profile has the function [truncated] */
	vector_for_each(path, &set.paths) {
		for (size_t i = 0; i < path->length; i++) {
			const struct interned *word = &texts.values.items[path->words[i]];
			char *end = buffer_extend(&text, word->size + 1);

			TRY_ALLOC(end);
			memcpy(end, word->data, word->size);
			end[word->size] = i + 1 < path->length ? ';' : ' ';
		}
		for (size_t side = 0; side < sides; side++)
			buffer_printf(&text, "%" PRIu64 "%c", path->weights[side],
				      side + 1 < sides ? ' ' : '\n');
		TRY_ALLOC(!text.failed);
		if (text.size >= FLUSH_SIZE || path + 1 == set.paths.items + set.paths.count) {
			fwrite(text.data, 1, text.size, out);
			text.size = 0;
		}
	}
	return NULL;
}

static struct error *write_folded(const struct view *view, const struct export_options *options,
				  FILE *out)
{
	if (view_has_other_events(view))
		log_warning(options->logger,
			    "folded stacks hold one event, here %s; -e picks another",
			    view->columns[0].name);
	return write_lines(&view, 1, out);
}

/* Two weights a line, as difffolded.pl writes them. */
static struct error *write_difference(const struct view *baseline, const struct view *view,
				      const struct export_options *options, FILE *out)
{
	(void)options;
	return write_lines((const struct view *[]){ baseline, view }, 2, out);
}

const struct exporter folded_exporter = {
	.name = "folded",
	.extensions = (const char *const[]){ ".folded", ".collapsed", NULL },
	.write = write_folded,
	.write_difference = write_difference,
};
