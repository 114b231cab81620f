#include "formats/otlp/otlp.h"

#include <limits.h>

#include "common/clock.h"
#include "common/version.h"
#include "formats/exporter.h"
#include "formats/otlp/dictionary.h"
#include "formats/partition.h"
#include "formats/profile_types.h"
#include "formats/protobuf.h"
#include "profile/view/labels.h"
#include "stream/known_labels.h"

/* A label that has a name in OpenTelemetry's semantic conventions. */
struct convention {
	const char *label;
	const char *attribute;
	bool is_of_resource;
};

/*
 * The process is a sample's attribute, not a resource's. Pyroscope ignores numbers, so it would
 * take the processes of a service for replicas, and keep only one.
 */
static const struct convention conventions[] = {
	{ SERVICE_LABEL, "service.name", true },
	{ VERSION_LABEL, "service.version", true },
	{ NAMESPACE_LABEL, "k8s.namespace.name", true },
	{ POD_LABEL, "k8s.pod.name", true },
	{ CONTAINER_NAME_LABEL, "k8s.container.name", true },
	{ "container", "container.id", true },
	{ UNIT_LABEL, "systemd.unit.name", true },
	{ HOST_LABEL, "host.name", true },
	{ "pid", "process.pid" },
	{ "process", "process.executable.name" },
	{ "cgroup", "process.linux.cgroup" },
	{ "tid", "thread.id" },
	{ "comm", "thread.name" },
};

struct encoder {
	const struct view *view;
	const struct otlp_options *options;
	struct partition resources;
	uint64_t start_time;
};

/* One message under way. `out.failed` records any failure. */
struct message {
	const struct encoder *encoder;
	struct otlp_dictionary dictionary;
	struct buffer out;
	uint32_t profile_count;
};

static void message_deinit(struct message *message)
{
	otlp_dictionary_deinit(&message->dictionary);
	buffer_deinit(&message->out);
}

static bool has_convention(const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(conventions); i++) {
		if (strcmp(key, conventions[i].label) == 0)
			return true;
	}
	return false;
}

static bool is_request_id(const char *key)
{
	return strcmp(key, TRACE_ID_LABEL) == 0 || strcmp(key, SPAN_ID_LABEL) == 0;
}

static bool is_resource_key(const struct encoder *encoder, const char *key)
{
	return *label_set_find(encoder->options->resource_keys, key).text;
}

static struct label conventional_label(const struct profile *profile,
				       const struct profile_context *context,
				       const struct convention *convention,
				       struct label_storage *storage)
{
	struct label label = context_label(profile, context, convention->label, storage);
	enum builtin_label builtin = builtin_label_find(convention->label);

	if (!*label.text && profile->stream_count == 1 &&
	    strcmp(convention->label, HOST_LABEL) == 0)
		label.text = profile_string(profile, profile->hostname);
	label.key = convention->attribute;
	label.is_number = builtin == LABEL_PID || builtin == LABEL_TID;
	return label;
}

/* Lists the attributes of the context's resource, or else those of its samples. */
static void list_attributes(const struct encoder *encoder, const struct profile_context *context,
			    bool of_resource, struct buffer *set)
{
	const struct profile *profile = encoder->view->profile;
	struct label_set stored = profile_label_set(profile, context->labels);
	struct label_storage storage;

	for (size_t i = 0; i < ARRAY_SIZE(conventions); i++) {
		if (conventions[i].is_of_resource == of_resource)
			label_set_append(set, conventional_label(profile, context, &conventions[i],
								 &storage));
	}
	for (struct label label; label_set_next(&stored, &label);) {
		if (has_convention(label.key) || is_resource_key(encoder, label.key) != of_resource)
			continue;
		if (*label_set_find((struct label_set){ set->data, set->size }, label.key).text)
			label_set_try_put(set, label);
		else
			label_set_append(set, label);
	}
}

static void list_resource(const void *encoder, const struct profile_context *context,
			  struct buffer *set)
{
	list_attributes(encoder, context, true, set);
}

