#include "profile/quality/site_index.h"

#include "common/hash.h"

#define CHUNK_SHIFT 8

struct site {
	uint64_t module;
	uint64_t offset;
};

void site_index_deinit(struct site_index *index)
{
	intern_table_deinit(&index->sites);
	hash_map_deinit(&index->chunks);
	vector_deinit(&index->older);
}

static uint64_t chunk_key(uint64_t module, uint64_t chunk)
{
	return hash_combine(0, module) + chunk;
}

uint32_t site_index_find(const struct site_index *index, const struct frame *frame)
{
	struct site site = { frame->module->id, frame->offset };

	return intern_find(&index->sites, &site, sizeof(site));
}

uint32_t site_index_add(struct site_index *index, const struct frame *frame)
{
	struct site site = { frame->module->id, frame->offset };
	uint32_t id = intern_find(&index->sites, &site, sizeof(site));

	if (id != NO_SITE)
		return id;
	struct hash_entry *chunk =
		hash_map_insert(&index->chunks, chunk_key(site.module, site.offset >> CHUNK_SHIFT));

	if (!chunk || !vector_reserve(&index->older, index->older.count + 1))
		return NO_SITE;
	id = intern(&index->sites, &site, sizeof(site));
	if (id == NO_SITE)
		return NO_SITE;
	index->older.items[index->older.count++] = (uint32_t)chunk->number - 1;
	chunk->number = id + 1;
	return id;
}

static bool covers(const struct site_index *index, uint32_t id, const struct module *module,
		   const struct symbol *symbol)
{
	const struct site *site = intern_get(&index->sites, id);

	return site->module == module->id && site->offset >= symbol->offset &&
	       site->offset - symbol->offset < symbol->size;
}

void site_index_visit(const struct site_index *index, const struct module *module,
		      const struct symbol *symbol, void (*visit)(void *context, uint32_t site),
		      void *context)
{
	uint64_t chunk_count = (symbol->size >> CHUNK_SHIFT) + 2;

	if (chunk_count > site_index_size(index)) {
		for (uint32_t id = 0; id < site_index_size(index); id++) {
			if (covers(index, id, module, symbol))
				visit(context, id);
		}
		return;
	}
	for (uint64_t i = 0; i < chunk_count; i++) {
		const struct hash_entry *chunk = hash_map_find(
			&index->chunks, chunk_key(module->id, (symbol->offset >> CHUNK_SHIFT) + i));

		for (uint32_t id = chunk ? chunk->number - 1 : NO_SITE; id != NO_SITE;
		     id = index->older.items[id]) {
			if (covers(index, id, module, symbol))
				visit(context, id);
		}
	}
}
