#include "runtimes/reader/walker.h"

void walker_append(struct walker *walker, const struct walker_operation *operations, size_t count)
{
	for (const struct walker_operation *next = operations; next < operations + count; next++) {
		assert(next->jump < WALKER_LABELS && walker->count < WALKER_OPERATIONS);
		if (next->code == WALK_LABEL)
			walker->labels[next->jump] = walker->count + 1;
		else
			walker->operations[walker->count++ % WALKER_OPERATIONS] = *next;
	}
}

uint64_t walker_hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
	__u64 words[WALKER_HASHED_WORDS] = {};

	if (size)
		memcpy(words, bytes, min_u64(size, sizeof(words)));
	return walker_hash(hash, words);
}

uint64_t walker_hash_target(uint64_t hash, struct memory *memory, uint64_t address, size_t size)
{
	__u64 words[WALKER_HASHED_WORDS] = {};

	if (size)
		memory_read(memory, address, words, min_u64(size, sizeof(words)));
	return walker_hash(hash, words);
}

uint32_t walker_new_label(struct walker *walker)
{
	return WALKER_LABELS - ++walker->new_label_count;
}

void walker_link(struct walker *walker)
{
	WALKER_APPEND(walker, LABEL(DONE), { WALK_DONE }, LABEL(FAIL), { WALK_FAIL });
	for (uint32_t i = 0; i < walker->count; i++) {
		uint32_t *jump = &walker->operations[i].jump;

		assert(!*jump || walker->labels[*jump]);
		*jump = *jump ? walker->labels[*jump] - 1 : 0;
	}
}

bool walker_link_before(struct walker *walker, const struct walker *rest)
{
	walker_link(walker);
	uint32_t start = walker->count;

	if (start + rest->count > WALKER_OPERATIONS)
		return false;
	walker->operations[walker->labels[DONE] - 1] = (struct walker_operation)GO_TO(start);
	for (uint32_t i = 0; i < rest->count; i++) {
		walker->operations[walker->count] = rest->operations[i];
		walker->operations[walker->count++].jump += start;
	}
	return true;
}
