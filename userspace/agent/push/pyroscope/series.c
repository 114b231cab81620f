#include "agent/push/pyroscope/series.h"

#include <ctype.h>

#include "common/clock.h"
#include "common/text.h"
#include "profile/build/container.h"
#include "stream/known_labels.h"
#include "stream/wait.h"

#define MAX_ORIGINS 2000 /* in a window */
#define MAX_VALUES 50    /* of one key in one service, in an hour */
#define MAX_SETS 500     /* in an hour */
#define HOUR (3600 * SECOND)
/* Pyroscope takes 30 labels. Each profile gets three, a wait its kind, and the server may add one.
 */
#define MAX_LABELS 25
/* It takes values of 2,048 bytes, and in a pprof profile a byte may become four. */
#define LONGEST_OWN_VALUE 512
#define LONGEST_ORIGIN_VALUE 2048
#define LONGEST_FLAG 1024
#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define KEY_SIZE (sizeof(RENAMED_PREFIX) + LABEL_KEY_LIMIT)
#define STRING(number) #number
#define TEXT_OF(macro) STRING(macro)

enum cap {
	CAP_ORIGINS = 1 << 0,
	CAP_VALUES = 1 << 1,
	CAP_SIZE = 1 << 2,
};

static const struct {
	enum metric metric;
	const char *message;
} caps[] = {
	{ METRIC_PUSH_CAPPED_SERIES,
	  "past " TEXT_OF(
		  MAX_ORIGINS) " series in a window, samples are pushed as the service 'other'" },
	{ METRIC_PUSH_CAPPED_VALUES,
	  "past " TEXT_OF(
		  MAX_VALUES) " values of a label in an hour, they are pushed as '[other]', "
			      "and past " TEXT_OF(MAX_SETS) " sets of labels, not at all" },
	{ METRIC_PUSH_CAPPED_SIZE, "some samples' labels are too long or too many for Pyroscope, "
				   "so they are pushed in part" },
};

/* The labels that tell the origin, as they are stored and as they are pushed. */
static const struct {
	const char *stored;
	const char *pushed; /* or NULL */
} origin_keys[] = {
	{ SERVICE_LABEL, SERVICE_NAME_LABEL },
	{ HOST_LABEL, "host" },
	{ NAMESPACE_LABEL, "namespace" },
	{ POD_LABEL, "pod" },
	{ CONTAINER_NAME_LABEL, "container" },
	{ VERSION_LABEL, "version" },
	{ UNIT_LABEL }, /* with its instance, it would make a series of each connection */
};

/* The notation of /ingest has no way to escape these. */
static bool is_allowed_in_value(char character)
{
	return !strchr(",{}", character) && !iscntrl((unsigned char)character);
}

static bool is_valid_value(const char *text)
{
	uint32_t code_point;
	size_t length = 1;

	for (; *text && length; text += length)
		length = is_allowed_in_value(*text) ? text_decode_utf8(text, &code_point) : 0;
	return !*text;
}

/* The index of the --label that has the key, or the count of them. */
static size_t find_given(const struct push_options *options, const char *key, size_t length)
{
	const char *const *labels = options->series_labels;
	size_t i = 0;

	while (i < options->series_label_count &&
	       (strncmp(labels[i], key, length) != 0 || labels[i][length] != '='))
		i++;
	return i;
}

static bool is_given(const struct push_options *options, const char *key)
{
	return find_given(options, key, strlen(key)) < options->series_label_count;
}

struct error *series_add_label(struct push_options *options, const char *label)
{
	size_t length = strspn(label, KEY_CHARACTERS);

	if (!length || label[length] != '=' || isdigit((unsigned char)*label) ||
	    text_starts_with(label, "__"))
		return error_create("--label takes KEY=VALUE, with a key of letters, digits and _ "
				    "that starts with neither a digit nor __, not '%s'",
				    label);
	if (text_starts_with(label, SERVICE_NAME_LABEL "="))
		return error_create("use --service to set " SERVICE_NAME_LABEL);
	if (strlen(label) > LONGEST_FLAG || !is_valid_value(label + length + 1))
		return error_create("--label takes up to %d bytes of UTF-8, with no comma or brace",
				    LONGEST_FLAG);
	size_t index = find_given(options, label, length);

	if (index == MAX_SERIES_LABELS)
		return error_create("--label can be given at most %d times", MAX_SERIES_LABELS);
	options->series_labels[index] = label;
	options->series_label_count += index == options->series_label_count;
	return NULL;
}

