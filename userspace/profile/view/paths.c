#include "profile/view/paths.h"

static struct error *add_path(struct path_set *set, struct path path)
{
	TRY_ALLOC(vector_reserve(&set->paths, set->paths.count + 1));
	uint32_t id = intern(&set->keys, path.names, path.length * sizeof(*path.names));

	TRY_ALLOC(id != INTERN_FAILED);
	if (id < set->paths.count) {
		set->paths.items[id].weight += path.weight;
		return NULL;
	}
	path.names = intern_get(&set->keys, id);
	set->paths.items[set->paths.count++] = path;
	return NULL;
}

struct error *path_set_init(struct path_set *set, const struct view *view,
			    const struct column *column, bool with_thread_names)
{
	const struct profile *profile = view->profile;
	cleanup_free uint32_t *location_names = calloc(profile->locations.count, sizeof(uint32_t));
	CLEANUP(vector_deinit) VECTOR(uint32_t) names = {};

	*set = (struct path_set){};
	TRY_ALLOC(location_names);
	for (size_t id = 0; id < profile->locations.count; id++)
		location_names[id] = profile_function_at(profile, id)->name;
	vector_for_each(entry, &profile->entries) {
		struct profile_stack stack = profile_stack(profile, entry->stack);
		uint64_t weight = view_entry_weight(view, column, entry);

		if (!weight)
			continue;
		names.count = 0;
		if (with_thread_names)
			TRY_ALLOC(vector_push(
				&names, profile_context(profile, entry->context)->thread_name));
		for (size_t i = stack.depth; i-- > 0;)
			TRY_ALLOC(vector_push(&names, location_names[stack.locations[i]]));
		TRY(add_path(set, (struct path){ names.items, names.count, entry->stack, weight }));
	}
	return NULL;
}

void path_set_deinit(struct path_set *set)
{
	vector_deinit(&set->paths);
	intern_table_deinit(&set->keys);
}
