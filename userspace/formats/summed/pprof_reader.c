/* Reads pprof's profile.proto. reader.c has already taken off any gzip. */
#include <inttypes.h>

#include "common/protobuf_reader.h"
#include "common/text.h"
#include "formats/protobuf.h"
#include "formats/summed/stream.h"

#define LAST_PROFILE_FIELD 15
#define FUNCTION_SYSTEM_NAME 3
/* Room for the fields of a mapping, which has the most that are read here. */
#define FIELD_COUNT (MAPPING_FILENAME + 1)
#define NO_VALUE UINT32_MAX

/* The numbers of a small message, by their fields' numbers. */
struct message {
	uint64_t fields[FIELD_COUNT];
	struct cursor bytes;
};

/* Mappings, locations or functions. The first field of each is its id. */
struct table {
	VECTOR(struct message) rows;
	struct hash_map indexes;
};

/* How one counter comes out of a sample's values. */
struct source {
	uint32_t weight;
	uint32_t count;  /* or NO_VALUE */
	uint64_t scale;  /* of the weight */
	uint64_t period; /* of one sample, if there is no count; or 0 */
};

/* Where a location's addresses are in `addresses`. */
struct run {
	size_t start;
	size_t count;
};

struct file {
	struct summed_stream stream;
	struct buffer contents;
	struct buffer text; /* the strings, each with a NUL */
	u32_vector strings; /* where each starts */
	struct table mappings;
	struct table locations;
	struct table functions;
	VECTOR(struct message) types;
	struct message period_type;
	uint64_t numbers[LAST_PROFILE_FIELD + 1];
	const char *damage; /* the first, or NULL */

	struct counter_info counters[MAX_COUNTERS];
	struct source sources[MAX_COUNTERS];
	uint32_t counter_count;
	VECTOR(struct run) runs; /* for each location */
	u64_vector addresses;
	u64_vector values;
	struct buffer labels;
	struct buffer name;
};

static void table_deinit(struct table *table)
{
	vector_deinit(&table->rows);
	hash_map_deinit(&table->indexes);
}

static void file_deinit(struct file *file)
{
	summed_stream_deinit(&file->stream);
	buffer_deinit(&file->contents);
	buffer_deinit(&file->text);
	vector_deinit(&file->strings);
	table_deinit(&file->mappings);
	table_deinit(&file->locations);
	table_deinit(&file->functions);
	vector_deinit(&file->types);
	vector_deinit(&file->runs);
	vector_deinit(&file->addresses);
	vector_deinit(&file->values);
	buffer_deinit(&file->labels);
	buffer_deinit(&file->name);
}

/* Damage is noted and checked later, as with a cursor. */
static void require(struct file *file, bool condition, const char *damage)
{
	if (!condition && !file->damage)
		file->damage = damage;
}

static struct error *check_damage(const struct file *file)
{
	return file->damage ? error_create("its pprof data is damaged: %s", file->damage) : NULL;
}

static const char *string_at(struct file *file, uint64_t index)
{
	require(file, !index || index < file->strings.count, "a string is missing");
	return index < file->strings.count ? (char *)file->text.data + file->strings.items[index]
					   : "";
}

static struct message read_message(struct file *file, struct cursor bytes)
{
	struct message message = { .bytes = bytes };

	for (struct protobuf_field field; protobuf_next(&bytes, &field);) {
		if (field.number < FIELD_COUNT)
			message.fields[field.number] = field.value;
	}
	require(file, !bytes.failed, "a message is malformed");
	return message;
}

static struct error *table_add(struct table *table, struct message message)
{
	struct hash_entry *entry = hash_map_insert(&table->indexes, message.fields[1]);

	TRY_ALLOC(entry && vector_push(&table->rows, message));
	entry->number = table->rows.count - 1;
	return NULL;
}

/* Id 0 stands for none, and gives zeros. */
static struct message table_get(struct file *file, const struct table *table, uint64_t id)
{
	const struct hash_entry *entry = hash_map_find(&table->indexes, id);

	require(file, entry || !id, "a mapping or a function is missing");
	return entry ? table->rows.items[entry->number] : (struct message){};
}

