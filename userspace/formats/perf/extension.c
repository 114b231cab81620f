#include "formats/perf/extension.h"

#include "formats/perf/format.h"

#define TEXT_LIMIT 16000
#define LINES_LIMIT 24000 /* bytes */
/* No entry is longer. A record takes another only while it has this much room left. */
#define ENTRY_LIMIT 50000
#define LABEL_SET_COUNT_LIMIT 65536
#define LABEL_BYTES_LIMIT (4 << 20)

/* The last two repeat the counter's kind, for readers from before it was stored. */
enum counter_flag {
	COUNTER_IS_READ = 1 << 0,
	COUNTER_IS_WALL_CLOCK = 1 << 1,
	COUNTER_IS_OFF_CPU = 1 << 2,
};

enum stored_event {
	STORED_TALLY = 0,
	STORED_NOTICE = 1,
	STORED_RUNTIME = 2,
	STORED_FREE = 3,
};

struct buffer *record_begin(struct record_buffer *records, uint32_t type, uint16_t misc)
{
	struct perf_event_header header = { .type = type, .misc = misc };

	records->record_start = records->bytes.size;
	records->ends_in_entries = false;
	buffer_append(&records->bytes, &header, sizeof(header));
	return &records->bytes;
}

static void patch_u16(struct buffer *out, size_t offset, uint16_t value)
{
	if (!out->failed)
		memcpy(out->data + offset, &value, sizeof(value));
}

void record_end(struct record_buffer *records)
{
	buffer_align(&records->bytes, sizeof(uint64_t));
	patch_u16(&records->bytes, records->record_start + offsetof(struct perf_event_header, size),
		  records->bytes.size - records->record_start);
}

void record_buffer_clear(struct record_buffer *records)
{
	records->bytes.size = 0;
	records->ends_in_entries = false;
}

/* Returns where the entry starts. */
static size_t entry_begin(struct record_buffer *records, enum entry_kind kind)
{
	struct buffer *out = &records->bytes;

	if (!records->ends_in_entries ||
	    out->size - records->record_start > EXTENSION_RECORD_LIMIT - ENTRY_LIMIT) {
		record_begin(records, PERF_TOOL_EVENT_UPDATE, 0);
		buffer_u64(out, EXTENSION_SUBTYPE);
		buffer_u64(out, counter_sample_id(0));
		buffer_u64(out, EXTENSION_VERSION);
		records->ends_in_entries = true;
	}
	size_t start = out->size;

	buffer_u16(out, kind);
	buffer_u16(out, 0);
	return start;
}

static void entry_end(struct record_buffer *records, size_t start)
{
	record_end(records);
	patch_u16(&records->bytes, start + sizeof(uint16_t), records->bytes.size - start);
}

static void write_text(struct buffer *out, const char *text, size_t limit)
{
	if (text)
		buffer_append(out, text, strnlen(text, limit));
	buffer_u8(out, 0);
}

static const char *read_optional_text(struct cursor *fields)
{
	const char *text = cursor_string(fields);

	return *text ? text : NULL;
}

/* An enum's number, or `fallback` for one that a later version added. */
static uint32_t read_enum(struct cursor *fields, uint32_t count, uint32_t fallback)
{
	uint64_t value = cursor_uleb128(fields);

	return value < count ? value : fallback;
}

/* The first release's entries end before this field, with or without zeros as padding. */
static enum runtime_id read_runtime(struct cursor *fields)
{
	return cursor_remaining(fields) ? read_enum(fields, RUNTIME_ID_COUNT, RUNTIME_ID_NONE)
					: RUNTIME_ID_NONE;
}

static uint64_t read_below(struct cursor *fields, uint64_t limit)
{
	uint64_t value = cursor_uleb128(fields);

	fields->failed |= value >= limit;
	return fields->failed ? 0 : value;
}

