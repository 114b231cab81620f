/*
 * Makes a graph from what a runtime says in its own terms: addresses for objects, and numbers for
 * types. Either may be used before it is defined. A zeroed builder is empty.
 */
#pragma once

#include "common/hash_map.h"
#include "profile/heap/graph.h"

struct heap_link {
	uint64_t from; /* an object's address, or for a root, an id in `root_names` */
	uint64_t to;
};

typedef VECTOR(struct heap_link) heap_link_vector;

struct heap_builder {
	struct heap_graph graph; /* its types are indices into `type_ids`, and it has no edges */
	struct hash_map type_ids;
	u64_vector targets;
	heap_link_vector links;
	heap_link_vector roots;
	struct intern_table root_names; /* a group and perhaps a name, each ending in NUL */
};

void heap_builder_deinit(struct heap_builder *builder);

/* Objects and references are two lists. Each object takes the next `reference_count` of those. */
struct error *heap_builder_add_object(struct heap_builder *builder, uint64_t address, uint64_t type,
				      uint64_t size, uint64_t reference_count);
/* The same for Mono, which goes on with the last object in a further record of size 0. */
struct error *heap_builder_add_part(struct heap_builder *builder, uint64_t address, uint64_t type,
				    uint64_t size, uint64_t reference_count);
struct error *heap_builder_add_reference(struct heap_builder *builder, uint64_t target);
/* An object that lives as long as another, without being in any of its fields. */
struct error *heap_builder_add_link(struct heap_builder *builder, uint64_t from, uint64_t to);
/* `group` is a name in brackets. `static_field` may be NULL. */
struct error *heap_builder_add_root(struct heap_builder *builder, const char *group,
				    const char *static_field, uint64_t target);

struct heap_type_namer {
	/* NULL if the type is unknown. */
	const char *(*name)(const void *context, uint64_t type);
	const void *context;
};

/* Empties the builder. Notes a shortfall if the two lists do not match. */
struct error *heap_builder_finish(struct heap_builder *builder, const struct heap_type_namer *namer,
				  struct heap_graph *out);