static struct error *read_table_field(struct file *file, const struct protobuf_field *field)
{
	switch (field->number) {
	case PROFILE_SAMPLE_TYPE:
		TRY_ALLOC(vector_push(&file->types, read_message(file, field->bytes)));
		return file->types.count > 2 * MAX_COUNTERS
			       ? error_create("it has more than %d sample types", 2 * MAX_COUNTERS)
			       : NULL;
	case PROFILE_MAPPING:
		return table_add(&file->mappings, read_message(file, field->bytes));
	case PROFILE_LOCATION:
		return table_add(&file->locations, read_message(file, field->bytes));
	case PROFILE_FUNCTION:
		return table_add(&file->functions, read_message(file, field->bytes));
	case PROFILE_STRING_TABLE:
		TRY_ALLOC(vector_push(&file->strings, file->text.size));
		buffer_append(&file->text, field->bytes.data, field->bytes.size);
		buffer_u8(&file->text, 0);
		return file->text.failed ? error_no_memory() : NULL;
	case PROFILE_PERIOD_TYPE:
		file->period_type = read_message(file, field->bytes);
		return NULL;
	default:
		if (field->number <= LAST_PROFILE_FIELD)
			file->numbers[field->number] = field->value;
		return NULL;
	}
}

/* Fields come in any order, so samples wait for a second pass. */
static struct error *read_tables(struct file *file)
{
	struct cursor profile = cursor_over(file->contents.data, file->contents.size);

	for (struct protobuf_field field; protobuf_next(&profile, &field);)
		TRY(read_table_field(file, &field));
	if (profile.failed)
		return error_create("its pprof data is cut off or damaged at offset %zu",
				    profile.position);
	require(file, file->types.count, "it has no sample type");
	return check_damage(file);
}

/* Go's heap and block profiles have other counts, but those are scaled up from the samples. */
static bool is_sample_count(struct file *file, const struct message *type)
{
	const char *name = string_at(file, type->fields[VALUE_TYPE_TYPE]);

	return strcmp(name, "samples") == 0 || text_ends_with(name, "_samples");
}

static enum counter_kind kind_of(const char *name)
{
	if (strcmp(name, "offcpu-time") == 0)
		return COUNTER_OFF_CPU;
	if (text_starts_with(name, "wall"))
		return COUNTER_WALL_CLOCK;
	return text_starts_with(name, "cpu") || strstr(name, "-clock") || strstr(name, "cycles")
		       ? COUNTER_PERF_EVENT
		       : COUNTER_UNKNOWN;
}

/* Multiplies the scale by what it takes to turn the type's unit into one of ours. */
static struct counter_info describe_counter(struct file *file, const struct message *type,
					    uint64_t *scale)
{
	static const struct {
		const char *name;
		enum counter_unit unit;
		uint64_t scale;
	} units[] = {
		{ "nanoseconds", UNIT_NANOSECONDS, 1 },
		{ "microseconds", UNIT_NANOSECONDS, 1000 },
		{ "milliseconds", UNIT_NANOSECONDS, 1000000 },
		{ "seconds", UNIT_NANOSECONDS, 1000000000 },
		{ "bytes", UNIT_BYTES, 1 },
	};
	const char *name = string_at(file, type->fields[VALUE_TYPE_TYPE]);
	struct counter_info counter = {
		.name = name,
		.attr = { .type = PERF_TYPE_RAW, .sample_type = PERF_SAMPLE_CALLCHAIN },
		.kind = kind_of(name),
		.unit = strstr(name, "cycles") ? UNIT_CYCLES : UNIT_OCCURRENCES,
		.is_summed = true,
	};

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (strcmp(units[i].name, string_at(file, type->fields[VALUE_TYPE_UNIT])) == 0) {
			counter.unit = units[i].unit;
			require(file, !__builtin_mul_overflow(*scale, units[i].scale, scale),
				"its period is too large");
		}
	}
	return counter;
}

static bool is_period_type(const struct file *file, const struct message *type)
{
	return memcmp(type->fields, file->period_type.fields, sizeof(type->fields)) == 0;
}

/* A count of samples goes with the type that follows it. Alone, it is weighed by the period. */
static void add_counter(struct file *file, uint32_t *next_type, uint32_t *default_counter)
{
	const struct message *types = file->types.items;
	const struct message *type = &types[*next_type];
	struct source source = { *next_type, NO_VALUE, 1 };
	uint64_t period = file->numbers[PROFILE_PERIOD];
	uint32_t first = *next_type;

	if (is_sample_count(file, type)) {
		source.count = first;
		if (first + 1 < file->types.count) {
			type = &types[source.weight = first + 1];
		} else if (period && file->period_type.fields[VALUE_TYPE_TYPE]) {
			type = &file->period_type;
			source.scale = period;
		}
	} else if (file->types.count == 1 && is_period_type(file, type) && period > 1) {
		source.period = period;
	}
	*next_type = source.weight + 1;
	for (uint32_t i = first; i < *next_type; i++) {
		if (types[i].fields[VALUE_TYPE_TYPE] == file->numbers[PROFILE_DEFAULT_SAMPLE_TYPE])
			*default_counter = file->counter_count;
	}
	file->counters[file->counter_count] = describe_counter(file, type, &source.scale);
	file->counters[file->counter_count].lacks_sample_counts =
		source.count == NO_VALUE && !source.period;
	file->sources[file->counter_count++] = source;
}

