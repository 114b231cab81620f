#include "formats/perf/read/header.h"

#include <errno.h>
#include <inttypes.h>

#include "common/text.h"
#include "formats/perf/extension.h"
#include "formats/perf/format.h"
#include "formats/perf/read/event_name.h"

#define SWAPPED_MAGIC "2ELIFREP"
#define FIRST_MAGIC "PERFFILE"
#define SECTION_LIMIT (64 << 20)
#define LARGEST_ATTR 4096
#define UNIT_NOT_STATED UNIT_COUNT
#define KERNEL_PREFIX "[kernel.kallsyms"

void perf_header_deinit(struct perf_header *header)
{
	hash_map_deinit(&header->event_by_id);
	hash_map_deinit(&header->build_id_by_path);
	intern_table_deinit(&header->strings);
	vector_deinit(&header->command_line);
	tracing_data_deinit(&header->tracing);
}

static bool has_magic(const uint8_t *head, size_t size, const char *magic)
{
	return size >= PERF_MAGIC_SIZE && memcmp(head, magic, PERF_MAGIC_SIZE) == 0;
}

bool perf_header_recognizes(const uint8_t *head, size_t size)
{
	/* Half of the magic is enough to call a file cut off rather than foreign. */
	if (size >= PERF_MAGIC_SIZE / 2 && size < PERF_MAGIC_SIZE)
		return memcmp(head, PERF_MAGIC, size) == 0;
	return has_magic(head, size, PERF_MAGIC) || has_magic(head, size, SWAPPED_MAGIC) ||
	       has_magic(head, size, FIRST_MAGIC);
}

bool perf_header_is_pipe_mode(const uint8_t *head, size_t size)
{
	struct cursor cursor = cursor_over(head, size);

	cursor_bytes(&cursor, PERF_MAGIC_SIZE);
	return cursor_u64(&cursor) == PERF_PIPE_HEADER_SIZE;
}

/* Events. */

static struct error *add_event(struct perf_header *header, struct cursor attr, struct cursor ids)
{
	uint32_t index = header->event_count;

	if (index == MAX_COUNTERS)
		return error_from_errno(E2BIG, "it has more than %d events", MAX_COUNTERS);
	struct counter_info *event = &header->events[header->event_count++];

	event->leader = index;
	event->unit = UNIT_NOT_STATED;
	cursor_copy(&attr, &event->attr, min_u64(attr.size, sizeof(event->attr)));
	while (cursor_remaining(&ids) >= sizeof(uint64_t)) {
		struct hash_entry *entry = hash_map_insert(&header->event_by_id, cursor_u64(&ids));

		TRY_ALLOC(entry);
		entry->number = index;
	}
	return NULL;
}

static struct counter_info *event_with_id(struct perf_header *header, uint64_t id)
{
	const struct hash_entry *entry = hash_map_find(&header->event_by_id, id);

	return entry ? &header->events[entry->number] : NULL;
}

/* Leaves `out` alone if the text is empty. */
static struct error *keep_text(struct perf_header *header, const char *text, const char **out)
{
	if (text && *text)
		TRY_ALLOC(*out = intern_copy(&header->strings, text));
	return NULL;
}

/* Features. Damage shows as a failed cursor. */

static const char *read_string(struct cursor *section)
{
	struct cursor text = cursor_slice(section, cursor_u32(section));

	return cursor_string(&text);
}

static struct error *read_event_names(struct perf_header *header, struct cursor *section)
{
	uint32_t count = cursor_u32(section);
	uint32_t attr_size = cursor_u32(section);

	for (uint32_t i = 0; i < count && !section->failed; i++) {
		cursor_bytes(section, attr_size);
		uint32_t id_count = cursor_u32(section);
		const char *name = read_string(section);
		struct cursor ids = cursor_slice(section, (uint64_t)id_count * sizeof(uint64_t));
		const struct hash_entry *entry =
			id_count ? hash_map_find(&header->event_by_id, cursor_u64(&ids)) : NULL;
		uint64_t index = entry ? entry->number : i;

		if (index < header->event_count && !section->failed)
			TRY(keep_text(header, name, &header->events[index].name));
	}
	return NULL;
}