/* Encodes the fields that all the samples of a context share. */
static void write_context(struct message *message, uint32_t context, struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer attributes = {};
	CLEANUP(buffer_deinit) struct buffer rows = {};

	list_attributes(message->encoder, profile_context(message->encoder->view->profile, context),
			false, &attributes);

	struct label_set set = { attributes.data, attributes.size };
	uint32_t link =
		otlp_add_link(&message->dictionary, label_set_find(set, TRACE_ID_LABEL).text,
			      label_set_find(set, SPAN_ID_LABEL).text);

	for (struct label label; label_set_next(&set, &label);) {
		if (!link || !is_request_id(label.key))
			buffer_uleb128(&rows, otlp_add_attribute(&message->dictionary, label));
	}
	out->size = 0;
	out->failed |= attributes.failed;
	wire_nest(out, OTLP_SAMPLE_ATTRIBUTES, &rows);
	wire_number(out, OTLP_SAMPLE_LINK, link);
}

/* Returns their sum. */
static struct amount write_samples(struct message *message, const struct column *column,
				   const struct entry_group *group, const struct entry_group *end,
				   struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer shared = {};
	CLEANUP(buffer_deinit) struct buffer sample = {};
	const struct view *view = message->encoder->view;
	uint32_t context = UINT32_MAX;
	struct amount total = {};

	for (; group < end; group++) {
		const struct profile_entry *first = group->entries[0];
		struct amount sum = {};

		for (size_t i = 0; i < group->count; i++)
			amount_add(&sum, view_amount(view, column, group->entries[i]->event,
						     group->entries[i]->amount));
		if (!sum.samples)
			continue;
		if (first->context != context)
			write_context(message, context = first->context, &shared);
		wire_number(&sample, OTLP_SAMPLE_STACK,
			    otlp_add_stack(&message->dictionary, first->stack));
		buffer_append(&sample, shared.data, shared.size);
		wire_list_of_one(&sample, OTLP_SAMPLE_VALUES,
				 min_u64(view_weigh(view, sum), INT64_MAX));
		wire_nest(out, OTLP_PROFILE_SAMPLES, &sample);
		amount_add(&total, sum);
	}
	out->failed |= shared.failed;
	return total;
}

static void write_value_type(struct message *message, unsigned field, const char *name,
			     enum counter_unit unit, struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer type = {};

	wire_number(&type, OTLP_VALUE_TYPE_TYPE, otlp_add_string(&message->dictionary, name));
	wire_number(&type, OTLP_VALUE_TYPE_UNIT,
		    otlp_add_string(&message->dictionary, counter_unit_name_or(unit, "count")));
	wire_nest(out, field, &type);
}

static void write_profile(struct message *message, const struct column *column,
			  const struct entry_group *groups, const struct entry_group *end,
			  struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer profile = {};
	const struct encoder *encoder = message->encoder;
	struct amount total = write_samples(message, column, groups, end, &profile);
	bool counts_samples = encoder->view->counts_samples;

	if (!total.samples)
		return;
	write_value_type(message, OTLP_PROFILE_SAMPLE_TYPE,
			 counts_samples ? "samples" : column->name,
			 counts_samples ? UNIT_OCCURRENCES : column->unit, &profile);
	wire_fixed64(&profile, OTLP_PROFILE_TIME, encoder->start_time);
	wire_number(&profile, OTLP_PROFILE_DURATION, encoder->options->duration);
	/* Waits are not sampled by a period, and Pyroscope knows them by their lack of one. */
	if (column->kind != COUNTER_OFF_CPU || counts_samples) {
		write_value_type(message, OTLP_PROFILE_PERIOD_TYPE, column->name, column->unit,
				 &profile);
		wire_number(&profile, OTLP_PROFILE_PERIOD,
			    min_u64(total.period / total.samples, INT64_MAX));
	}
	wire_nest(out, OTLP_SCOPE_PROFILES_PROFILES, &profile);
	message->profile_count++;
}

static void write_resource(struct message *message, const struct entry_group *groups,
			   const struct entry_group *end)
{
	CLEANUP(buffer_deinit) struct buffer resource_profiles = {};
	CLEANUP(buffer_deinit) struct buffer scope_profiles = {};
	CLEANUP(buffer_deinit) struct buffer nested = {};
	const struct view *view = message->encoder->view;
	struct label_set attributes = partition_key(&message->encoder->resources, groups);

	for (struct label label; label_set_next(&attributes, &label);)
		otlp_write_key_value(&nested, OTLP_RESOURCE_ATTRIBUTES, label);
	wire_nest(&resource_profiles, OTLP_RESOURCE_PROFILES_RESOURCE, &nested);
	wire_text(&nested, OTLP_SCOPE_NAME, "mixprof");
	wire_text(&nested, OTLP_SCOPE_VERSION, MIXPROF_VERSION_TEXT);
	wire_nest(&scope_profiles, OTLP_SCOPE_PROFILES_SCOPE, &nested);
	for (size_t i = 0; i < view->column_count; i++)
		write_profile(message, &view->columns[i], groups, end, &scope_profiles);
	wire_nest(&resource_profiles, OTLP_RESOURCE_PROFILES_SCOPE_PROFILES, &scope_profiles);
	wire_nest(&message->out, OTLP_REQUEST_RESOURCE_PROFILES, &resource_profiles);
}