struct error *series_check_service(const char *service)
{
	if (*service && strlen(service) <= LONGEST_FLAG &&
	    !service[strspn(service, SERVICE_CHARACTERS)])
		return NULL;
	return error_create("--service takes letters, digits and any of _-./, not '%s'", service);
}

static void forget_own_labels(struct series_table *table)
{
	intern_table_deinit(&table->values);
	hash_map_deinit(&table->value_counts);
	intern_table_deinit(&table->sets);
}

void series_table_deinit(struct series_table *table)
{
	forget_own_labels(table);
	intern_table_deinit(&table->origins);
	buffer_deinit(&table->labels);
	buffer_deinit(&table->scratch);
}

void series_table_end_window(struct series_table *table)
{
	intern_table_deinit(&table->origins);
	if (table->end_of_hour && clock_now() >= table->end_of_hour) {
		forget_own_labels(table);
		table->end_of_hour = table->logged_caps = 0;
	}
	table->end_of_hour = table->end_of_hour ?: clock_now() + HOUR;
}

static bool is_origin_key(const struct push_options *options, const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(origin_keys); i++) {
		if (origin_keys[i].pushed && strcmp(key, origin_keys[i].pushed) == 0)
			return true;
	}
	return is_given(options, key);
}

struct label_set series_origin(const struct push_options *options, struct label_set labels)
{
	struct label_set origin = { labels.bytes, 0 };

	for (struct label label;
	     label_set_next(&labels, &label) && is_origin_key(options, label.key);)
		origin.size += label_size(label);
	return origin;
}

/* One sample's relabelling. */
struct work {
	struct series_table *table;
	const char *service;
	size_t label_count;
	uint32_t caps; /* those that it has met */
};

static struct label_set labels_so_far(const struct series_table *table)
{
	return (struct label_set){ table->labels.data, table->labels.size };
}

/* Whether the bytes are in the table, or else could be added with it under `limit`. */
static bool admit(struct series_table *table, struct intern_table *known,
		  const struct buffer *bytes, size_t limit)
{
	table->labels.failed |= bytes->failed;
	if (table->labels.failed)
		return false;
	if (known->values.count >= limit)
		return intern_find(known, bytes->data, bytes->size) != INTERN_FAILED;
	table->labels.failed |= intern(known, bytes->data, bytes->size) == INTERN_FAILED;
	return true;
}

static void append(struct work *work, const char *key, const char *text, size_t limit)
{
	struct buffer *value = &work->table->scratch;

	value->size = 0;
	if (!text_append_valid(value, text, strlen(text), limit))
		work->caps |= CAP_SIZE;
	buffer_u8(value, 0);
	work->table->labels.failed |= value->failed;
	if (!value->failed)
		label_set_append(&work->table->labels, (struct label){ key, (char *)value->data });
	work->label_count += *text != '\0';
}

/* `sample` is NULL for the origin that takes what has no room. */
static void append_origin(struct work *work, const struct sample *sample, const char *host)
{
	const struct push_options *options = work->table->options;
	char id[CONTAINER_ID_LENGTH + 1];
	char key[LONGEST_FLAG];

	work->table->labels.size = work->label_count = 0;
	container_id_from_cgroup(sample ? sample->cgroup : NULL, id);
	id[CONTAINER_SHORT_ID_LENGTH] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(origin_keys); i++) {
		const char *stored = origin_keys[i].stored;
		const char *text = sample ? label_set_find(sample->labels, stored).text : "";

		if (strcmp(stored, SERVICE_LABEL) == 0)
			text = work->service;
		else if (strcmp(stored, HOST_LABEL) == 0)
			text = host;
		else if (strcmp(stored, CONTAINER_NAME_LABEL) == 0 && !*text)
			text = id;
		if (origin_keys[i].pushed && !is_given(options, origin_keys[i].pushed))
			append(work, origin_keys[i].pushed, text, LONGEST_ORIGIN_VALUE);
	}
	for (size_t i = 0; i < options->series_label_count; i++) {
		const char *label = options->series_labels[i];
		int length = (int)strcspn(label, "=");

		snprintf(key, sizeof(key), "%.*s", length, label);
		append(work, key, label + length + 1, LONGEST_ORIGIN_VALUE);
	}
}

/* Pyroscope makes no series of a span, and a wait has few kinds, so these two count against no cap.
 */
static const char *const uncapped_keys[] = { SPAN_ID_LABEL, WAIT_LABEL };

