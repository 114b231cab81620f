#include "unwind/spans.h"

#include <stdlib.h>
#include <string.h>

void span_list_deinit(struct span_list *list)
{
	vector_deinit(&list->spans);
}

void span_list_reset(struct span_list *list, uint64_t start, uint64_t end)
{
	list->start = start;
	list->end = end;
	list->focus = 0;
	list->spans.count = 0;
	list->failed = false;
}

void span_list_add(struct span_list *list, uint64_t start, uint64_t end, struct unwind_rule rule)
{
	struct span *last = list->spans.count ? &list->spans.items[list->spans.count - 1] : NULL;

	start = max_u64(start, list->spans.count ? last->end : list->start);
	end = min_u64(end, list->end);
	if (start >= end || rule.kind == UNWIND_RULE_NONE)
		return;
	if (list->spans.count && last->end == start &&
	    memcmp(&last->rule, &rule, sizeof(rule)) == 0)
		last->end = end;
	else if (!vector_push(&list->spans, (struct span){ start, end, rule }))
		list->failed = true;
}

void span_list_copy(struct span_list *list, const span_vector *spans, uint64_t origin,
		    uint64_t start, uint64_t end)
{
	size_t low = partition_point(i, 0, spans->count, spans->items[i].end <= start - origin);

	for (; low < spans->count && start < end; low++) {
		const struct span *span = &spans->items[low];
		uint64_t from = origin + max_u64(span->start, start - origin);

		if (from >= end)
			break;
		span_list_add(list, from, min_u64(origin + span->end, end), span->rule);
	}
}

span_vector *span_list_freeze(const struct span_list *list)
{
	size_t size = list->spans.count * sizeof(struct span);
	span_vector *spans = list->failed ? NULL : malloc(sizeof(*spans) + size);

	if (!spans)
		return NULL;
	*spans = (span_vector){ .items = (struct span *)(spans + 1), .count = list->spans.count };
	if (size)
		memcpy(spans->items, list->spans.items, size);
	return spans;
}
