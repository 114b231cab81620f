#include "formats/partition.h"

static uint32_t key_id(const struct partition *partition, const struct entry_group *group)
{
	return partition->key_ids.items[group->entries[0]->context];
}

static int compare_groups(const void *first, const void *second, void *partition)
{
	const struct entry_group *a = first;
	const struct entry_group *b = second;

	return compare_u64(key_id(partition, a), key_id(partition, b))
		       ?: compare_u64((uintptr_t)a->entries, (uintptr_t)b->entries);
}

struct error *partition_init(struct partition *partition, const struct view *view,
			     void (*append_key)(const void *argument,
						const struct profile_context *context,
						struct buffer *key),
			     const void *argument)
{
	CLEANUP(buffer_deinit) struct buffer key = {};

	for (uint32_t i = 0; i < view->profile->contexts.values.count; i++) {
		key.size = 0;
		append_key(argument, profile_context(view->profile, i), &key);

		uint32_t id = intern(&partition->keys, key.data ?: (void *)"", key.size);

		TRY_ALLOC(!key.failed && id != INTERN_FAILED &&
			  vector_push(&partition->key_ids, id));
	}
	TRY(entry_groups_init(&partition->all, view, view->columns, view->column_count, true));
	vector_sort_with(&partition->all.groups, compare_groups, partition);
	return NULL;
}

void partition_deinit(struct partition *partition)
{
	entry_groups_deinit(&partition->all);
	intern_table_deinit(&partition->keys);
	vector_deinit(&partition->key_ids);
}

struct label_set partition_key(const struct partition *partition, const struct entry_group *group)
{
	const struct interned *key = &partition->keys.values.items[key_id(partition, group)];

	return (struct label_set){ key->data, key->size };
}

const struct entry_group *partition_next(const struct partition *partition,
					 const struct entry_group *group,
					 const struct entry_group *end)
{
	uint32_t id = key_id(partition, group);

	while (group < end && key_id(partition, group) == id)
		group++;
	return group;
}
