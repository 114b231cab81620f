#include "agent/push/series.h"

#include <ctype.h>

#include "common/text.h"
#include "profile/build/container.h"

#define MAX_SERIES 512
#define LONGEST_TEXT 1024
#define UNIT_SUFFIX ".service"
#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define SERVICE_CHARACTERS KEY_CHARACTERS "-./"

/* Pyroscope's notation has no way to escape these. */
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

/* The index of the label that has the key, or the count of labels. */
static size_t find_label(const struct series_options *options, const char *key, size_t length)
{
	size_t i = 0;

	while (i < options->label_count &&
	       (strncmp(options->labels[i], key, length) != 0 || options->labels[i][length] != '='))
		i++;
	return i;
}

struct error *series_options_add_label(struct series_options *options, const char *label)
{
	size_t length = strspn(label, KEY_CHARACTERS);

	if (!length || label[length] != '=' || isdigit((unsigned char)*label) ||
	    text_starts_with(label, "__"))
		return error_create("--label takes KEY=VALUE, with a key of letters, digits and _ "
				    "that starts with neither a digit nor __, not '%s'",
				    label);
	if (text_starts_with(label, "service_name="))
		return error_create("use --service to set service_name");
	if (strlen(label) > LONGEST_TEXT || !is_valid_value(label + length + 1))
		return error_create("--label takes up to %d bytes of UTF-8, with no comma or brace",
				    LONGEST_TEXT);
	size_t index = find_label(options, label, length);

	if (index == MAX_LABELS)
		return error_create("--label can be given at most %d times", MAX_LABELS);
	options->labels[index] = label;
	options->label_count += index == options->label_count;
	return NULL;
}

struct error *series_check_service(const char *service)
{
	if (*service && strlen(service) <= LONGEST_TEXT &&
	    !service[strspn(service, SERVICE_CHARACTERS)])
		return NULL;
	return error_create("--service takes letters, digits and any of _-./, not '%s'", service);
}

void series_table_init(struct series_table *table, const struct series_options *options,
		       const char *host)
{
	*table = (struct series_table){ options, host, .pods.folder = options->container_logs };
}

void series_table_clear(struct series_table *table)
{
	intern_table_deinit(&table->names);
	hash_map_deinit(&table->by_origin);
}

void series_table_deinit(struct series_table *table)
{
	series_table_clear(table);
	pods_deinit(&table->pods);
	buffer_deinit(&table->scratch);
}

/* Targets choose these names, so all that the notation could misread becomes "_". */
static void append_sanitized(struct buffer *out, const char *text, size_t length)
{
	for (size_t i = 0; i < length && text[i]; i++)
		buffer_u8(out, strchr(SERVICE_CHARACTERS, text[i]) ? text[i] : '_');
}

/* Appends the innermost systemd service in a cgroup's path, without a template's instance. */
static bool append_unit(struct buffer *out, const char *cgroup)
{
	const char *unit = NULL;
	size_t length = 0;

	for (const char *part = cgroup ?: ""; *part;) {
		const char *end = strchrnul(part, '/');
		const char *suffix = memrchr(part, '.', end - part);

		/* user@.service holds a whole desktop. */
		if (suffix && suffix > part && suffix + strlen(UNIT_SUFFIX) == end &&
		    text_starts_with(suffix, UNIT_SUFFIX) && !text_starts_with(part, "user@")) {
			unit = part;
			length = min_u64(suffix - part, strcspn(part, "@"));
		}
		part = end + (*end != '\0');
	}
	append_sanitized(out, unit, length);
	return length;
}

/* From inside a cgroup namespace, the root looks like "/../..". */
static bool is_kernel_thread(const struct sample *sample)
{
	return sample->depth == sample->kernel_depth && !sample->truncation &&
	       (!sample->cgroup || !sample->cgroup[strspn(sample->cgroup, "/.")]);
}

static void append_service(struct buffer *out, const struct sample *sample, const struct pod *pod,
			   bool is_in_container)
{
	if (pod) {
		append_sanitized(out, pod->namespace, SIZE_MAX);
		buffer_u8(out, '/');
		append_sanitized(out, pod->container, SIZE_MAX);
	} else if (is_kernel_thread(sample)) {
		buffer_printf(out, "kernel");
	} else if (is_in_container || !append_unit(out, sample->cgroup)) {
		/* The tracker calls a process that it never heard of ":PID". */
		bool has_name = *sample->process_name && *sample->process_name != ':';

		append_sanitized(out, has_name ? sample->process_name : "unknown", SIZE_MAX);
	}
}

static void append_own_label(struct series_table *table, const char *key, const char *value,
			     size_t length)
{
	if (!*value || find_label(table->options, key, strlen(key)) < table->options->label_count)
		return;
	buffer_printf(&table->scratch, "%s=", key);
	append_sanitized(&table->scratch, value, length);
	buffer_u8(&table->scratch, ',');
}

static void append_labels(struct series_table *table, const char *container_id,
			  const struct pod *pod)
{
	const struct series_options *options = table->options;
	struct buffer *out = &table->scratch;

	buffer_u8(out, '{');
	append_own_label(table, "host", table->host, SIZE_MAX);
	if (pod) {
		append_own_label(table, "namespace", pod->namespace, SIZE_MAX);
		append_own_label(table, "pod", pod->name, SIZE_MAX);
		append_own_label(table, "container", pod->container, SIZE_MAX);
	} else {
		append_own_label(table, "container", container_id, CONTAINER_SHORT_ID_LENGTH);
	}
	for (size_t i = 0; i < options->label_count; i++) {
		if (strchr(options->labels[i], '=')[1])
			buffer_printf(out, "%s,", options->labels[i]);
	}
	if (!out->failed && out->data[out->size - 1] == ',')
		out->size--;
	buffer_printf(out, "}");
}

/* `sample` is NULL for the series that takes what has no room. */
static const char *format_name(struct series_table *table, const struct sample *sample)
{
	char id[CONTAINER_ID_LENGTH + 1];
	struct pod found;
	bool is_in_container = container_id_from_cgroup(sample ? sample->cgroup : NULL, id);
	const struct pod *pod =
		is_in_container && pods_find(&table->pods, id, &found) ? &found : NULL;

	table->scratch.size = 0;
	if (table->options->service || !sample)
		buffer_printf(&table->scratch, "%s", table->options->service ?: "other");
	else
		append_service(&table->scratch, sample, pod, is_in_container);
	append_labels(table, id, pod);
	return table->scratch.failed ? NULL : (const char *)table->scratch.data;
}

static const char *make_name(struct series_table *table, const struct sample *sample)
{
	const char *name = format_name(table, sample);

	if (name && table->names.values.count >= MAX_SERIES &&
	    intern_find(&table->names, name, strlen(name)) == INTERN_FAILED)
		name = format_name(table, NULL);
	return name ? intern_copy(&table->names, name) : NULL;
}

const char *series_of(struct series_table *table, const struct sample *sample)
{
	struct buffer *origin = &table->scratch;

	origin->size = 0;
	buffer_u64(origin, sample->cgroup ? sample->cgroup_id : 0);
	buffer_u8(origin, is_kernel_thread(sample));
	buffer_string(origin, sample->process_name);

	struct hash_entry *entry =
		origin->failed
			? NULL
			: hash_map_insert_bytes(&table->by_origin, origin->data, origin->size);

	if (entry && !entry->pointer)
		entry->pointer = (void *)make_name(table, sample);
	return entry ? entry->pointer : NULL;
}
