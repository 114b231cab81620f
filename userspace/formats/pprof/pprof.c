#include "formats/pprof/pprof.h"

#include "common/clock.h"
#include "common/gzip.h"
#include "common/text.h"
#include "formats/exporter.h"
#include "formats/protobuf.h"
#include "profile/view/labels.h"

#define PAGE_SIZE_IN_MAPPINGS 4096

struct extent {
	uint32_t module;
	uint64_t lowest;
	uint64_t highest;
	bool has_lines;
};

/* Encodes one part, with only the rows that its samples use. `out.failed` records any failure. */
struct encoder {
	const struct view *view;
	const struct pprof_options *options;
	struct buffer out;
	struct buffer sample;
	struct buffer list;
	struct buffer message;
	struct buffer nested;
	struct buffer text;
	struct intern_table strings;
	struct intern_table functions;
	struct intern_table locations;
	struct intern_table modules;
	VECTOR(struct extent) extents; /* for each of the modules */
};

static void encoder_deinit(struct encoder *encoder)
{
	buffer_deinit(&encoder->out);
	buffer_deinit(&encoder->sample);
	buffer_deinit(&encoder->list);
	buffer_deinit(&encoder->message);
	buffer_deinit(&encoder->nested);
	buffer_deinit(&encoder->text);
	intern_table_deinit(&encoder->strings);
	intern_table_deinit(&encoder->functions);
	intern_table_deinit(&encoder->locations);
	intern_table_deinit(&encoder->modules);
	vector_deinit(&encoder->extents);
}

/* Sets the key's id, counted from 1, and returns whether it is new. */
static bool is_new(struct encoder *encoder, struct intern_table *table, const void *key,
		   size_t size, uint32_t *id)
{
	size_t count = table->values.count;

	*id = intern(table, key, size) + 1;
	encoder->out.failed |= !*id;
	return table->values.count > count;
}

/* Protobuf strings must be UTF-8, and pprof prints them as they are. */
static uint32_t add_string(struct encoder *encoder, const char *raw)
{
	struct buffer *text = &encoder->text;
	uint32_t id;

	text->size = 0;
	text_append_printable(text, raw);
	encoder->out.failed |= text->failed;
	if (is_new(encoder, &encoder->strings, text->data, text->size, &id))
		wire_bytes(&encoder->out, PROFILE_STRING_TABLE, text->data, text->size);
	return id - 1;
}

static uint32_t add_profile_string(struct encoder *encoder, uint32_t id)
{
	return add_string(encoder, profile_string(encoder->view->profile, id));
}

static uint32_t add_function(struct encoder *encoder, const struct profile_location *location)
{
	uint32_t name = profile_function(encoder->view->profile, location->function)->name;
	uint32_t key[] = { name, location->file };
	uint32_t id;

	if (!is_new(encoder, &encoder->functions, key, sizeof(key), &id))
		return id;
	/* No system_name: if it equals the name, pprof strips parameters and type arguments. */
	wire_number(&encoder->nested, FUNCTION_ID, id);
	wire_number(&encoder->nested, FUNCTION_NAME, add_profile_string(encoder, name));
	wire_number(&encoder->nested, FUNCTION_FILENAME,
		    add_profile_string(encoder, location->file));
	wire_nest(&encoder->out, PROFILE_FUNCTION, &encoder->nested);
	return id;
}

static uint32_t add_mapping(struct encoder *encoder, uint32_t module,
			    const struct profile_location *location)
{
	uint32_t id;

	if (is_new(encoder, &encoder->modules, &module, sizeof(module), &id) &&
	    !vector_push(&encoder->extents, (struct extent){ module, UINT64_MAX, 0, false }))
		encoder->out.failed = true;
	if (encoder->out.failed)
		return 0;
	struct extent *extent = &encoder->extents.items[id - 1];

	extent->lowest = min_u64(extent->lowest, location->offset);
	extent->highest = max_u64(extent->highest, location->offset);
	extent->has_lines |= location->file != 0;
	return id;
}