static struct error *read_groups(struct perf_header *header, struct cursor *section)
{
	for (uint32_t count = cursor_u32(section); count && !section->failed; count--) {
		read_string(section);
		uint64_t leader = cursor_u32(section);
		uint64_t end = min_u64(leader + cursor_u32(section), header->event_count);

		for (uint64_t i = leader; i < end; i++)
			header->events[i].leader = leader;
	}
	return NULL;
}

static struct error *read_command_line(struct perf_header *header, struct cursor *section)
{
	header->command_line.count = 0;
	for (uint32_t count = cursor_u32(section); count && !section->failed; count--) {
		const char *word = intern_copy(&header->strings, read_string(section));

		TRY_ALLOC(word && vector_push(&header->command_line, word));
	}
	return NULL;
}

static struct error *add_build_id(struct perf_header *header, uint16_t misc, struct cursor *body)
{
	static const uint8_t zeros[4];
	struct build_id id = { .size = BUILD_ID_MAX };
	unsigned int mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;

	cursor_u32(body); /* the machine's pid */
	cursor_copy(body, id.bytes, BUILD_ID_MAX);
	uint8_t size = cursor_u32(body);
	const char *path = cursor_string(body);

	if (body->failed || mode == PERF_RECORD_MISC_GUEST_KERNEL ||
	    mode == PERF_RECORD_MISC_GUEST_USER)
		return NULL;
	if (misc & PERF_MISC_BUILD_ID_SIZE)
		id.size = min_u64(size, BUILD_ID_MAX);
	/* Old versions pad a shorter id with zeros. */
	while (!(misc & PERF_MISC_BUILD_ID_SIZE) && id.size &&
	       memcmp(id.bytes + id.size - sizeof(zeros), zeros, sizeof(zeros)) == 0)
		id.size -= sizeof(zeros);
	memset(id.bytes + id.size, 0, BUILD_ID_MAX - id.size);
	/* The kernel is listed under its vmlinux, if perf found one. */
	if (mode == PERF_RECORD_MISC_KERNEL &&
	    (text_starts_with(path, KERNEL_PREFIX) || (path[0] != '[' && !strstr(path, ".ko"))))
		path = PERF_KERNEL_PATH;

	uint32_t key = intern_string(&header->strings, path);
	uint32_t value = intern(&header->strings, &id, sizeof(id));

	TRY_ALLOC(key != INTERN_FAILED && value != INTERN_FAILED);
	struct hash_entry *entry = hash_map_insert(&header->build_id_by_path, key);

	TRY_ALLOC(entry);
	entry->number = value;
	return NULL;
}

static struct error *read_build_ids(struct perf_header *header, struct cursor *section)
{
	while (cursor_remaining(section)) {
		struct perf_event_header record;

		cursor_copy(section, &record, sizeof(record));
		struct cursor body = cursor_slice(section, record.size - sizeof(record));

		TRY(add_build_id(header, record.misc, &body));
	}
	return NULL;
}

void perf_header_add_build_id(const struct perf_header *header, struct mapping_info *mapping)
{
	const char *path =
		text_starts_with(mapping->path, KERNEL_PREFIX) ? PERF_KERNEL_PATH : mapping->path;
	const struct hash_entry *entry = hash_map_find(
		&header->build_id_by_path, intern_find(&header->strings, path, strlen(path)));

	if (entry && !mapping->build_id.size)
		memcpy(&mapping->build_id, intern_get(&header->strings, entry->number),
		       sizeof(mapping->build_id));
}

/* The features that read_feature() uses. Others are not even loaded, as some are large. */
#define WANTED_FEATURES                                                                            \
	(1u << PERF_FEATURE_TRACING_DATA | 1u << PERF_FEATURE_BUILD_ID |                           \
	 1u << PERF_FEATURE_HOSTNAME | 1u << PERF_FEATURE_OSRELEASE | 1u << PERF_FEATURE_ARCH |    \
	 1u << PERF_FEATURE_NRCPUS | 1u << PERF_FEATURE_CMDLINE | 1u << PERF_FEATURE_EVENT_DESC |  \
	 1u << PERF_FEATURE_GROUP_DESC | 1u << PERF_FEATURE_CLOCK_DATA)

