#include "common/intern.h"

#include <stdlib.h>

#include "common/hash.h"

#define BLOCK_SIZE (32 * 1024)

void intern_table_deinit(struct intern_table *table)
{
	vector_for_each(block, &table->blocks)
		free(*block);
	vector_deinit(&table->blocks);
	vector_deinit(&table->values);
	free(table->slots);
	*table = (struct intern_table){};
}

/* The slot that holds `wanted`, or the free one where it belongs. */
static uint32_t *probe(const struct intern_table *table, const struct interned *wanted)
{
	for (size_t index = wanted->hash;; index++) {
		uint32_t *slot = &table->slots[index & (table->slot_count - 1)];

		if (!*slot)
			return slot;
		const struct interned *value = &table->values.items[*slot - 1];

		if (value->hash == wanted->hash && value->size == wanted->size &&
		    (!value->size || memcmp(value->data, wanted->data, value->size) == 0))
			return slot;
	}
}

static bool grow_slots(struct intern_table *table)
{
	size_t count = max_u64(64, table->slot_count * 2);
	uint32_t *slots = calloc(count, sizeof(*slots));

	if (!slots)
		return false;
	free(table->slots);
	table->slots = slots;
	table->slot_count = count;
	for (size_t id = 0; id < table->values.count; id++)
		*probe(table, &table->values.items[id]) = id + 1;
	return true;
}

static const void *store(struct intern_table *table, const void *data, size_t size)
{
	size_t needed = align_up(size + 1, 8);

	if (needed > table->spare_size) {
		size_t block_size = max_u64(needed, BLOCK_SIZE);
		char *block = malloc(block_size);

		if (!block || !vector_push(&table->blocks, block)) {
			free(block);
			return NULL;
		}
		table->spare = block;
		table->spare_size = block_size;
	}
	char *copy = table->spare;

	if (size)
		memcpy(copy, data, size);
	copy[size] = '\0';
	table->spare += needed;
	table->spare_size -= needed;
	return copy;
}

uint32_t intern_find(const struct intern_table *table, const void *data, size_t size)
{
	struct interned wanted = { data, size, hash_bytes(data, size) };

	return table->slots ? *probe(table, &wanted) - 1 : INTERN_FAILED;
}

uint32_t intern(struct intern_table *table, const void *data, size_t size)
{
	if (size >= UINT32_MAX || table->values.count >= INTERN_FAILED - 1)
		return INTERN_FAILED;
	if (table->values.count * 2 >= table->slot_count && !grow_slots(table))
		return INTERN_FAILED;
	struct interned wanted = { data, size, hash_bytes(data, size) };
	uint32_t *slot = probe(table, &wanted);

	if (!*slot) {
		wanted.data = store(table, data, size);
		if (!wanted.data || !vector_push(&table->values, wanted))
			return INTERN_FAILED;
		*slot = table->values.count;
	}
	return *slot - 1;
}
