/*
 * Mono reports a root as the address that holds it, and at other times, what each range of
 * addresses is for. This puts the two together. A zeroed list is empty.
 */
#pragma once

#include "profile/heap/builder.h"

struct mono_root_range {
	uint64_t start;
	uint64_t size; /* 0 where the range at `start` ends */
	uint64_t time;
	uint8_t source; /* Mono's MonoGCRootSource */
	uint64_t key;   /* for static fields, their class's vtable, or 0 if `name` is the field's */
	const char *name;
};

struct mono_root_ranges {
	VECTOR(struct mono_root_range) ranges;
	struct intern_table names;
};

void mono_root_ranges_deinit(struct mono_root_ranges *ranges);
/* In any order. */
struct error *mono_root_ranges_add(struct mono_root_ranges *ranges, struct mono_root_range range);
/* Adds roots, each from an address to an object, under the names of the ranges at `time`. */
struct error *mono_roots_add(struct mono_root_ranges *ranges, const heap_link_vector *roots,
			     uint64_t time, const struct heap_type_namer *namer,
			     struct heap_builder *builder);
