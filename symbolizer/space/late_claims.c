#include "symbolizer/space/late_claims.h"

#include <string.h>

/* Bounds the cost of a map that is all late. */
#define MAX_OVERTAKEN 4096

static void drop_next(struct late_claims *claims)
{
	struct late_claim *claim = &claims->queue.items[claims->next++];

	claim->entry->references--;
	free(claim->code);
}

void late_claims_deinit(struct late_claims *claims)
{
	while (claims->next < claims->queue.count)
		drop_next(claims);
	vector_deinit(&claims->queue);
	claims->next = 0;
}

static bool is_inside(const struct late_claim *inner, const struct late_claim *outer)
{
	const struct symbol *small = &inner->code->symbol;
	const struct symbol *large = &outer->code->symbol;

	return inner->entry == outer->entry && inner->is_late && outer->is_late &&
	       small->size < large->size && small->offset >= large->offset &&
	       small->offset + small->size <= large->offset + large->size;
}

void late_claims_add(struct late_claims *claims, struct module_table *modules,
		     struct module_entry *entry, uint64_t offset, const struct code_info *code)
{
	size_t count = claims->queue.count;
	uint64_t start = offset;
	uint64_t end = offset + code->size;

	if (!entry || !late_names_find_gap(&entry->late_names, &start, &end) ||
	    !vector_reserve(&claims->queue, count + 1))
		return;
	struct symbol fields = {
		.offset = offset,
		.size = code->size,
		.name = code->name,
		.variant = code->variant,
		.lines = code->lines,
		.line_count = code->line_count,
	};
	struct late_claim claim = { entry, stored_symbol_create(modules, &fields), code->is_late };
	struct late_claim *items = claims->queue.items;
	size_t place = count - min_u64(count - claims->next, MAX_OVERTAKEN);

	if (!claim.code)
		return;
	while (place < count && !is_inside(&claim, &items[place]))
		place++;
	memmove(items + place + 1, items + place, (count - place) * sizeof(*items));
	items[place] = claim;
	claims->queue.count++;
	entry->references++;
}

bool late_claims_take(struct late_claims *claims, uint64_t *last_id, struct late_name *out)
{
	for (; claims->next < claims->queue.count; drop_next(claims)) {
		const struct late_claim *claim = &claims->queue.items[claims->next];
		const struct symbol *code = &claim->code->symbol;
		struct late_names *names = &claim->entry->late_names;
		uint64_t start = code->offset;
		uint64_t end = start + code->size;

		if (!claim->is_late || !late_names_find_gap(names, &start, &end)) {
			late_names_settle(names, code->offset, code->offset + code->size);
		} else if (late_names_settle(names, start, end)) {
			claims->piece = *code;
			claims->piece.id = ++*last_id;
			claims->piece.offset = start;
			claims->piece.size = end - start;
			claims->piece.line_count = start == code->offset ? code->line_count : 0;
			*out = (struct late_name){ &claim->entry->module, &claims->piece };
			return true;
		}
	}
	claims->queue.count = claims->next = 0;
	return false;
}
