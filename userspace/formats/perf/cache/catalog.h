/*
 * The modules and symbols that a recording has needed so far. Each is described once in the
 * recording, for mixprof. Those that stock perf could not name by itself also go into generated
 * files in the build-id cache.
 */
#pragma once

#include "formats/perf/cache/build_id_cache.h"
#include "formats/perf/extension.h"

struct catalog_module {
	struct recorded_module recorded;
	struct symbol_list symbols;
	struct hash_map unnamed_functions; /* the size that each was last given, by its offset */
	bool is_unpublished;               /* it has symbols that the cache lacks */
};

/* Lists a symbol for stock perf, under the name that a report shows. False if memory ran out. */
bool catalog_module_list(struct catalog_module *module, const struct symbol *symbol);

/* The arguments of catalog_store(), copied so that another thread can call it. */
struct cache_update {
	struct recorded_module module; /* only its perf_path is kept */
	struct symbol_list symbols;
};

typedef VECTOR(struct cache_update) cache_update_vector;

void cache_updates_deinit(cache_update_vector *updates);

/* Zero it, then set the first three fields. */
struct catalog {
	struct build_id_cache cache; /* its folder may be NULL */
	struct record_buffer *entries;
	cache_update_vector *updates;

	VECTOR(struct catalog_module *) modules;
	VECTOR(struct catalog_module *) unpublished;
	struct hash_map by_module_id;
	struct hash_map by_contents;
	struct hash_map inodes;                           /* of mapped files with no build-id */
	struct catalog_module *methods[RUNTIME_ID_COUNT]; /* by the runtime of their module */
	struct catalog_module *truncated;
	uint64_t next_method_offset;
	size_t symbol_count;
	uint32_t last_number;
	struct build_id salt;
	struct buffer build_ids; /* the BUILD_ID feature */
};

void catalog_deinit(struct catalog *catalog);

/* Notes what tells a file from its replacement when it has no build-id. */
struct error *catalog_note_mapping(struct catalog *catalog, const struct mapping_info *mapping);

/* These give NULL if memory ran out. Modules last until catalog_reset(). */

/* For a module that is mapped at `start`. Named JIT methods go to catalog_add_method() instead. */
struct catalog_module *catalog_module_of(struct catalog *catalog, const struct module *module,
					 uint64_t start);
struct catalog_module *catalog_truncated_module(struct catalog *catalog);
/* Gives a JIT method a place in the next generated file. */
struct catalog_module *catalog_add_method(struct catalog *catalog, const struct module *owner,
					  const struct symbol *symbol, uint64_t *offset);

struct error *catalog_add_symbol(struct catalog *catalog, struct catalog_module *module,
				 const struct symbol *symbol);
/* Describes the function of an unnamed site, from its start as far as the site. */
struct error *catalog_add_unnamed_site(struct catalog *catalog, struct catalog_module *module,
				       const struct site *site);

/* Appends to `updates` what the cache lacks. */
struct error *catalog_publish(struct catalog *catalog);
/* The same, with the symbols of real files too, in case those have gone. Then forgets all. */
struct error *catalog_reset(struct catalog *catalog);
bool catalog_is_full(const struct catalog *catalog);

/* Gives perf the symbols of one module, unless it can do without them. Sets `is_stored`. */
struct error *catalog_store(const struct build_id_cache *cache,
			    const struct recorded_module *module, struct symbol_list *symbols,
			    bool *is_stored);
