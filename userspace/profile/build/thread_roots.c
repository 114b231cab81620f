#include "profile/build/thread_roots.h"

/* As a string of the profile. */
static uint32_t root_name(const struct profile *profile, const struct profile_entry *entry)
{
	struct profile_stack stack = profile_stack(profile, entry->stack);

	return profile_function_at(profile, stack.locations[stack.depth - 1])->name;
}

struct error *thread_roots_learn(const struct profile *profile, struct intern_table *names)
{
	cleanup_free bool *is_root = calloc(profile->strings.values.count, sizeof(*is_root));

	TRY_ALLOC(is_root);
	vector_for_each(entry, &profile->entries)
		is_root[root_name(profile, entry)] = true;
	for (uint32_t id = 0; id < profile->contexts.values.count; id++) {
		uint32_t name = profile_context(profile, id)->thread_name;

		if (name && !is_root[name])
			TRY_ALLOC(intern_copy(names, profile_string(profile, name)));
	}
	return NULL;
}

static bool lacks_thread(const struct profile *profile, const struct profile_entry *entry)
{
	return profile->events.items[entry->event].info.lacks_unit &&
	       !profile_context(profile, entry->context)->thread_name;
}

static bool are_roots_threads(const struct profile *profile, const struct intern_table *names)
{
	bool has_known_root = false;

	vector_for_each(entry, &profile->entries) {
		const char *root = profile_string(profile, root_name(profile, entry));

		if (!lacks_thread(profile, entry))
			continue;
		if (profile_stack(profile, entry->stack).depth < 2)
			return false;
		has_known_root |= intern_find(names, root, strlen(root)) != INTERN_FAILED;
	}
	return has_known_root;
}

struct error *thread_roots_apply(struct profile *profile, const struct intern_table *names)
{
	if (!are_roots_threads(profile, names))
		return NULL;
	vector_for_each(entry, &profile->entries) {
		struct profile_stack stack = profile_stack(profile, entry->stack);
		struct profile_context context = *profile_context(profile, entry->context);

		if (!lacks_thread(profile, entry))
			continue;
		context.thread_name = root_name(profile, entry);
		entry->context = intern(&profile->contexts, &context, sizeof(context));
		entry->stack = intern(&profile->stacks, stack.locations,
				      (stack.depth - 1) * sizeof(*stack.locations));
		TRY_ALLOC(entry->context != INTERN_FAILED && entry->stack != INTERN_FAILED);
	}
	return NULL;
}