static struct error *read_feature(struct perf_header *header, uint64_t feature,
				  struct cursor *section)
{
	switch (feature) {
	case PERF_FEATURE_TRACING_DATA:
		return tracing_data_read(&header->tracing, section);
	case PERF_FEATURE_BUILD_ID:
		return read_build_ids(header, section);
	case PERF_FEATURE_HOSTNAME:
		return keep_text(header, read_string(section), &header->info.hostname);
	case PERF_FEATURE_OSRELEASE:
		return keep_text(header, read_string(section), &header->info.kernel_release);
	case PERF_FEATURE_ARCH:
		return keep_text(header, read_string(section), &header->info.machine);
	case PERF_FEATURE_NRCPUS:
		header->info.cpu_count = cursor_u32(section);
		return NULL;
	case PERF_FEATURE_CMDLINE:
		return read_command_line(header, section);
	case PERF_FEATURE_EVENT_DESC:
		return read_event_names(header, section);
	case PERF_FEATURE_GROUP_DESC:
		return read_groups(header, section);
	case PERF_FEATURE_CLOCK_DATA:
		cursor_u64(section); /* the version and the clock */
		header->info.anchor_wall_time = cursor_u64(section);
		header->info.anchor_time = cursor_u64(section);
		return NULL;
	default:
		return NULL;
	}
}

/* Files. */

static struct error *load_section(const struct reader_input *input, const char *name,
				  struct perf_section section, struct buffer *storage,
				  struct cursor *out)
{
	if (section.offset > input->size || section.size > input->size - section.offset)
		return error_create("%s is cut off or damaged: it ends at offset %" PRIu64
				    ", short of its %s at offset %" PRIu64,
				    input->path, input->size, name, section.offset);
	if (section.size > SECTION_LIMIT)
		return error_create("%s has more than %d MB of %s at offset %" PRIu64, input->path,
				    SECTION_LIMIT >> 20, name, section.offset);
	storage->size = 0;
	TRY_ALLOC(buffer_extend(storage, section.size));
	ssize_t count =
		TEMP_FAILURE_RETRY(pread(input->fd, storage->data, section.size, section.offset));

	if (count != (ssize_t)section.size)
		return error_from_errno(count < 0 ? errno : ENODATA,
					"cannot read %s at offset %" PRIu64, input->path,
					section.offset);
	*out = cursor_over(storage->data, section.size);
	return NULL;
}

static struct error *read_features(struct perf_header *header, const struct reader_input *input,
				   uint64_t features)
{
	CLEANUP(buffer_deinit) struct buffer table_storage = {};
	CLEANUP(buffer_deinit) struct buffer storage = {};
	struct perf_section place = { header->data_end,
				      __builtin_popcountll(features) * sizeof(place) };
	struct cursor table = {};
	struct cursor section = {};

	TRY(load_section(input, "feature table", place, &table_storage, &table));
	for (; features; features &= features - 1) {
		unsigned int feature = __builtin_ctzll(features);

		cursor_copy(&table, &place, sizeof(place));
		if (!((uint64_t)WANTED_FEATURES >> feature & 1) || !place.size)
			continue;
		TRY(load_section(input, "features", place, &storage, &section));
		TRY(read_feature(header, feature, &section));
		if (section.failed)
			log_warning(input->logger,
				    "%s is damaged at offset %" PRIu64 ", in feature %u",
				    input->path, place.offset + section.position, feature);
	}
	return NULL;
}