void extension_write_stream(struct record_buffer *records, const struct stream_info *info)
{
	size_t start = entry_begin(records, ENTRY_STREAM);
	struct buffer *out = &records->bytes;

	buffer_u8(out, false); /* at LATE_NAMES_FLAG_OFFSET */
	buffer_uleb128(out, info->anchor_time);
	buffer_uleb128(out, info->anchor_wall_time);
	buffer_uleb128(out, info->cpu_count);
	write_text(out, info->machine, TEXT_LIMIT);
	write_text(out, info->hostname, TEXT_LIMIT);
	write_text(out, info->kernel_release, TEXT_LIMIT);
	buffer_uleb128(out, info->counter_count);
	for (uint32_t i = 0; i < info->counter_count; i++) {
		const struct counter_info *counter = &info->counters[i];

		buffer_uleb128(out, counter->leader);
		buffer_uleb128(
			out, counter->is_read * COUNTER_IS_READ |
				     (counter->kind == COUNTER_WALL_CLOCK) * COUNTER_IS_WALL_CLOCK |
				     (counter->kind == COUNTER_OFF_CPU) * COUNTER_IS_OFF_CPU);
	}
	buffer_uleb128(out, info->counter_count);
	for (uint32_t i = 0; i < info->counter_count; i++) {
		buffer_uleb128(out, info->counters[i].kind);
		buffer_uleb128(out, info->counters[i].unit);
	}
	entry_end(records, start);
}

void extension_read_stream(struct cursor *fields, struct stream_info *info,
			   struct counter_info counters[MAX_COUNTERS], bool *has_late_names)
{
	*has_late_names = cursor_u8(fields);
	info->anchor_time = cursor_uleb128(fields);
	info->anchor_wall_time = cursor_uleb128(fields);
	info->cpu_count = cursor_uleb128(fields);
	info->machine = read_optional_text(fields);
	info->hostname = read_optional_text(fields);
	info->kernel_release = read_optional_text(fields);
	uint64_t count = read_below(fields, MAX_COUNTERS + 1);

	for (uint32_t i = 0; i < count; i++) {
		counters[i].leader = read_below(fields, i + 1);
		uint64_t flags = cursor_uleb128(fields);

		counters[i].is_read = flags & COUNTER_IS_READ;
		if (flags & (COUNTER_IS_WALL_CLOCK | COUNTER_IS_OFF_CPU)) {
			counters[i].kind =
				flags & COUNTER_IS_OFF_CPU ? COUNTER_OFF_CPU : COUNTER_WALL_CLOCK;
			counters[i].unit = UNIT_NANOSECONDS;
		}
	}
	/* The first release's entry ends here, with or without zeros as padding. */
	count = cursor_remaining(fields) ? read_below(fields, count + 1) : 0;
	for (uint32_t i = 0; i < count; i++) {
		counters[i].kind = read_enum(fields, COUNTER_UNKNOWN, COUNTER_UNKNOWN);
		counters[i].unit = read_enum(fields, UNIT_COUNT, UNIT_OCCURRENCES);
	}
}

static void write_build_id(struct buffer *out, const struct build_id *id)
{
	buffer_uleb128(out, id->size);
	buffer_append(out, id->bytes, id->size);
}

static void read_build_id(struct cursor *fields, struct build_id *id)
{
	struct cursor bytes = cursor_slice(fields, cursor_uleb128(fields));

	/* Part of a longer id would match no file, so the module goes without. */
	id->size = bytes.size <= BUILD_ID_MAX ? bytes.size : 0;
	cursor_copy(&bytes, id->bytes, id->size);
}

void extension_write_module(struct record_buffer *records, const struct recorded_module *module)
{
	size_t start = entry_begin(records, ENTRY_MODULE);
	struct buffer *out = &records->bytes;

	buffer_uleb128(out, module->number);
	buffer_uleb128(out, module->role);
	buffer_uleb128(out, module->module.kind);
	buffer_uleb128(out, module->module.unnamed_cause);
	write_text(out, module->module.path, TEXT_LIMIT);
	write_build_id(out, &module->module.build_id);
	write_text(out, module->perf_path, TEXT_LIMIT);
	write_build_id(out, &module->perf_id);
	buffer_uleb128(out, module->module.runtime);
	entry_end(records, start);
}

void extension_read_module(struct cursor *fields, struct recorded_module *module)
{
	*module = (struct recorded_module){ .number = read_below(fields, UINT32_MAX) };
	module->role = read_enum(fields, ROLE_TRUNCATED + 1, ROLE_FILE);
	module->module.kind = read_enum(fields, MODULE_JIT + 1, MODULE_NATIVE);
	module->module.unnamed_cause = read_enum(fields, UNNAMED_CAUSE_COUNT, UNNAMED_CAUSE_COUNT);
	module->has_unknown_cause = module->module.unnamed_cause == UNNAMED_CAUSE_COUNT;
	if (module->has_unknown_cause)
		module->module.unnamed_cause = UNNAMED_STRIPPED;
	module->module.path = cursor_string(fields);
	read_build_id(fields, &module->module.build_id);
	module->perf_path = cursor_string(fields);
	read_build_id(fields, &module->perf_id);
	module->module.runtime = read_runtime(fields);
}