/* Pyroscope drops numbers, and before version 2 it would make a series of each trace. */
static bool is_pushed_as_own(const struct push_options *options, struct label label)
{
	for (size_t i = 0; i < ARRAY_SIZE(origin_keys); i++) {
		if (strcmp(label.key, origin_keys[i].stored) == 0)
			return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(uncapped_keys); i++) {
		if (strcmp(label.key, uncapped_keys[i]) == 0)
			return false;
	}
	return !label.is_number && !is_given(options, label.key) &&
	       strcmp(label.key, TRACE_ID_LABEL) != 0;
}

/* A target chose the key, so it must not be able to break the request, or to pose as another. */
static const char *make_valid_key(const struct push_options *options, const char *raw,
				  char out[KEY_SIZE])
{
	char *key = out + strlen(RENAMED_PREFIX);

	snprintf(out, KEY_SIZE, RENAMED_PREFIX "%s", raw);
	for (char *at = key; *(at += strspn(at, KEY_CHARACTERS));)
		*at = '_';
	bool is_reserved = isdigit((unsigned char)*key) || text_starts_with(key, "__") ||
			   strcmp(key, SPY_LABEL) == 0 || strcmp(key, SPAN_ID_LABEL) == 0 ||
			   builtin_label_find(key) != BUILTIN_LABEL_COUNT ||
			   is_origin_key(options, key);

	return is_reserved ? out : key;
}

static bool admit_value(struct work *work, const char *key, const char *text)
{
	struct series_table *table = work->table;
	struct buffer *bytes = &table->scratch;
	size_t known_count = table->values.values.count;

	bytes->size = 0;
	buffer_string(bytes, work->service);
	buffer_string(bytes, key);

	size_t key_size = bytes->size;

	buffer_append(bytes, text, strnlen(text, LONGEST_OWN_VALUE));
	if (admit(table, &table->values, bytes, 0))
		return true;
	/* With no room for another set, to remember more values would only take memory. */
	struct hash_entry *count =
		bytes->failed || table->sets.values.count >= MAX_SETS
			? NULL
			: hash_map_insert_bytes(&table->value_counts, bytes->data, key_size);

	if (!count || count->number >= MAX_VALUES)
		return false;
	count->number++;
	return admit(table, &table->values, bytes, known_count + 1);
}

static void append_own_labels(struct work *work, struct label_set stored)
{
	struct series_table *table = work->table;
	size_t origin_size = table->labels.size;
	char storage[KEY_SIZE];

	for (struct label label; label_set_next(&stored, &label);) {
		if (!is_pushed_as_own(table->options, label))
			continue;
		const char *key = make_valid_key(table->options, label.key, storage);

		if (work->label_count >= MAX_LABELS || is_origin_key(table->options, key) ||
		    *label_set_find(labels_so_far(table), key).text) {
			work->caps |= CAP_SIZE;
			continue;
		}
		bool is_admitted = admit_value(work, key, label.text);

		work->caps |= is_admitted ? 0 : CAP_VALUES;
		append(work, key, is_admitted ? label.text : "[other]", LONGEST_OWN_VALUE);
	}
	if (table->labels.size > origin_size &&
	    !admit(table, &table->sets, &table->labels, MAX_SETS)) {
		table->labels.size = origin_size;
		work->caps |= CAP_VALUES;
	}
}

static void report_caps(struct series_table *table, uint32_t met)
{
	for (size_t i = 0; i < ARRAY_SIZE(caps); i++) {
		if (met >> i & 1)
			metrics_add(table->metrics, caps[i].metric, 1);
		if ((met & ~table->logged_caps) >> i & 1)
			log_warning(table->logger, "%s; the recordings keep all labels",
				    caps[i].message);
	}
	table->logged_caps |= met;
}

struct error *series_relabel(struct series_table *table, struct sample *sample)
{
	struct work work = { table, sample->service ?: "unknown" };
	const char *host = label_set_find(sample->labels, HOST_LABEL).text;

	append_origin(&work, sample, host);
	if (!admit(table, &table->origins, &table->labels, MAX_ORIGINS)) {
		work.service = "other";
		work.caps |= CAP_ORIGINS;
		append_origin(&work, NULL, host);
	}
	append_own_labels(&work, sample->labels);
	for (size_t i = 0; i < ARRAY_SIZE(uncapped_keys); i++) {
		const char *key = uncapped_keys[i];

		if (!is_given(table->options, key))
			append(&work, key, label_set_find(sample->labels, key).text,
			       LONGEST_OWN_VALUE);
	}
	TRY_ALLOC(!table->labels.failed);
	report_caps(table, work.caps);
	sample->labels = labels_so_far(table);
	sample->thread_name = "";
	return NULL;
}