/* A pprof location is an address: the calls inlined there, then the function that holds them. */
static uint32_t add_location(struct encoder *encoder, const uint32_t *locations, size_t count)
{
	const struct profile *profile = encoder->view->profile;
	const struct profile_location *outer = &profile->locations.items[locations[count - 1]];
	uint32_t module = profile_function(profile, outer->function)->module;
	struct buffer *message = &encoder->message;
	uint32_t id;

	if (!is_new(encoder, &encoder->locations, locations, count * sizeof(*locations), &id))
		return id;
	wire_number(message, LOCATION_ID, id);
	if (module != PROFILE_TRUNCATED) {
		wire_number(message, LOCATION_MAPPING_ID, add_mapping(encoder, module, outer));
		wire_number(message, LOCATION_ADDRESS,
			    outer->offset + profile->modules.items[module].bias);
	}
	for (size_t i = 0; i < count; i++) {
		const struct profile_location *location = &profile->locations.items[locations[i]];
		uint32_t function = add_function(encoder, location);

		wire_number(&encoder->nested, LINE_FUNCTION_ID, function);
		wire_number(&encoder->nested, LINE_LINE, location->line);
		wire_nest(message, LOCATION_LINE, &encoder->nested);
	}
	wire_nest(&encoder->out, PROFILE_LOCATION, message);
	return id;
}

static void add_stack(struct encoder *encoder, struct profile_stack stack)
{
	const struct profile *profile = encoder->view->profile;
	size_t limit = encoder->options->max_depth;
	size_t first = 0;
	size_t written = 0;

	for (size_t i = 0; i < stack.depth; i++) {
		if (profile->locations.items[stack.locations[i]].inlined_into)
			continue;
		if (++written == limit && i + 1 < stack.depth) {
			buffer_uleb128(&encoder->list,
				       add_location(encoder, &(uint32_t){ PROFILE_TRUNCATED }, 1));
			break;
		}
		buffer_uleb128(&encoder->list,
			       add_location(encoder, stack.locations + first, i + 1 - first));
		first = i + 1;
	}
	wire_nest(&encoder->sample, SAMPLE_LOCATION_ID, &encoder->list);
}

static void add_label(struct encoder *encoder, struct label label)
{
	if (!*label.text || *label_set_find(encoder->options->omitted_labels, label.key).text)
		return;
	uint32_t key = add_string(encoder, label.key);

	wire_number(&encoder->nested, LABEL_KEY, key);
	if (label.is_number) {
		wire_number(&encoder->nested, LABEL_NUMBER, strtoll(label.text, NULL, 10));
		/* pprof drops a 0 that has no unit. The key is the unit that it would assume. */
		wire_number(&encoder->nested, LABEL_NUMBER_UNIT, key);
	} else {
		wire_number(&encoder->nested, LABEL_STRING, add_string(encoder, label.text));
	}
	wire_nest(&encoder->sample, SAMPLE_LABEL, &encoder->nested);
}

static void add_labels(struct encoder *encoder, const struct profile_context *context)
{
	const struct profile *profile = encoder->view->profile;
	struct label_set stored = profile_label_set(profile, context->labels);
	struct label_storage storage;

	for (size_t i = 0; i < BUILTIN_LABEL_COUNT; i++)
		add_label(encoder,
			  context_label(profile, context, builtin_label_keys[i], &storage));
	for (struct label label; label_set_next(&stored, &label);)
		add_label(encoder, label);
}

/* The entries with one stack and one context make one pprof sample. */
static void add_sample(struct encoder *encoder, const struct entry_group *group)
{
	const struct view *view = encoder->view;

	add_stack(encoder, profile_stack(view->profile, group->entries[0]->stack));
	for (const struct column *column = view->columns;
	     column < view->columns + view->column_count; column++) {
		struct amount sum = {};

		for (size_t i = 0; i < group->count; i++)
			amount_add(&sum, view_amount(view, column, group->entries[i]->event,
						     group->entries[i]->amount));
		buffer_uleb128(&encoder->list, sum.samples);
		buffer_uleb128(&encoder->list, min_u64(sum.period, INT64_MAX));
	}
	wire_nest(&encoder->sample, SAMPLE_VALUE, &encoder->list);
	add_labels(encoder, profile_context(view->profile, group->entries[0]->context));
	wire_nest(&encoder->out, PROFILE_SAMPLE, &encoder->sample);
}