static struct error *read_attrs(struct perf_header *header, const struct reader_input *input,
				const struct perf_file_header *file)
{
	CLEANUP(buffer_deinit) struct buffer attrs_storage = {};
	CLEANUP(buffer_deinit) struct buffer ids_storage = {};
	struct perf_section place;
	struct cursor attrs = {};
	struct cursor ids = {};

	if (file->attr_size < PERF_ATTR_SIZE_VER0 + sizeof(place) || file->attr_size > LARGEST_ATTR)
		return error_create("%s is damaged at offset %zu: its events have size %" PRIu64,
				    input->path, offsetof(struct perf_file_header, attr_size),
				    file->attr_size);
	if (file->attrs.size / file->attr_size > MAX_COUNTERS)
		return error_create("%s has %" PRIu64 " events, and mixprof reads at most %d",
				    input->path, file->attrs.size / file->attr_size, MAX_COUNTERS);
	TRY(load_section(input, "events", file->attrs, &attrs_storage, &attrs));
	while (cursor_remaining(&attrs) >= file->attr_size) {
		struct cursor attr = cursor_slice(&attrs, file->attr_size - sizeof(place));

		cursor_copy(&attrs, &place, sizeof(place));
		TRY(load_section(input, "event ids", place, &ids_storage, &ids));
		TRY(add_event(header, attr, ids));
	}
	return NULL;
}

static struct error *read_file_header(struct perf_header *header, const struct reader_input *input)
{
	CLEANUP(buffer_deinit) struct buffer storage = {};
	struct perf_file_header file;
	struct cursor bytes = {};

	TRY(load_section(input, "header", (struct perf_section){ 0, sizeof(file) }, &storage,
			 &bytes));
	cursor_copy(&bytes, &file, sizeof(file));
	if (file.size < offsetof(struct perf_file_header, features) || file.size > LARGEST_ATTR ||
	    file.data.offset < file.size || file.data.offset > INT64_MAX ||
	    file.data.size > INT64_MAX)
		return error_create("%s is damaged: the header at offset 0 is not perf's",
				    input->path);
	TRY(read_attrs(header, input, &file));
	header->data_start = file.data.offset;
	header->has_parts =
		file.size >= sizeof(file) && file.features[0] >> PERF_FEATURE_DIR_FORMAT & 1;
	/* perf writes the size, and the features that it has flagged, only when it finishes. */
	header->is_unfinished = !file.data.size;
	if (header->is_unfinished)
		return NULL;
	header->data_end = file.data.offset + file.data.size;
	/* If the file ends inside the data, reading the records will report that. */
	if (file.size >= sizeof(file) && header->data_end <= input->size)
		log_error(input->logger, read_features(header, input, file.features[0]));
	return NULL;
}

struct error *perf_header_read(struct perf_header *header, const struct reader_input *input)
{
	if (has_magic(input->head, input->head_size, SWAPPED_MAGIC))
		return error_create(
			"%s is a perf.data from a big-endian machine, which mixprof cannot read",
			input->path);
	if (has_magic(input->head, input->head_size, FIRST_MAGIC))
		return error_create(
			"%s has the format of perf 3.3 or older, which mixprof cannot read",
			input->path);
	header->data_start = PERF_PIPE_HEADER_SIZE;
	header->data_end = UINT64_MAX;
	return perf_header_is_pipe_mode(input->head, input->head_size)
		       ? NULL
		       : read_file_header(header, input);
}

/* Records. */

static struct error *add_attr_record(struct perf_header *header, struct cursor body)
{
	struct cursor start = body;

	cursor_u32(&start); /* the type */
	struct cursor attr = cursor_slice(&body, cursor_u32(&start) ?: PERF_ATTR_SIZE_VER0);

	if (attr.size < PERF_ATTR_SIZE_VER0)
		return error_create("an event's record is too short");
	return add_event(header, attr, body);
}

struct error *perf_header_add_record(struct perf_header *header,
				     const struct perf_event_header *record)
{
	struct cursor body = cursor_over(record + 1, record->size - sizeof(*record));

	if (record->type == PERF_TOOL_BUILD_ID)
		return add_build_id(header, record->misc, &body);
	/* The stream's description cannot change once it has begun. */
	if (header->info.counters)
		return NULL;
	if (record->type == PERF_TOOL_ATTR)
		return add_attr_record(header, body);

	uint64_t subtype = cursor_u64(&body);

	if (record->type == PERF_TOOL_FEATURE)
		return read_feature(header, subtype, &body);
	if (record->type == PERF_TOOL_EVENT_UPDATE && subtype == PERF_UPDATE_NAME) {
		struct counter_info *event = event_with_id(header, cursor_u64(&body));

		return event ? keep_text(header, cursor_string(&body), &event->name) : NULL;
	}
	return NULL;
}