/* Emits a message with as many of the groups from `first` on as fit, and says how many that was. */
static struct error *encode_part(const struct encoder *encoder, size_t first, size_t *count)
{
	const struct entry_group *groups = encoder->resources.all.groups.items;
	const struct otlp_options *options = encoder->options;

	for (;; *count /= 2) {
		CLEANUP(message_deinit) struct message message = { encoder };

		otlp_dictionary_init(&message.dictionary, encoder->view->profile);
		for (size_t i = first, next; i < first + *count; i = next) {
			next = partition_next(&encoder->resources, groups + i,
					      groups + first + *count) -
			       groups;
			write_resource(&message, groups + i, groups + next);
		}
		otlp_dictionary_write(&message.dictionary, &message.out);
		TRY_ALLOC(!message.out.failed);
		if (!options->max_size || message.out.size <= options->max_size || *count <= 1)
			return options->emit(options->context, &message.out, message.profile_count);
	}
}

static void encoder_deinit(struct encoder *encoder)
{
	partition_deinit(&encoder->resources);
}

struct error *otlp_encode(const struct view *view, const struct otlp_options *options)
{
	CLEANUP(encoder_deinit)
	struct encoder encoder = { view, options, .start_time = options->start_time };

	TRY(partition_init(&encoder.resources, view, list_resource, &encoder));

	size_t total = encoder.resources.all.groups.count;
	size_t count = total;
	size_t done = 0;

	do {
		count = min_u64(count, total - done);
		TRY(encode_part(&encoder, done, &count));
		encoder.start_time += MILLISECOND;
		done += count;
	} while (done < total);
	return NULL;
}

static struct error *write_message(void *out, const struct buffer *message, uint32_t profile_count)
{
	(void)profile_count;
	if (message->size > INT_MAX)
		return error_create(
			"the profile exceeds protobuf's limit of 2 GiB; choose fewer samples");
	fwrite(message->data, 1, message->size, out);
	return NULL;
}

static bool is_everywhere(const struct profile *profile, struct label label)
{
	for (uint32_t i = 0; i < profile->contexts.values.count; i++) {
		struct label_set set =
			profile_label_set(profile, profile_context(profile, i)->labels);

		if (strcmp(label_set_find(set, label.key).text, label.text) != 0)
			return false;
	}
	return true;
}

/* A recording does not say which labels came from --label, but every sample has those. */
static void list_constant_labels(const struct profile *profile, struct buffer *out)
{
	if (!profile->contexts.values.count)
		return;
	struct label_set first = profile_label_set(profile, profile_context(profile, 0)->labels);

	for (struct label label; label_set_next(&first, &label);) {
		if (!is_request_id(label.key) && is_everywhere(profile, label))
			label_set_append(out, label);
	}
}

static struct error *write_otlp(const struct view *view, const struct export_options *options,
				FILE *out)
{
	CLEANUP(buffer_deinit) struct buffer constant = {};
	cleanup_free struct view *renamed = malloc(sizeof(*renamed));
	const struct profile *profile = view->profile;

	(void)options;
	list_constant_labels(profile, &constant);
	TRY_ALLOC(renamed && !constant.failed);
	*renamed = *view;
	view_use_profile_types(renamed);
	return otlp_encode(renamed,
			   &(struct otlp_options){
				   .start_time = profile->has_wall_time ? profile->first_time : 0,
				   .duration = profile->last_time - profile->first_time,
				   .resource_keys = { constant.data, constant.size },
				   .emit = write_message,
				   .context = out,
			   });
}

const struct exporter otlp_exporter = {
	.name = "otlp",
	.extensions = (const char *const[]){ ".otlp", ".otlp.pb", NULL },
	.is_binary = true,
	.detail = OTLP_DETAIL,
	.write = write_otlp,
};
