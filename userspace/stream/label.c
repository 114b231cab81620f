/* A packed label is a byte for its type, then its key and its value, each ending in NUL. */
#include "stream/label.h"

#include <errno.h>
#include <stdlib.h>

#include "common/cursor.h"
#include "stream/known_labels.h"

/* Recordings store these numbers. A type that is not here reads as text. */
enum label_type {
	LABEL_TYPE_TEXT = 1,
	LABEL_TYPE_NUMBER = 2,
};

const char *const builtin_label_keys[BUILTIN_LABEL_COUNT] = {
	"comm", "process", "cgroup", "container", "pid", "tid", "cpu",
};

enum builtin_label builtin_label_find(const char *key)
{
	enum builtin_label builtin = 0;

	while (builtin < BUILTIN_LABEL_COUNT && strcmp(builtin_label_keys[builtin], key) != 0)
		builtin++;
	return builtin;
}

bool label_key_is_reserved(const char *key)
{
	static const char *const keys[] = {
		SERVICE_LABEL, NAMESPACE_LABEL, POD_LABEL,    CONTAINER_NAME_LABEL,
		UNIT_LABEL,    HOST_LABEL,      FOLDER_LABEL,
	};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (strcmp(key, keys[i]) == 0)
			return true;
	}
	return builtin_label_find(key) != BUILTIN_LABEL_COUNT;
}

struct error *label_parse(const char *text, char key[LABEL_KEY_LIMIT + 1], struct label *label)
{
	size_t length = strcspn(text, "=,");

	if (!length || length > LABEL_KEY_LIMIT || text[length] != '=')
		return error_create("a label is KEY=VALUE, with a key of 1 to %d bytes and no "
				    "comma, not '%s'",
				    LABEL_KEY_LIMIT, text);
	snprintf(key, LABEL_KEY_LIMIT + 1, "%.*s", (int)length, text);
	*label = (struct label){ key, text + length + 1, false };
	return NULL;
}

void label_set_append(struct buffer *bytes, struct label label)
{
	if (!*label.text)
		return;
	buffer_u8(bytes, label.is_number ? LABEL_TYPE_NUMBER : LABEL_TYPE_TEXT);
	buffer_string(bytes, label.key);
	buffer_string(bytes, label.text);
}

bool label_set_try_put(struct buffer *bytes, struct label label)
{
	struct label old =
		label_set_find((struct label_set){ bytes->data, bytes->size }, label.key);
	size_t old_size = *old.text ? label_size(old) : 0;

	if (bytes->size - old_size + label_size(label) > LABEL_SET_LIMIT)
		return false;
	if (old_size) {
		size_t start = (const uint8_t *)old.key - 1 - bytes->data;

		bytes->size -= old_size;
		memmove(bytes->data + start, bytes->data + start + old_size, bytes->size - start);
	}
	label_set_append(bytes, label);
	return true;
}

struct error *label_set_put(struct buffer *bytes, struct label label)
{
	if (*label.text && builtin_label_find(label.key) != BUILTIN_LABEL_COUNT)
		return error_create("every sample already has the label '%s'; choose another key",
				    label.key);
	if (!label_set_try_put(bytes, label))
		return error_create("the labels of a sample can take at most %d bytes",
				    LABEL_SET_LIMIT);
	return bytes->failed ? error_no_memory() : NULL;
}

struct error *label_set_put_text(struct buffer *bytes, const char *text)
{
	char key[LABEL_KEY_LIMIT + 1];
	struct label label = { key, "", false };

	return label_parse(text, key, &label) ?: label_set_put(bytes, label);
}

static bool is_integer(const char *text)
{
	char *end;

	errno = 0;
	strtoll(text, &end, 10);
	return end > text && !*end && !errno;
}

bool label_set_next(struct label_set *set, struct label *label)
{
	struct cursor cursor = cursor_over(set->bytes, set->size);
	enum label_type type = cursor_u8(&cursor);

	label->key = cursor_string(&cursor);
	label->text = cursor_string(&cursor);
	label->is_number = type == LABEL_TYPE_NUMBER && is_integer(label->text);
	set->size = cursor_remaining(&cursor);
	set->bytes = cursor_bytes(&cursor, 0);
	return !cursor.failed;
}

struct label label_set_find(struct label_set set, const char *key)
{
	for (struct label label; label_set_next(&set, &label);) {
		if (strcmp(label.key, key) == 0)
			return label;
	}
	return (struct label){ key, "", false };
}
