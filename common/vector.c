#include "common/vector.h"

#include <stdlib.h>
#include <string.h>

/* The pointer's type varies, so it is moved with memcpy() to respect aliasing rules. */

void vector_deinit(void *vector)
{
	VECTOR(void) any;

	memcpy(&any, vector, sizeof(any));
	free(any.items);
	memset(vector, 0, sizeof(any));
}

bool vector_grow(void *items_pointer, size_t *capacity, size_t total, size_t item_size)
{
	size_t wanted = max_u64(total, max_u64(*capacity + *capacity / 2, 4));
	void *items;

	memcpy(&items, items_pointer, sizeof(items));
	items = reallocarray(items, wanted, item_size);
	if (!items)
		return false;
	memcpy(items_pointer, &items, sizeof(items));
	*capacity = wanted;
	return true;
}
