/*
 * Turns what a target says its labels are into ones that are safe to keep: few, short, valid UTF-8,
 * and with no key that mixprof or the user has given a meaning.
 */
#pragma once

#include "common/cursor.h"
#include "runtimes/labels/emitted.h"
#include "runtimes/labels/key_names.h"
#include "stream/label.h"

/* Zero it, then set `given`. */
struct label_list {
	struct label_set given; /* by the user, for every sample; borrowed */
	/* What has been left out since the list was cleared. */
	bool is_cut;
	bool lacks_names;

	/* Private. */
	struct buffer text;
	struct listed_label {
		uint32_t key;
		uint32_t value;
	} items[THREAD_LABEL_COUNT + 2]; /* places in `text`, sorted by key */
	uint32_t count;
};

void label_list_deinit(struct label_list *list);
void label_list_clear(struct label_list *list);
/* A later value replaces an earlier one. */
void label_list_add(struct label_list *list, struct cursor key, struct cursor value);
/* Adds the ids and attributes of a struct thread_record. `record` may be only its start. */
void label_list_add_record(struct label_list *list, struct cursor record,
			   const struct key_names *names);
/* Puts them in a set. Equal lists give equal bytes, in whatever order they were filled. */
struct error *label_list_put(const struct label_list *list, struct buffer *set);