/* Each line is its number plus 1, its offset, and its file or "" for the last one. Then 0. */
static void write_lines(struct buffer *out, const struct symbol *symbol)
{
	size_t start = out->size;
	const char *file = "";

	for (uint32_t i = 0; i < symbol->line_count; i++) {
		const struct code_line *line = &symbol->lines[i];

		if (out->size - start > LINES_LIMIT) {
			/* Out of room. Give the rest of the method line 0, not the last line. */
			buffer_uleb128(out, 1);
			buffer_uleb128(out, line->offset);
			buffer_u8(out, 0);
			break;
		}
		buffer_uleb128(out, (uint64_t)line->line + 1);
		buffer_uleb128(out, line->offset);
		write_text(out, line->file && strcmp(line->file, file) != 0 ? line->file : NULL,
			   4096);
		file = line->file ?: file;
	}
	buffer_u8(out, 0);
}

void extension_write_symbol(struct record_buffer *records, uint32_t module,
			    const struct symbol *symbol)
{
	size_t start = entry_begin(records, ENTRY_SYMBOL);
	struct buffer *out = &records->bytes;

	buffer_uleb128(out, module);
	buffer_uleb128(out, symbol->offset);
	buffer_uleb128(out, symbol->size);
	write_text(out, symbol->name, TEXT_LIMIT);
	write_text(out, symbol->variant, 256);
	write_lines(out, symbol);
	if (symbol->runtime)
		buffer_uleb128(out, symbol->runtime);
	entry_end(records, start);
}

struct error *extension_read_symbol(struct cursor *fields, uint32_t *module, struct symbol *symbol,
				    code_line_vector *lines)
{
	const char *file = "";

	*module = read_below(fields, UINT32_MAX);
	*symbol = (struct symbol){ .offset = cursor_uleb128(fields) };
	symbol->size = min_u64(cursor_uleb128(fields), UINT64_MAX - symbol->offset);
	symbol->name = cursor_string(fields);
	symbol->variant = read_optional_text(fields);
	lines->count = 0;
	for (uint64_t number; (number = cursor_uleb128(fields));) {
		uint32_t offset = cursor_uleb128(fields);

		file = read_optional_text(fields) ?: file;
		TRY_ALLOC(vector_push(lines, (struct code_line){ offset, number - 1, file }));
	}
	symbol->lines = lines->items;
	symbol->line_count = lines->count;
	symbol->runtime = read_runtime(fields);
	return NULL;
}

void extension_write_unnamed_function(struct record_buffer *records, uint32_t module,
				      uint64_t offset, uint64_t size)
{
	size_t start = entry_begin(records, ENTRY_UNNAMED_FUNCTION);

	buffer_uleb128(&records->bytes, module);
	buffer_uleb128(&records->bytes, offset);
	buffer_uleb128(&records->bytes, size);
	entry_end(records, start);
}

void extension_read_unnamed_function(struct cursor *fields, uint32_t *module, uint64_t *offset,
				     uint64_t *size)
{
	*module = read_below(fields, UINT32_MAX);
	*offset = cursor_uleb128(fields);
	*size = cursor_uleb128(fields);
}

void extension_write_event(struct record_buffer *records, const struct event *event)
{
	size_t start = entry_begin(records, ENTRY_EVENT);
	struct buffer *out = &records->bytes;

	buffer_uleb128(out, event->time);
	buffer_uleb128(out, (uint32_t)event->pid);
	buffer_uleb128(out, (uint32_t)event->tid);
	if (event->kind == EVENT_TALLY) {
		buffer_uleb128(out, STORED_TALLY);
		buffer_uleb128(out, event->tally.kind);
		buffer_uleb128(out, event->tally.counter);
		buffer_uleb128(out, event->tally.amount);
	} else if (event->kind == EVENT_NOTICE) {
		buffer_uleb128(out, STORED_NOTICE);
		write_text(out, event->notice, TEXT_LIMIT);
	} else if (event->kind == EVENT_FREE) {
		buffer_uleb128(out, STORED_FREE);
		buffer_uleb128(out, event->freed_address);
	} else {
		uint32_t detail_size = min_u64(event->runtime.detail_size, RUNTIME_DETAIL_LIMIT);

		buffer_uleb128(out, STORED_RUNTIME);
		buffer_uleb128(out, event->runtime.kind);
		buffer_uleb128(out, event->runtime.duration);
		buffer_uleb128(out, event->runtime.value);
		write_text(out, event->runtime.name, TEXT_LIMIT);
		buffer_uleb128(out, detail_size);
		buffer_append(out, event->runtime.detail, detail_size);
	}
	entry_end(records, start);
}

