#include "profile/view/paths.h"

static struct error *find_path(struct path_set *set, const struct profile *profile,
			       const struct profile_entry *entry, const struct path_words *words,
			       u32_vector *scratch, uint32_t *id)
{
	struct profile_stack stack = profile_stack(profile, entry->stack);

	scratch->count = 0;
	if (words->contexts.count)
		TRY_ALLOC(vector_push(scratch, words->contexts.items[entry->context]));
	while (stack.depth--) {
		uint32_t function = profile_stack_function(profile, stack, stack.depth);

		TRY_ALLOC(vector_push(scratch, words->functions.items[function]));
	}
	uint32_t length = scratch->count;

	*id = intern(&set->keys, scratch->items, length * sizeof(uint32_t));
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id == set->paths.count)
		TRY_ALLOC(vector_push(
			&set->paths,
			(struct path){
				intern_get(&set->keys, *id), length, *id, entry->stack, {} }));
	return NULL;
}

struct error *path_set_add(struct path_set *set, size_t side, const struct view *view,
			   const struct column *column, const struct path_words *words)
{
	CLEANUP(vector_deinit) u32_vector scratch = {};

	assert(side < MAX_SIDES && words->functions.count == view->profile->functions.values.count);
	vector_for_each(entry, &view->profile->entries) {
		uint64_t weight = column ? view_entry_weight(view, column, entry) : 0;
		uint32_t id = NO_PATH;

		if (words->left_out && words->left_out[entry - view->profile->entries.items])
			weight = 0;
		if (weight || !column) {
			TRY(find_path(set, view->profile, entry, words, &scratch, &id));
			set->paths.items[id].weights[side] += weight;
		}
		TRY_ALLOC(vector_push(&set->entry_paths[side], id));
	}
	return NULL;
}

static int compare_paths(const void *first, const void *second, void *texts)
{
	const struct path *a = first;
	const struct path *b = second;

	for (size_t i = 0; i < a->length && i < b->length; i++) {
		if (a->words[i] != b->words[i])
			return texts ? strcmp(intern_get(texts, a->words[i]),
					      intern_get(texts, b->words[i]))
				     : compare_u64(a->words[i], b->words[i]);
	}
	return compare_u64(a->length, b->length);
}

struct error *path_set_sort(struct path_set *set, const struct intern_table *texts)
{
	cleanup_free uint32_t *ranks = calloc(set->paths.count + 1, sizeof(*ranks));

	TRY_ALLOC(ranks);
	vector_sort_with(&set->paths, compare_paths, (void *)texts);
	vector_for_each(path, &set->paths)
		ranks[path->id] = path - set->paths.items;
	for (size_t side = 0; side < MAX_SIDES; side++) {
		vector_for_each(id, &set->entry_paths[side])
			*id = *id == NO_PATH ? NO_PATH : ranks[*id];
	}
	return NULL;
}

void path_set_deinit(struct path_set *set)
{
	vector_deinit(&set->paths);
	for (size_t side = 0; side < MAX_SIDES; side++)
		vector_deinit(&set->entry_paths[side]);
	intern_table_deinit(&set->keys);
}

void path_words_deinit(struct path_words *words)
{
	vector_deinit(&words->functions);
	vector_deinit(&words->contexts);
}