static bool is_program(const struct profile *profile, uint32_t module)
{
	const char *path = profile_string(profile, profile->modules.items[module].path);

	return profile->modules.items[module].kind == MODULE_NATIVE && path[0] == '/' &&
	       !strstr(text_base_name(path), ".so");
}

/* pprof takes the first mapping for the program, and titles its views with it. */
static void add_program(struct encoder *encoder, const struct entry_group *groups, size_t count)
{
	const struct profile *profile = encoder->view->profile;

	for (size_t group = 0; group < count; group++) {
		struct profile_stack stack =
			profile_stack(profile, groups[group].entries[0]->stack);

		for (size_t i = stack.depth; i-- > 0;) {
			const struct profile_location *location =
				&profile->locations.items[stack.locations[i]];
			uint32_t module = profile_function(profile, location->function)->module;

			if (is_program(profile, module)) {
				add_mapping(encoder, module, location);
				return;
			}
		}
	}
}

static void write_mapping(struct encoder *encoder, uint32_t id, const struct extent *extent)
{
	const struct profile *profile = encoder->view->profile;
	const struct profile_module *module = &profile->modules.items[extent->module];
	uint64_t offset = extent->lowest & -(uint64_t)PAGE_SIZE_IN_MAPPINGS;
	struct buffer *message = &encoder->message;
	char build_id[2 * BUILD_ID_MAX + 1] = "";

	for (size_t i = 0; i < min_u64(module->build_id.size, BUILD_ID_MAX); i++)
		snprintf(build_id + 2 * i, 3, "%02x", module->build_id.bytes[i]);
	wire_number(message, MAPPING_ID, id);
	wire_number(message, MAPPING_MEMORY_START, module->bias + offset);
	wire_number(message, MAPPING_MEMORY_LIMIT,
		    module->bias + align_up(extent->highest + 1, PAGE_SIZE_IN_MAPPINGS));
	wire_number(message, MAPPING_FILE_OFFSET, offset);
	wire_number(message, MAPPING_FILENAME, add_profile_string(encoder, module->path));
	wire_number(message, MAPPING_BUILD_ID, add_string(encoder, build_id));
	wire_number(message, MAPPING_HAS_FUNCTIONS, true);
	wire_number(message, MAPPING_HAS_FILENAMES, extent->has_lines);
	wire_number(message, MAPPING_HAS_LINE_NUMBERS, extent->has_lines);
	wire_number(message, MAPPING_HAS_INLINE_FRAMES,
		    extent->has_lines && profile->options.detail & DETAIL_INLINES);
	wire_nest(&encoder->out, PROFILE_MAPPING, message);
}

static uint32_t add_value_type(struct encoder *encoder, unsigned field, const char *type,
			       enum counter_unit unit)
{
	uint32_t name = add_string(encoder, type);

	wire_number(&encoder->message, VALUE_TYPE_TYPE, name);
	wire_number(&encoder->message, VALUE_TYPE_UNIT,
		    add_string(encoder, counter_unit_name_or(unit, "count")));
	wire_nest(&encoder->out, field, &encoder->message);
	return name;
}

