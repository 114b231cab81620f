#include "pipeline/requests/label_list.h"

#include "common/text.h"
#include "profile/build/live.h"
#include "runtimes/labels/thread_context.h"
#include "stream/known_labels.h"
#include "stream/wait.h"

/* Besides those of label_key_is_reserved(): what mixprof may put on the same sample. */
static const char *const reserved_keys[] = {
	VERSION_LABEL, TYPE_LABEL, LOCK_LABEL, AGE_LABEL, WAIT_LABEL, WAKER_LABEL, WAKER_TID_LABEL,
};

/* How OpenTelemetry and Pyroscope spell those. Each stands for every key that starts with it. */
static const char *const reserved_prefixes[] = {
	"service.name", "service_name", "service.version", "k8s.",      "host.name",
	"container.",   "process.",     "thread.name",     "thread.id", "__",
};

void label_list_deinit(struct label_list *list)
{
	buffer_deinit(&list->text);
}

void label_list_clear(struct label_list *list)
{
	list->text.size = list->count = 0;
	list->is_cut = list->lacks_names = false;
}

static const char *text_at(const struct label_list *list, uint32_t place)
{
	return (const char *)list->text.data + place;
}

static bool is_reserved(const struct label_list *list, const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(reserved_keys); i++) {
		if (strcmp(reserved_keys[i], key) == 0)
			return true;
	}
	for (size_t i = 0; i < ARRAY_SIZE(reserved_prefixes); i++) {
		if (text_starts_with(key, reserved_prefixes[i]))
			return true;
	}
	return label_key_is_reserved(key) || *label_set_find(list->given, key).text;
}

static uint32_t append_text(struct label_list *list, const char *prefix, struct cursor text,
			    size_t limit)
{
	uint32_t place = list->text.size;

	buffer_append(&list->text, prefix, strlen(prefix));
	list->is_cut |=
		!text_append_valid(&list->text, text.data, text.size, limit - strlen(prefix));
	buffer_u8(&list->text, 0);
	return place;
}

/* `--label` and `--sort` split their arguments at these characters. */
static uint32_t append_key(struct label_list *list, const char *prefix, struct cursor key)
{
	uint32_t place = append_text(list, prefix, key, LABEL_KEY_LIMIT);

	for (char *at = (char *)list->text.data + place;
	     !list->text.failed && (at = strpbrk(at, "=,"));)
		*at = '_';
	return place;
}

static void insert(struct label_list *list, struct listed_label label, uint32_t capacity)
{
	uint32_t index = 0;
	int order = 1;

	if (list->text.failed)
		return;
	while (index < list->count && (order = strcmp(text_at(list, label.key),
						      text_at(list, list->items[index].key))) > 0)
		index++;
	if (order && list->count >= capacity) {
		list->is_cut = true;
		return;
	}
	if (order)
		memmove(&list->items[index + 1], &list->items[index],
			(list->count++ - index) * sizeof(label));
	list->items[index] = label;
}

void label_list_add(struct label_list *list, struct cursor key, struct cursor value)
{
	struct listed_label label = { append_key(list, "", key) };

	if (!key.size || list->text.failed)
		return;
	if (is_reserved(list, text_at(list, label.key)))
		label.key = append_key(list, RENAMED_PREFIX, key);
	label.value = append_text(list, "", value, THREAD_LABEL_SIZE);
	insert(list, label, THREAD_LABEL_COUNT);
}

static void add_id(struct label_list *list, const char *key, const uint8_t *id, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	struct listed_label label = { list->text.size };
	bool is_set = false;

	buffer_string(&list->text, key);
	label.value = list->text.size;
	for (size_t i = 0; i < size; i++) {
		is_set |= id[i] != 0;
		buffer_u8(&list->text, digits[id[i] >> 4]);
		buffer_u8(&list->text, digits[id[i] & 0xf]);
	}
	buffer_u8(&list->text, 0);
	if (is_set)
		insert(list, label, ARRAY_SIZE(list->items));
}

void label_list_add_record(struct label_list *list, struct cursor record,
			   const struct key_names *names)
{
	struct thread_record head;

	cursor_copy(&record, &head, sizeof(head));
	if (head.valid != 1)
		return;
	list->is_cut |= head.attributes_size > cursor_remaining(&record);
	record = cursor_slice(&record, min_u64(head.attributes_size, cursor_remaining(&record)));
	while (cursor_remaining(&record)) {
		const char *key = key_names_get(names, cursor_u8(&record));
		struct cursor value = cursor_slice(&record, cursor_u8(&record));

		if (record.failed)
			break;
		if (key)
			label_list_add(list, cursor_over(key, strlen(key)), value);
		list->lacks_names |= !key;
	}
	add_id(list, TRACE_ID_LABEL, head.trace_id, sizeof(head.trace_id));
	add_id(list, SPAN_ID_LABEL, head.span_id, sizeof(head.span_id));
}

struct error *label_list_put(const struct label_list *list, struct buffer *set)
{
	TRY_ALLOC(!list->text.failed);
	for (uint32_t i = 0; i < list->count; i++)
		TRY(label_set_put(set, (struct label){ text_at(list, list->items[i].key),
						       text_at(list, list->items[i].value) }));
	return NULL;
}