struct error *perf_header_add_tracing_data(struct perf_header *header, struct cursor data)
{
	if (header->info.counters)
		return NULL;
	TRY(tracing_data_read(&header->tracing, &data));
	return data.failed ? error_create("the formats of its tracepoints are malformed") : NULL;
}

struct error *perf_header_add_stream_entry(struct perf_header *header, struct cursor *fields,
					   bool *has_late_names)
{
	struct stream_info stated = {};

	if (header->info.counters)
		return NULL;
	extension_read_stream(fields, &stated, header->events, has_late_names);
	header->info.anchor_time = stated.anchor_time;
	header->info.anchor_wall_time = stated.anchor_wall_time;
	header->info.cpu_count = stated.cpu_count;
	TRY(keep_text(header, stated.machine, &header->info.machine));
	TRY(keep_text(header, stated.hostname, &header->info.hostname));
	return keep_text(header, stated.kernel_release, &header->info.kernel_release);
}

/* A file that was cut off has lost its architecture, and was most likely recorded here. */
static enum arch arch_named(const char *machine)
{
	if (!machine)
		return ARCH_HOST;
	if (strcmp(machine, "x86_64") == 0)
		return ARCH_X86_64;
	return strcmp(machine, "aarch64") == 0 || strcmp(machine, "arm64") == 0 ? ARCH_ARM64
										: ARCH_OTHER;
}

static bool is_dummy(const struct counter_info *event)
{
	return event->attr.type == PERF_TYPE_SOFTWARE && event->attr.config == PERF_COUNT_SW_DUMMY;
}

static struct error *add_counter(struct perf_header *header, uint32_t index)
{
	uint32_t number = header->info.counter_count++;
	struct counter_info *counter = &header->counters[number];

	*counter = header->events[index];
	header->counter_by_event[index] = number;
	counter->leader = min_u64(header->counter_by_event[counter->leader], number);
	counter->is_read |= (counter->attr.sample_type & PERF_SAMPLE_READ) &&
			    (counter->attr.read_format & PERF_FORMAT_GROUP);
	tracing_data_describe(&header->tracing, counter);
	if (!counter->name) {
		CLEANUP(buffer_deinit) struct buffer name = {};

		perf_event_name(&counter->attr, &name);
		TRY_ALLOC(!name.failed &&
			  (counter->name = intern_copy(&header->strings, (char *)name.data)));
	}
	enum counter_unit stated = counter->unit;

	/* perf marks its off-CPU event only by the name. */
	if (stated == UNIT_NOT_STATED && strcmp(counter->name, "offcpu-time") == 0) {
		counter->kind = COUNTER_OFF_CPU;
		stated = UNIT_NANOSECONDS;
	}
	if (counter->kind == COUNTER_PERF_EVENT)
		counter_classify(counter);
	if (stated != UNIT_NOT_STATED)
		counter->unit = stated;
	return NULL;
}

struct error *perf_header_settle(struct perf_header *header)
{
	for (uint32_t i = 0; i < header->event_count; i++) {
		/* A stream needs a counter, so a file of nothing but dummies keeps its last. */
		bool is_last_chance = i + 1 == header->event_count && !header->info.counter_count;

		header->counter_by_event[i] = NO_COUNTER;
		if (!is_dummy(&header->events[i]) || is_last_chance)
			TRY(add_counter(header, i));
	}
	if (header->command_line.count) {
		TRY_ALLOC(vector_push(&header->command_line, NULL));
		header->info.command_line = header->command_line.items;
	}
	header->info.arch = arch_named(header->info.machine);
	header->info.counters = header->counters;
	return NULL;
}