/* The default type comes first. As in pprof, that is the last unless the file names another. */
static struct error *choose_counters(struct file *file)
{
	uint32_t chosen = NO_VALUE;

	for (uint32_t next_type = 0; next_type < file->types.count;) {
		if (file->counter_count == MAX_COUNTERS)
			return error_create("it has more than %d events", MAX_COUNTERS);
		add_counter(file, &next_type, &chosen);
	}
	chosen = min_u64(chosen, file->counter_count - 1);

	struct counter_info counter = file->counters[chosen];
	struct source source = file->sources[chosen];

	memmove(file->counters + 1, file->counters, chosen * sizeof(counter));
	memmove(file->sources + 1, file->sources, chosen * sizeof(source));
	file->counters[0] = counter;
	file->sources[0] = source;
	for (uint32_t i = 0; i < file->counter_count; i++)
		file->counters[i].leader = i;
	return check_damage(file);
}

/* As a recording's frame with no name reads. */
static const char *name_by_offset(struct file *file, const struct message *location,
				  const struct message *mapping, const char *module)
{
	file->name.size = 0;
	buffer_printf(&file->name, "%s+0x%" PRIx64, text_base_name(module),
		      location->fields[LOCATION_ADDRESS] - mapping->fields[MAPPING_MEMORY_START] +
			      mapping->fields[MAPPING_FILE_OFFSET]);
	return file->name.failed ? "[unknown]" : (const char *)file->name.data;
}

static struct error *add_frame(struct file *file, struct summed_frame frame)
{
	uint64_t address = 0;

	TRY(summed_stream_find_address(&file->stream, frame, &address));
	TRY_ALLOC(vector_push(&file->addresses, address));
	return NULL;
}

/* Without inlines, as for a recording, the line is the innermost and the function the outermost. */
static struct error *add_location(struct file *file, const struct message *location)
{
	struct message mapping =
		table_get(file, &file->mappings, location->fields[LOCATION_MAPPING_ID]);
	const char *path = string_at(file, mapping.fields[MAPPING_FILENAME]);
	struct summed_frame frame = { *path ? path : "[unknown]", NULL, "" };
	bool wants_inlines = file->stream.input->wants_inlines;
	struct cursor bytes = location->bytes;

	for (struct protobuf_field field; protobuf_next(&bytes, &field);) {
		if (field.number != LOCATION_LINE)
			continue;
		struct message line = read_message(file, field.bytes);
		struct message function =
			table_get(file, &file->functions, line.fields[LINE_FUNCTION_ID]);

		if (frame.function && wants_inlines)
			TRY(add_frame(file, frame));
		if (!frame.function || wants_inlines) {
			frame.file = string_at(file, function.fields[FUNCTION_FILENAME]);
			frame.line = line.fields[LINE_LINE];
		}
		frame.function = string_at(file, function.fields[FUNCTION_NAME]
							 ?: function.fields[FUNCTION_SYSTEM_NAME]);
	}
	if (!frame.function || !*frame.function)
		frame.function = name_by_offset(file, location, &mapping, frame.module);
	return add_frame(file, frame);
}

static struct error *add_locations(struct file *file)
{
	vector_for_each(location, &file->locations.rows) {
		size_t start = file->addresses.count;

		TRY(add_location(file, location));
		TRY_ALLOC(vector_push(&file->runs,
				      (struct run){ start, file->addresses.count - start }));
	}
	return check_damage(file);
}

static struct error *push_location(struct file *file, uint64_t id)
{
	const struct hash_entry *entry = hash_map_find(&file->locations.indexes, id);
	struct run run = entry ? file->runs.items[entry->number] : (struct run){};
	u64_vector *stack = &file->stream.stack;

	require(file, entry, "a location is missing");
	for (size_t i = 0; i < run.count && stack->count <= LARGEST_MAX_STACK; i++)
		TRY_ALLOC(vector_push(stack, file->addresses.items[run.start + i]));
	return NULL;
}

