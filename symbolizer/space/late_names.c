#include "symbolizer/space/late_names.h"

#include <string.h>

/* How far back in the queue code looks for code around it. Bounds the cost of a large late map. */
#define MAX_OVERTAKEN 4096

static bool is_inside(const struct late_code *inner, const struct late_code *outer)
{
	const struct symbol *small = &inner->code->symbol;
	const struct symbol *large = &outer->code->symbol;

	return inner->entry == outer->entry && inner->is_late && outer->is_late &&
	       small->size < large->size && small->offset >= large->offset &&
	       symbol_end(small) <= symbol_end(large);
}

void late_names_add(late_code_queue *queue, struct module_table *modules,
		    struct module_entry *entry, const struct symbol *code, bool is_late)
{
	uint64_t end = symbol_end(code);

	if (unnamed_sites_next(&entry->unnamed, code->offset, end) == end ||
	    !vector_reserve(queue, queue->count + 1))
		return;
	struct late_code late = { entry, stored_symbol_create(modules, code), is_late };
	size_t place = queue->count - min_u64(queue->count, MAX_OVERTAKEN);

	if (!late.code)
		return;
	while (place < queue->count && !is_inside(&late, &queue->items[place]))
		place++;
	memmove(queue->items + place + 1, queue->items + place,
		(queue->count++ - place) * sizeof(late));
	queue->items[place] = late;
	entry->references++;
}

/* What other code has settled already cuts this code into pieces. Each is a symbol of its own. */
static struct error *name_sites(const struct late_code *late, struct module_table *modules,
				const struct site_receiver *receiver)
{
	const struct symbol *code = &late->code->symbol;
	struct unnamed_sites *unnamed = &late->entry->unnamed;

	for (uint64_t start = code->offset, end = symbol_end(code);
	     unnamed_sites_settle(unnamed, &start, &end); start = end, end = symbol_end(code)) {
		struct symbol piece = *code;
		struct site site = { .module = &late->entry->module, .symbol = &piece };

		module_renew_scope(modules, late->entry);
		piece.id = module_table_new_id(modules);
		piece.offset = start;
		piece.size = end - start;
		piece.line_count = start == code->offset ? code->line_count : 0;
		for (site.offset = start; late->is_late; site.offset++) {
			site.offset = unnamed_sites_next(unnamed, site.offset, end);
			if (site.offset == end)
				break;
			TRY(receiver->receive(receiver->context, &site));
		}
	}
	return NULL;
}

struct error *late_names_deliver(late_code_queue *queue, struct module_table *modules,
				 const struct site_receiver *receiver)
{
	struct error *error = NULL;

	vector_for_each(late, queue) {
		if (receiver && !error)
			error = name_sites(late, modules, receiver);
		late->entry->references--;
		free(late->code);
	}
	vector_deinit(queue);
	return error;
}
