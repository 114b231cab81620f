#include "sampler/bpf/walker_store.h"

#include <string.h>

/* WALKER_WAYS if the bucket of `key` has no way that holds `wanted`. */
static size_t find_way(const struct walker_table *table, uint32_t key, uint32_t wanted)
{
	size_t way = 0;

	while (way < WALKER_WAYS && table->keys[key % WALKER_BUCKETS][way] != wanted)
		way++;
	return way;
}

/* WALKER_PROGRAMS if all are in use. */
static uint32_t store_program(struct walker_store *store, const struct walker_operation *operations)
{
	const size_t size = sizeof(*store->table->programs);
	uint32_t unused = WALKER_PROGRAMS;

	for (uint32_t i = WALKER_PROGRAMS; i--;) {
		if (!store->users[i])
			unused = i;
		else if (memcmp(store->table->programs[i], operations, size) == 0)
			return i;
	}
	if (unused < WALKER_PROGRAMS)
		memcpy(store->table->programs[unused], operations, size);
	return unused;
}

uint32_t walker_store_add(struct walker_store *store, uint32_t key,
			  const struct walker_operation operations[WALKER_OPERATIONS],
			  const uint64_t parameters[WALKER_PARAMETERS], uint64_t bias)
{
	assert(key);
	LOCK(&store->lock);
	size_t way = find_way(store->table, key, key);
	uint32_t program = store_program(store, operations);

	if (way == WALKER_WAYS)
		way = find_way(store->table, key, 0);
	if (way == WALKER_WAYS || program == WALKER_PROGRAMS)
		return 0;
	struct walker_process *process = &store->table->processes[key % WALKER_BUCKETS][way];
	uint8_t *holders = &store->holders[key % WALKER_BUCKETS][way];

	if (!*holders) {
		store->users[program]++;
		process->program = program;
		process->bias = bias;
		memcpy(process->parameters, parameters, sizeof(process->parameters));
		process->serial = ++store->last_serial ?: ++store->last_serial;
		__atomic_store_n(&store->table->keys[key % WALKER_BUCKETS][way], key,
				 __ATOMIC_RELEASE);
	} else if (process->program != program || process->bias != bias ||
		   memcmp(process->parameters, parameters, sizeof(process->parameters)) != 0) {
		return 0;
	}
	++*holders;
	return process->serial;
}

void walker_store_remove(struct walker_store *store, uint32_t key)
{
	LOCK(&store->lock);
	size_t way = find_way(store->table, key, key);

	if (way == WALKER_WAYS || --store->holders[key % WALKER_BUCKETS][way])
		return;
	__atomic_store_n(&store->table->keys[key % WALKER_BUCKETS][way], 0, __ATOMIC_RELEASE);
	store->users[store->table->processes[key % WALKER_BUCKETS][way].program]--;
}
