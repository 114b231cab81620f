#include "formats/otlp/dictionary.h"

#include "common/text.h"
#include "formats/protobuf.h"

#define TRACE_ID_SIZE 16
#define SPAN_ID_SIZE 8
#define ZERO_TRACE_ID "00000000000000000000000000000000"
#define ZERO_SPAN_ID "0000000000000000"

/* The values of profile.frame.type. */
static const char *const frame_types[RUNTIME_ID_COUNT] = {
	[RUNTIME_ID_MONO] = "dotnet",    [RUNTIME_ID_DOTNET] = "dotnet", [RUNTIME_ID_JAVA] = "jvm",
	[RUNTIME_ID_NODE] = "v8js",      [RUNTIME_ID_RUBY] = "ruby",     [RUNTIME_ID_PHP] = "php",
	[RUNTIME_ID_PYTHON] = "cpython", [RUNTIME_ID_PERL] = "perl",     [RUNTIME_ID_GO] = "go",
};

static uint32_t add_row(struct otlp_dictionary *dictionary, enum otlp_table table,
			const struct buffer *row)
{
	uint32_t id = intern(&dictionary->tables[table], row->data ?: (void *)"", row->size);

	dictionary->failed |= row->failed || id == INTERN_FAILED;
	return id;
}

void otlp_dictionary_init(struct otlp_dictionary *dictionary, const struct profile *profile)
{
	*dictionary = (struct otlp_dictionary){ .profile = profile };
	/* The specification prefers ids of full length, even in the link that stands for none. */
	otlp_add_link(dictionary, ZERO_TRACE_ID, ZERO_SPAN_ID);
	for (enum otlp_table table = OTLP_MAPPINGS; table < OTLP_TABLE_END; table++) {
		if (table != OTLP_LINKS)
			add_row(dictionary, table, &(struct buffer){});
	}
}

void otlp_dictionary_deinit(struct otlp_dictionary *dictionary)
{
	for (size_t i = 0; i < ARRAY_SIZE(dictionary->tables); i++)
		intern_table_deinit(&dictionary->tables[i]);
	hash_map_deinit(&dictionary->locations);
	hash_map_deinit(&dictionary->stacks);
}

uint32_t otlp_add_string(struct otlp_dictionary *dictionary, const char *text)
{
	CLEANUP(buffer_deinit) struct buffer row = {};

	text_append_valid(&row, text, strlen(text), SIZE_MAX);
	return add_row(dictionary, OTLP_STRINGS, &row);
}

static uint32_t add_profile_string(struct otlp_dictionary *dictionary, uint32_t id)
{
	return otlp_add_string(dictionary, profile_string(dictionary->profile, id));
}

static void write_value(struct buffer *attribute, struct label label)
{
	CLEANUP(buffer_deinit) struct buffer value = {};

	if (label.is_number)
		wire_present_number(&value, OTLP_VALUE_INTEGER, strtoll(label.text, NULL, 10));
	else
		wire_text(&value, OTLP_VALUE_STRING, label.text);
	wire_nest(attribute, OTLP_ATTRIBUTE_VALUE, &value);
}

void otlp_write_key_value(struct buffer *out, unsigned field, struct label label)
{
	CLEANUP(buffer_deinit) struct buffer attribute = {};

	wire_text(&attribute, OTLP_ATTRIBUTE_KEY, label.key);
	write_value(&attribute, label);
	wire_nest(out, field, &attribute);
}

uint32_t otlp_add_attribute(struct otlp_dictionary *dictionary, struct label label)
{
	CLEANUP(buffer_deinit) struct buffer row = {};

	wire_number(&row, OTLP_ATTRIBUTE_KEY, otlp_add_string(dictionary, label.key));
	write_value(&row, label);
	return add_row(dictionary, OTLP_ATTRIBUTES, &row);
}

static bool parse_id(const char *text, uint8_t *id, size_t size)
{
	if (strlen(text) != 2 * size || text[strspn(text, "0123456789abcdefABCDEF")])
		return false;
	for (size_t i = 0; i < size; i++)
		id[i] = strtoul((char[]){ text[2 * i], text[2 * i + 1], '\0' }, NULL, 16);
	return true;
}

uint32_t otlp_add_link(struct otlp_dictionary *dictionary, const char *trace_id,
		       const char *span_id)
{
	CLEANUP(buffer_deinit) struct buffer row = {};
	uint8_t trace[TRACE_ID_SIZE];
	uint8_t span[SPAN_ID_SIZE];

	if (!parse_id(trace_id, trace, sizeof(trace)) || !parse_id(span_id, span, sizeof(span)))
		return 0;
	wire_bytes(&row, OTLP_LINK_TRACE_ID, trace, sizeof(trace));
	wire_bytes(&row, OTLP_LINK_SPAN_ID, span, sizeof(span));
	return add_row(dictionary, OTLP_LINKS, &row);
}

