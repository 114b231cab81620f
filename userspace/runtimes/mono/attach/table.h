/*
 * Follows the JIT tables of a Mono that has no hook, by reading its memory while it runs.
 *
 * Scans see the tables only now and then, so code is announced just for the time in which it must
 * have been at its address. Code can go only with its domain or as a dynamic method. So a method is
 * dated back to the last time that a domain may have died, a dynamic method lives from its first
 * sighting to its last, and so does a domain's code.
 */
#pragma once

#include "common/error.h"
#include "runtimes/mono/attach/layout.h"
#include "stream/event.h"

struct mono_table;

struct mono_table_listener {
	/* Takes a code load or unload. */
	struct error *(*emit)(void *context, const struct event *event);
	/* Asked before each small step. False leaves the rest for the next scan. */
	bool (*has_room)(void *context);
	void *context;
};

/* Borrows `memory`. The process has run its present program since `start_time`, or longer. */
struct error *mono_table_create(const struct mono_layout *layout, struct memory *memory,
				uint64_t start_time, struct mono_table **out);
void mono_table_destroy(struct mono_table *table);
DEFINE_OWNED(mono_table)

/* An estimate of the bytes that it holds. 0 for NULL. */
size_t mono_table_memory(const struct mono_table *table);
/* Announces what has changed. Only the listener's errors and lack of memory are errors. */
struct error *mono_table_scan(struct mono_table *table, const struct mono_table_listener *listener);
