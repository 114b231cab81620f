/* What the ranges of a code table hold. Only code_table.c and method_pack.c use this. */
#pragma once

#include <string.h>

#include "symbolizer/code.h"
#include "symbolizer/space/code_store.h"

/* The start of both a method and a pack of methods. */
struct code_entry {
	struct range_value shared;
	bool is_pack;
};

/* The parts that few methods have. Lines, their file names and unwind data follow it. */
struct method_details {
	size_t size;
	const void *unwind_data;
	uint32_t unwind_size;
	uint32_t unwind_header_size;
	uint32_t line_count;
	struct code_line lines[];
};

struct method {
	struct code_entry entry;
	uint64_t id;
	uint64_t start;
	uint64_t time;        /* when it was announced */
	uint64_t latest_time; /* 0 unless it came from a map with no times */
	uint64_t valid_from;
	uint64_t bytes; /* a position in the ring */
	struct method_details *details;
	struct attachment unwind;
	uint32_t size;
	uint8_t frame;
	bool is_ambiguous;
	bool is_sampled;
	char text[]; /* the name, then the variant */
};

static inline struct code_store *store_of(const struct code_table *table)
{
	return container_of(table->ranges.owner, struct code_store, owner);
}

static inline bool holds_pack(const struct range *range)
{
	return container_of(range->value, struct code_entry, shared)->is_pack;
}

static inline struct method *method_of(const struct range *range)
{
	assert(!holds_pack(range));
	return container_of(range->value, struct method, entry.shared);
}

static inline const char *variant_of(const struct method *method)
{
	return method->text + strlen(method->text) + 1;
}

/* Of the struct with its text. */
static inline size_t method_length(const struct method *method)
{
	return offsetof(struct method, text) + strlen(method->text) + strlen(variant_of(method)) +
	       2;
}

/* What it counts as against the budget. */
static inline size_t method_memory(const struct method *method)
{
	return method_length(method) + 2 * sizeof(struct range) +
	       (method->details ? method->details->size : 0);
}
