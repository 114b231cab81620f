#include "formats/html/stacks.h"

/* The words of each profile's functions and programs. */
struct side_words {
	struct path_words sides[MAX_SIDES];
};

static void side_words_deinit(struct side_words *words)
{
	for (size_t i = 0; i < MAX_SIDES; i++)
		path_words_deinit(&words->sides[i]);
}

static enum html_kind kind_of(struct function_text function)
{
	if (function.runtime)
		return HTML_FIRST_RUNTIME + function.runtime - RUNTIME_ID_MONO;
	if (function.kind == MODULE_KERNEL)
		return HTML_KERNEL;
	if (function.kind == MODULE_JIT)
		return HTML_MANAGED;
	return !*function.module || strcmp(function.module, "[unknown]") == 0 ? HTML_UNKNOWN
									      : HTML_NATIVE;
}

static struct error *add_function(struct html_stacks *set, struct function_text text,
				  enum html_kind kind, bool by_name, u32_vector *ids)
{
	struct html_function function = { text.name, intern_string(&set->modules, text.module),
					  kind, 0 };
	CLEANUP(buffer_deinit) struct buffer key = {};

	TRY_ALLOC(function.module != INTERN_FAILED);
	buffer_string(&key, function.name);
	if (!by_name) {
		buffer_u32(&key, function.module);
		buffer_u8(&key, function.kind);
	}
	TRY_ALLOC(!key.failed);
	function.id = intern(&set->function_keys, key.data, key.size);
	TRY_ALLOC(function.id != INTERN_FAILED);
	if (function.id == set->functions.count)
		TRY_ALLOC(vector_push(&set->functions, function));
	TRY_ALLOC(vector_push(ids, function.id));
	return NULL;
}

static bool spans_programs(const struct profile *profile)
{
	const struct profile_context *first = NULL;

	for (size_t id = 0; id < profile->contexts.values.count; id++) {
		const struct profile_context *context = profile_context(profile, id);

		first = first ?: context;
		if (context->pid != first->pid && context->process_name != first->process_name)
			return true;
	}
	return false;
}

static struct error *add_words(struct html_stacks *set, const struct profile *profile,
			       bool is_difference, struct path_words *words)
{
	for (size_t id = 0; id < profile->functions.values.count; id++) {
		struct function_text function = profile_function_text(profile, id);

		TRY(add_function(set, function, kind_of(function), is_difference,
				 &words->functions));
	}
	if (is_difference || !spans_programs(profile))
		return NULL;
	for (size_t id = 0; id < profile->contexts.values.count; id++) {
		const char *name =
			profile_string(profile, profile_context(profile, id)->process_name);

		TRY(add_function(set, (struct function_text){ name, "", .kind = MODULE_NATIVE },
				 HTML_PROCESS, false, &words->contexts));
	}
	return NULL;
}

static int compare_functions(const void *first, const void *second)
{
	const struct html_function *a = first;
	const struct html_function *b = second;

	return strcmp(a->name, b->name) ?: compare_u64(a->id, b->id);
}

static struct error *sort_functions(struct html_stacks *set, struct side_words *words)
{
	cleanup_free uint32_t *ranks = calloc(set->functions.count + 1, sizeof(*ranks));

	TRY_ALLOC(ranks);
	vector_sort(&set->functions, compare_functions);
	vector_for_each(function, &set->functions)
		ranks[function->id] = function - set->functions.items;
	for (size_t i = 0; i < MAX_SIDES; i++) {
		vector_for_each(id, &words->sides[i].functions)
			*id = ranks[*id];
		vector_for_each(id, &words->sides[i].contexts)
			*id = ranks[*id];
	}
	return NULL;
}

static void weigh_stacks(struct path_set *stacks, size_t side, const struct view *view)
{
	for (size_t i = 0; i < view->profile->entries.count; i++)
		stacks->paths.items[stacks->entry_paths[side].items[i]].weights[side] +=
			view_entry_weight(view, view->columns, &view->profile->entries.items[i]);
}

struct error *html_stacks_init(struct html_stacks *set, const struct view *const *views,
			       size_t count)
{
	CLEANUP(side_words_deinit) struct side_words words = {};

	/* The newer profile goes first, so that a function in both shows its newer module. */
	for (size_t i = count; i--;)
		TRY(add_words(set, views[i]->profile, count > 1, &words.sides[i]));
	TRY(sort_functions(set, &words));
	for (size_t i = 0; i < count; i++) {
		TRY(path_set_add(&set->stacks, i, views[i], NULL, &words.sides[i]));
		weigh_stacks(&set->stacks, i, views[i]);
	}
	return path_set_sort(&set->stacks, NULL);
}

void html_stacks_deinit(struct html_stacks *set)
{
	intern_table_deinit(&set->modules);
	vector_deinit(&set->functions);
	path_set_deinit(&set->stacks);
	intern_table_deinit(&set->function_keys);
}

void html_describe_filter(const struct profile *profile, bool compares, struct buffer *out)
{
	struct filter borrowed =
		profile->options.filter ? *profile->options.filter : (struct filter){};

	if (compares)
		borrowed.since = borrowed.until = 0;
	filter_describe(&borrowed, out);
}