static uint32_t add_mapping(struct otlp_dictionary *dictionary, const struct profile_module *module)
{
	CLEANUP(buffer_deinit) struct buffer row = {};
	char build_id[2 * BUILD_ID_MAX + 1] = "";
	struct label label = { "process.executable.build_id.gnu", build_id };

	for (size_t i = 0; i < min_u64(module->build_id.size, BUILD_ID_MAX); i++)
		snprintf(build_id + 2 * i, 3, "%02x", module->build_id.bytes[i]);
	wire_number(&row, OTLP_MAPPING_FILENAME, add_profile_string(dictionary, module->path));
	/* The id of a JIT module is mixprof's own, and names no file. */
	if (*build_id && module->kind != MODULE_JIT)
		wire_list_of_one(&row, OTLP_MAPPING_ATTRIBUTES,
				 otlp_add_attribute(dictionary, label));
	return add_row(dictionary, OTLP_MAPPINGS, &row);
}

static void write_line(struct otlp_dictionary *dictionary, const struct profile_location *location,
		       struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer function = {};
	CLEANUP(buffer_deinit) struct buffer line = {};
	uint32_t name = profile_function(dictionary->profile, location->function)->name;

	wire_number(&function, OTLP_FUNCTION_NAME, add_profile_string(dictionary, name));
	wire_number(&function, OTLP_FUNCTION_FILENAME,
		    add_profile_string(dictionary, location->file));
	wire_number(&line, OTLP_LINE_FUNCTION, add_row(dictionary, OTLP_FUNCTIONS, &function));
	wire_number(&line, OTLP_LINE_LINE, location->line);
	wire_nest(out, OTLP_LOCATION_LINES, &line);
}

/* NULL if it has no name in OpenTelemetry. */
static const char *frame_type(const struct profile_function *function,
			      const struct profile_module *module)
{
	if (module->kind == MODULE_KERNEL)
		return "kernel";
	if (function->module == PROFILE_TRUNCATED || function->runtime >= RUNTIME_ID_COUNT)
		return NULL;
	return frame_types[function->runtime] ?: module->kind == MODULE_NATIVE ? "native" : NULL;
}

/* An OTLP location is the calls that were inlined at an address, then the function that holds them.
 */
static uint32_t add_location(struct otlp_dictionary *dictionary, const uint32_t *locations,
			     size_t count)
{
	CLEANUP(buffer_deinit) struct buffer row = {};
	const struct profile *profile = dictionary->profile;
	const struct profile_location *outer = &profile->locations.items[locations[count - 1]];
	const struct profile_function *function = profile_function(profile, outer->function);
	const struct profile_module *module = &profile->modules.items[function->module];
	struct label type = { "profile.frame.type", frame_type(function, module) };

	if (function->module != PROFILE_TRUNCATED)
		wire_number(&row, OTLP_LOCATION_MAPPING, add_mapping(dictionary, module));
	for (size_t i = 0; i < count; i++)
		write_line(dictionary, &profile->locations.items[locations[i]], &row);
	if (type.text)
		wire_list_of_one(&row, OTLP_LOCATION_ATTRIBUTES,
				 otlp_add_attribute(dictionary, type));
	return add_row(dictionary, OTLP_LOCATIONS, &row);
}

/* The innermost location leads to the others, so it identifies them all. */
static uint32_t find_location(struct otlp_dictionary *dictionary, const uint32_t *locations,
			      size_t count)
{
	struct hash_entry *known = hash_map_insert(&dictionary->locations, *locations);

	dictionary->failed |= !known;
	if (known && !known->number)
		known->number = add_location(dictionary, locations, count);
	return known ? known->number : 0;
}

static uint32_t add_stack(struct otlp_dictionary *dictionary, struct profile_stack stack)
{
	CLEANUP(buffer_deinit) struct buffer list = {};
	CLEANUP(buffer_deinit) struct buffer row = {};

	for (size_t i = 0, first = 0; i < stack.depth; i++) {
		if (dictionary->profile->locations.items[stack.locations[i]].inlined_into)
			continue;
		buffer_uleb128(&list,
			       find_location(dictionary, stack.locations + first, i + 1 - first));
		first = i + 1;
	}
	wire_nest(&row, OTLP_STACK_LOCATIONS, &list);
	return add_row(dictionary, OTLP_STACKS, &row);
}

uint32_t otlp_add_stack(struct otlp_dictionary *dictionary, uint32_t stack)
{
	struct hash_entry *known = hash_map_insert(&dictionary->stacks, stack);

	dictionary->failed |= !known;
	if (known && !known->number)
		known->number = add_stack(dictionary, profile_stack(dictionary->profile, stack));
	return known ? known->number : 0;
}

void otlp_dictionary_write(const struct otlp_dictionary *dictionary, struct buffer *request)
{
	CLEANUP(buffer_deinit) struct buffer tables = { .failed = dictionary->failed };

	for (enum otlp_table table = OTLP_MAPPINGS; table < OTLP_TABLE_END; table++) {
		vector_for_each(row, &dictionary->tables[table].values)
			wire_bytes(&tables, table, row->data, row->size);
	}
	wire_nest(request, OTLP_REQUEST_DICTIONARY, &tables);
}