static void add_header(struct encoder *encoder)
{
	const struct view *view = encoder->view;
	const struct profile *profile = view->profile;
	const struct pprof_options *options = encoder->options;
	const struct column *first = view->columns;

	add_string(encoder, "");
	for (const struct column *column = first; column < first + view->column_count; column++) {
		char name[sizeof(column->name) + sizeof("_samples")] = "samples";

		if (view->column_count > 1 || strcmp(column->name, name) == 0)
			snprintf(name, sizeof(name), "%.*s_samples", (int)sizeof(column->name),
				 column->name);
		uint32_t samples =
			add_value_type(encoder, PROFILE_SAMPLE_TYPE, name, UNIT_OCCURRENCES);
		uint32_t periods =
			add_value_type(encoder, PROFILE_SAMPLE_TYPE, column->name, column->unit);

		if (column == first)
			wire_number(&encoder->out, PROFILE_DEFAULT_SAMPLE_TYPE,
				    view->counts_samples ? samples : periods);
	}
	add_value_type(encoder, PROFILE_PERIOD_TYPE, first->name, first->unit);
	wire_number(&encoder->out, PROFILE_PERIOD,
		    first->amount.period / max_u64(first->amount.samples, 1));
	wire_number(&encoder->out, PROFILE_TIME_NANOS,
		    options->start_time
			    ?: profile->has_wall_time ? profile->first_time
						      : 0);
	wire_number(&encoder->out, PROFILE_DURATION_NANOS,
		    options->start_time ? options->duration
					: profile->last_time - profile->first_time);
	if (first->kind == COUNTER_WALL_CLOCK)
		wire_number(&encoder->out, PROFILE_COMMENT,
			    add_string(encoder, "Samples are wall-clock time, running or not."));
}

/* Emits a part with as many of the groups as fit, and says how many that was. */
static struct error *encode_part(const struct view *view, const struct pprof_options *options,
				 const struct entry_group *groups, size_t *count)
{
	CLEANUP(buffer_deinit) struct buffer gzipped = {};

	for (;;) {
		CLEANUP(encoder_deinit)
		struct encoder encoder = { .view = view, .options = options };

		add_header(&encoder);
		add_program(&encoder, groups, *count);
		for (size_t i = 0; i < *count; i++)
			add_sample(&encoder, &groups[i]);
		for (size_t i = 0; i < encoder.extents.count; i++)
			write_mapping(&encoder, i + 1, &encoder.extents.items[i]);
		TRY_ALLOC(!encoder.out.failed);
		if (!options->max_size || encoder.out.size <= options->max_size || *count <= 1) {
			TRY(gzip_compress(encoder.out.data, encoder.out.size, &gzipped));
			return options->emit(options->context, &gzipped, *count);
		}
		*count /= 2;
	}
}

struct error *pprof_encode_groups(const struct view *view, const struct entry_group *groups,
				  size_t count, const struct pprof_options *options)
{
	struct pprof_options part = *options;

	if (!count)
		return encode_part(view, options, NULL, &count);
	for (size_t done = 0, size = options->max_stacks ?: count; done < count; done += size) {
		size = min_u64(size, count - done);
		TRY(encode_part(view, &part, groups + done, &size));
		part.start_time += part.start_time ? MILLISECOND : 0;
	}
	return NULL;
}

struct error *pprof_encode(const struct view *view, const struct pprof_options *options)
{
	CLEANUP(entry_groups_deinit) struct entry_groups all = {};

	TRY(entry_groups_init(&all, view, view->columns, view->column_count, true));
	return pprof_encode_groups(view, all.groups.items, all.groups.count, options);
}

static struct error *write_part(void *out, const struct buffer *gzipped, size_t stack_count)
{
	(void)stack_count;
	fwrite(gzipped->data, 1, gzipped->size, out);
	return NULL;
}

static struct error *write_pprof(const struct view *view, const struct export_options *options,
				 FILE *out)
{
	(void)options;
	return pprof_encode(view, &(struct pprof_options){ .emit = write_part, .context = out });
}

const struct exporter pprof_exporter = {
	.name = "pprof",
	.extensions =
		(const char *const[]){ ".pprof", ".pprof.gz", ".pb.gz", ".pb", ".prof", NULL },
	.is_binary = true,
	.detail = DETAIL_THREAD | DETAIL_CGROUP | DETAIL_LABELS | DETAIL_LINES | DETAIL_INLINES,
	.write = write_pprof,
};