static void add_label(struct file *file, struct message label, struct summed_task *task)
{
	const char *key = string_at(file, label.fields[LABEL_KEY]);
	const char *text = string_at(file, label.fields[LABEL_STRING]);
	int64_t number = (int64_t)label.fields[LABEL_NUMBER];
	uint64_t wide_id = *text ? strtoull(text, NULL, 10) : (uint64_t)number;
	int id = wide_id <= INT32_MAX ? (int)wide_id : 0;
	char digits[24];

	switch (builtin_label_find(key)) {
	case LABEL_COMM:
		task->thread_name = text;
		break;
	case LABEL_PROCESS:
		task->process_name = text;
		break;
	case LABEL_CGROUP:
		task->cgroup = text;
		break;
	case LABEL_PID:
		task->pid = id;
		break;
	case LABEL_TID:
		task->tid = id;
		break;
	case LABEL_CPU:
		task->cpu = id;
		break;
	case LABEL_CONTAINER:
		break; /* it follows from the cgroup */
	default:
		snprintf(digits, sizeof(digits), "%" PRId64, number);
		if (*key && strlen(key) <= LABEL_KEY_LIMIT)
			label_set_try_put(&file->labels,
					  (struct label){ key, *text ? text : digits, !*text });
	}
}

static struct error *read_sample(struct file *file, struct cursor bytes, struct summed_task *task)
{
	file->stream.stack.count = file->values.count = file->labels.size = 0;
	for (struct protobuf_field field; protobuf_next(&bytes, &field);) {
		while (field.number == SAMPLE_LOCATION_ID && cursor_remaining(&field.bytes))
			TRY(push_location(file, cursor_uleb128(&field.bytes)));
		while (field.number == SAMPLE_VALUE && cursor_remaining(&field.bytes))
			TRY_ALLOC(vector_push(&file->values, cursor_uleb128(&field.bytes)));
		if (field.number == SAMPLE_LABEL)
			add_label(file, read_message(file, field.bytes), task);
		bytes.failed |= field.bytes.failed;
	}
	TRY_ALLOC(!file->labels.failed);
	task->labels = (struct label_set){ file->labels.data, file->labels.size };
	require(file, !bytes.failed, "a sample is malformed");
	require(file, file->values.count == file->types.count,
		"a sample lacks a value for each type");
	return check_damage(file);
}

static struct error *send_sample(struct file *file, struct cursor bytes)
{
	struct summed_task task = { .cpu = UNKNOWN_CPU };

	TRY(read_sample(file, bytes, &task));
	vector_for_each(value, &file->values) {
		if (*value > INT64_MAX)
			return error_create(
				"it has negative values, as a diff does; give its two sides");
	}
	for (uint32_t i = 0; i < file->counter_count; i++) {
		const struct source *source = &file->sources[i];
		uint64_t value = file->values.items[source->weight];
		uint64_t weight;

		if (__builtin_mul_overflow(value, source->scale, &weight))
			weight = UINT64_MAX;
		TRY(summed_stream_send(&file->stream, &task, i,
				       source->count == NO_VALUE
					       ? value / (source->period ?: 1)
					       : file->values.items[source->count],
				       weight));
	}
	return NULL;
}

static struct error *read_profile(struct file *file)
{
	TRY(summed_stream_load(&file->stream, &file->contents));
	TRY(read_tables(file));
	TRY(choose_counters(file));
	TRY(add_locations(file));
	TRY(summed_stream_begin(&file->stream, file->counters, file->counter_count,
				min_u64(file->numbers[PROFILE_TIME_NANOS], INT64_MAX)));

	struct cursor profile = cursor_over(file->contents.data, file->contents.size);

	for (struct protobuf_field field; protobuf_next(&profile, &field);) {
		if (field.number == PROFILE_SAMPLE)
			TRY(send_sample(file, field.bytes));
	}
	return sink_finish(file->stream.sink);
}

static struct error *read_pprof(struct reader_input *input, struct sink *sink)
{
	CLEANUP(file_deinit) struct file file = { .stream = { input, sink } };
	struct error *error = read_profile(&file);

	return error ? error_wrap(error, "%s", input->path) : NULL;
}

/* The format has no magic. The head must be fields of a profile, and unlike text. */
static bool recognizes(const uint8_t *head, size_t size)
{
	struct cursor fields = cursor_over(head, size);
	struct protobuf_field field = {};

	if (folded_reader.recognizes(head, size))
		return false;
	/* The last field is likely to run past the head, so only its tag is checked. */
	do {
		uint8_t tag = head[fields.position];
		bool is_nested =
			tag >> 3 <= PROFILE_STRING_TABLE || tag >> 3 == PROFILE_PERIOD_TYPE;

		if (!(tag >> 3) || tag >> 3 > LAST_PROFILE_FIELD ||
		    ((tag & 7) != (is_nested ? 2 : 0) && tag != (PROFILE_COMMENT << 3 | 2)))
			return false;
	} while (protobuf_next(&fields, &field) && cursor_remaining(&fields));
	return true;
}

const struct reader pprof_reader = {
	.name = "pprof",
	.recognizes = recognizes,
	.read = read_pprof,
};
