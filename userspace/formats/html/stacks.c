#include "formats/html/stacks.h"

typedef VECTOR(uint32_t) id_vector;

/* How the ids of one profile become the set's. */
struct side {
	const struct profile *profile;
	id_vector functions;
	id_vector programs; /* for each context, or none */
};

struct sides {
	struct side items[HTML_MAX_SIDES];
	size_t count;
};

static void sides_deinit(struct sides *sides)
{
	for (size_t i = 0; i < sides->count; i++) {
		vector_deinit(&sides->items[i].functions);
		vector_deinit(&sides->items[i].programs);
	}
}

static enum html_kind kind_of(const struct profile *profile, const struct profile_module *module)
{
	if (module->kind == MODULE_KERNEL)
		return HTML_KERNEL;
	if (module->kind == MODULE_JIT)
		return HTML_MANAGED;
	if (!module->path || strcmp(profile_string(profile, module->path), "[unknown]") == 0)
		return HTML_UNKNOWN;
	return HTML_NATIVE;
}

static struct error *add_function(struct html_stacks *set, struct html_function function,
				  bool by_name, id_vector *ids)
{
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

static struct error *add_functions(struct html_stacks *set, struct side *side, bool by_name)
{
	const struct profile *profile = side->profile;

	for (size_t id = 0; id < profile->functions.values.count; id++) {
		const struct profile_function *source = profile_function(profile, id);
		const struct profile_module *module = &profile->modules.items[source->module];
		const char *path = profile_string(profile, module->path);
		struct html_function function = {
			.name = profile_string(profile, source->name),
			.module = intern_string(&set->modules, path),
			.kind = kind_of(profile, module),
		};

		TRY(add_function(set, function, by_name, &side->functions));
	}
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

static struct error *add_programs(struct html_stacks *set, struct side *side)
{
	const struct profile *profile = side->profile;

	for (size_t id = 0; id < profile->contexts.values.count; id++) {
		struct html_function function = {
			.name = profile_string(profile, profile_context(profile, id)->process_name),
			.module = intern_string(&set->modules, ""),
			.kind = HTML_PROCESS,
		};

		TRY(add_function(set, function, false, &side->programs));
	}
	return NULL;
}

static int compare_functions(const void *first, const void *second)
{
	const struct html_function *a = first;
	const struct html_function *b = second;

	return strcmp(a->name, b->name) ?: compare_u64(a->id, b->id);
}

static struct error *sort_functions(struct html_stacks *set, struct sides *sides)
{
	if (!set->functions.count)
		return NULL;
	cleanup_free uint32_t *ranks = calloc(set->functions.count, sizeof(*ranks));

	TRY_ALLOC(ranks);
	qsort(set->functions.items, set->functions.count, sizeof(*set->functions.items),
	      compare_functions);
	vector_for_each(function, &set->functions)
		ranks[function->id] = function - set->functions.items;
	for (size_t i = 0; i < sides->count; i++) {
		vector_for_each(id, &sides->items[i].functions)
			*id = ranks[*id];
		vector_for_each(id, &sides->items[i].programs)
			*id = ranks[*id];
	}
	return NULL;
}

static struct error *add_stacks(struct html_stacks *set, const struct side *side, uint32_t **out)
{
	const struct profile *profile = side->profile;
	CLEANUP(vector_deinit) id_vector path = {};

	TRY_ALLOC(*out = calloc(profile->entries.count + 1, sizeof(**out)));
	vector_for_each(entry, &profile->entries) {
		struct profile_stack stack = profile_stack(profile, entry->stack);

		path.count = 0;
		if (side->programs.count)
			TRY_ALLOC(vector_push(&path, side->programs.items[entry->context]));
		while (stack.depth--) {
			uint32_t location = stack.locations[stack.depth];
			uint32_t function = profile->locations.items[location].function;

			TRY_ALLOC(vector_push(&path, side->functions.items[function]));
		}
		uint32_t id = intern(&set->stack_keys, path.items, path.count * sizeof(uint32_t));

		TRY_ALLOC(id != INTERN_FAILED);
		struct html_stack added = { intern_get(&set->stack_keys, id), path.count, id };

		if (id == set->stacks.count)
			TRY_ALLOC(vector_push(&set->stacks, added));
		(*out)[entry - profile->entries.items] = id;
	}
	return NULL;
}

static int compare_stacks(const void *first, const void *second)
{
	const struct html_stack *a = first;
	const struct html_stack *b = second;

	for (uint32_t i = 0; i < a->depth && i < b->depth; i++) {
		if (a->functions[i] != b->functions[i])
			return compare_u64(a->functions[i], b->functions[i]);
	}
	return compare_u64(a->depth, b->depth);
}

static struct error *sort_stacks(struct html_stacks *set, const struct sides *sides)
{
	if (!set->stacks.count)
		return NULL;
	cleanup_free uint32_t *ranks = calloc(set->stacks.count, sizeof(*ranks));

	TRY_ALLOC(ranks);
	qsort(set->stacks.items, set->stacks.count, sizeof(*set->stacks.items), compare_stacks);
	vector_for_each(stack, &set->stacks)
		ranks[stack->id] = stack - set->stacks.items;
	for (size_t i = 0; i < sides->count; i++) {
		for (size_t entry = 0; entry < sides->items[i].profile->entries.count; entry++)
			set->entry_stacks[i][entry] = ranks[set->entry_stacks[i][entry]];
	}
	return NULL;
}

struct error *html_stacks_init(struct html_stacks *set, const struct profile *const *profiles,
			       size_t count)
{
	CLEANUP(sides_deinit) struct sides sides = { .count = count };

	/* Last first, so that a function that both have shows its newer module. */
	for (size_t i = count; i--;) {
		sides.items[i].profile = profiles[i];
		TRY(add_functions(set, &sides.items[i], count > 1));
	}
	if (count == 1 && spans_programs(profiles[0]))
		TRY(add_programs(set, &sides.items[0]));
	TRY(sort_functions(set, &sides));
	for (size_t i = 0; i < count; i++)
		TRY(add_stacks(set, &sides.items[i], &set->entry_stacks[i]));
	return sort_stacks(set, &sides);
}

void html_stacks_deinit(struct html_stacks *set)
{
	intern_table_deinit(&set->modules);
	vector_deinit(&set->functions);
	vector_deinit(&set->stacks);
	for (size_t i = 0; i < HTML_MAX_SIDES; i++)
		free(set->entry_stacks[i]);
	intern_table_deinit(&set->function_keys);
	intern_table_deinit(&set->stack_keys);
}