bool extension_read_event(struct cursor *fields, struct event *event)
{
	*event = (struct event){ .cpu = UNKNOWN_CPU, .time = cursor_uleb128(fields) };
	event->pid = (int)cursor_uleb128(fields);
	event->tid = (int)cursor_uleb128(fields);
	switch (cursor_uleb128(fields)) {
	case STORED_TALLY:
		event->kind = EVENT_TALLY;
		event->tally.kind = read_enum(fields, TALLY_KIND_COUNT, TALLY_KIND_COUNT);
		if (event->tally.kind == TALLY_KIND_COUNT)
			return false;
		event->tally.counter = cursor_uleb128(fields);
		event->tally.amount = cursor_uleb128(fields);
		return true;
	case STORED_NOTICE:
		event->kind = EVENT_NOTICE;
		event->notice = cursor_string(fields);
		return true;
	case STORED_FREE:
		event->kind = EVENT_FREE;
		event->freed_address = cursor_uleb128(fields);
		return true;
	case STORED_RUNTIME:
		event->kind = EVENT_RUNTIME;
		event->runtime.kind = read_enum(fields, UINT32_MAX, UINT32_MAX);
		event->runtime.duration = cursor_uleb128(fields);
		event->runtime.value = cursor_uleb128(fields);
		event->runtime.name = cursor_string(fields);
		event->runtime.detail_size = read_below(fields, UINT16_MAX);
		event->runtime.detail = cursor_bytes(fields, event->runtime.detail_size);
		if (event->runtime.detail_size > RUNTIME_DETAIL_LIMIT)
			event->runtime.detail_size = 0;
		return true;
	default:
		return false;
	}
}

void recorded_labels_deinit(struct recorded_labels *labels)
{
	intern_table_deinit(&labels->sets);
	hash_map_deinit(&labels->by_number);
	labels->size = 0;
}

/* Returns the set's id, or INTERN_FAILED. */
static uint32_t add_label_set(struct recorded_labels *labels, struct label_set set)
{
	if (labels->sets.values.count == LABEL_SET_COUNT_LIMIT || labels->size > LABEL_BYTES_LIMIT)
		recorded_labels_deinit(labels);
	labels->size += set.size;
	return intern(&labels->sets, set.bytes, set.size);
}

uint32_t extension_write_labels(struct record_buffer *records, struct recorded_labels *labels,
				struct label_set set)
{
	if (!set.size)
		return 0;
	assert(set.size <= LABEL_SET_LIMIT);
	uint32_t id = intern_find(&labels->sets, set.bytes, set.size);

	if (id != INTERN_FAILED)
		return id + 1;
	size_t start = entry_begin(records, ENTRY_LABELS);

	id = add_label_set(labels, set);
	records->bytes.failed |= id == INTERN_FAILED;
	buffer_uleb128(&records->bytes, id + 1);
	buffer_uleb128(&records->bytes, set.size);
	buffer_append(&records->bytes, set.bytes, set.size);
	entry_end(records, start);
	return id + 1;
}

struct error *extension_read_labels(struct cursor *fields, struct recorded_labels *labels)
{
	uint64_t number = cursor_uleb128(fields);
	struct cursor bytes = cursor_slice(fields, cursor_uleb128(fields));

	if (number == 1)
		recorded_labels_deinit(labels);
	if (fields->failed || !bytes.size || !number || number > LABEL_SET_COUNT_LIMIT)
		return NULL;
	uint32_t id = add_label_set(
		labels, (struct label_set){ bytes.data, min_u64(bytes.size, LABEL_SET_LIMIT) });
	struct hash_entry *entry =
		id == INTERN_FAILED ? NULL : hash_map_insert(&labels->by_number, number);

	TRY_ALLOC(entry);
	entry->number = id;
	return NULL;
}

struct label_set recorded_labels_find(const struct recorded_labels *labels, uint64_t number)
{
	const struct hash_entry *entry = hash_map_find(&labels->by_number, number);
	const struct interned *set = entry ? &labels->sets.values.items[entry->number] : NULL;

	return set ? (struct label_set){ set->data, set->size } : (struct label_set){};
}

void extension_write_end(struct record_buffer *records)
{
	entry_end(records, entry_begin(records, ENTRY_END));
}
