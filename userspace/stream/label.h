/*
 * Labels: keys and values that say more about a sample, such as its service. Both may come from a
 * user or a target, so escape them on the way out.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

#define LABEL_KEY_LIMIT 128   /* bytes */
#define LABEL_SET_LIMIT 32000 /* bytes: each label takes its key, its value and 3 more */

struct label {
	const char *key;
	const char *text; /* in decimal for a number */
	bool is_number;   /* one that fits an int64_t */
};

/*
 * The labels of one sample, packed so that a set is copied, compared and interned as plain bytes.
 * Recordings store the same bytes. A zeroed set is empty.
 */
struct label_set {
	const void *bytes;
	uint32_t size;
};

/* Keys that every sample has as fields of its own. No set holds them. */
enum builtin_label {
	LABEL_COMM,
	LABEL_PROCESS,
	LABEL_CGROUP,
	LABEL_CONTAINER,
	LABEL_PID,
	LABEL_TID,
	LABEL_CPU,
	BUILTIN_LABEL_COUNT,
};

extern const char *const builtin_label_keys[BUILTIN_LABEL_COUNT];

/* BUILTIN_LABEL_COUNT for any other key. */
enum builtin_label builtin_label_find(const char *key);
/* Whether the key is built in or says where a process runs, so that no target may choose it. */
bool label_key_is_reserved(const char *key);

/* What it takes of a set. */
static inline size_t label_size(struct label label)
{
	return strlen(label.key) + strlen(label.text) + 3;
}

/* Splits KEY=VALUE. The label points into `key` and `text`. */
struct error *label_parse(const char *text, char key[LABEL_KEY_LIMIT + 1], struct label *label);
/* Puts a label in the set that `bytes` holds, in place of one with its key. No text removes it. */
struct error *label_set_put(struct buffer *bytes, struct label label);
/* The same for KEY=VALUE. */
struct error *label_set_put_text(struct buffer *bytes, const char *text);
/* The same for a key that is not built in. False, with the set as it was, if there is no room. */
bool label_set_try_put(struct buffer *bytes, struct label label);
/* The same for a key that the set lacks, and a label that is known to fit. */
void label_set_append(struct buffer *bytes, struct label label);
/* Takes the first label off the set. False if no whole label is left. */
bool label_set_next(struct label_set *set, struct label *label);
/* The text is empty if the set lacks the key. */
struct label label_set_find(struct label_set set, const char *key);
