#include "formats/nettrace/universal.h"

#include "formats/nettrace/names.h"
#include "target/procfs.h"

#define MAX_MAPPINGS 10000000

enum system_event_id {
	EXISTING_PROCESS,
	NEW_PROCESS,
	MAPPING = 3,
	SYMBOL,
	MAPPING_METADATA,
};

void universal_deinit(struct universal *universal)
{
	hash_map_free_all(&universal->build_ids);
	hash_map_deinit(&universal->modules);
	hash_map_free_all(&universal->mappings);
	buffer_deinit(&universal->text);
	buffer_deinit(&universal->name);
}

static const char *read_text(struct universal *universal, struct cursor *payload)
{
	return nettrace_read_utf8(payload, cursor_u16(payload), &universal->text);
}

static struct error *keep(struct hash_entry *entry, const void *value, size_t size)
{
	TRY_ALLOC(entry && (entry->pointer || (entry->pointer = malloc(size))));
	memcpy(entry->pointer, value, size);
	return NULL;
}

static struct error *add_process(struct universal *universal, struct nettrace_event *source)
{
	struct event event = { .kind = EVENT_NAME, .time = source->time };

	cursor_uleb128(&source->payload); /* its pid in its own namespace */
	event.name.text = read_text(universal, &source->payload);
	return source->payload.failed ? NULL : sink_consume(universal->sink, &event);
}

/* It is a flat JSON object, whose only field of use is "build_id": "HEX". */
static struct error *add_metadata(struct universal *universal, struct cursor *payload)
{
	uint64_t id = cursor_uleb128(payload);
	const char *field = strstr(read_text(universal, payload), "\"build_id\"");
	char digits[2 * BUILD_ID_MAX + 1];
	struct build_id build_id = {};

	if (!field || sscanf(field, "\"build_id\" : \"%40[0-9a-f]", digits) != 1)
		return NULL;
	for (const char *pair = digits; pair[0] && pair[1]; pair += 2)
		build_id.bytes[build_id.size++] =
			strtoul((char[]){ pair[0], pair[1], 0 }, NULL, 16);
	return keep(hash_map_insert(&universal->build_ids, id), &build_id, sizeof(build_id));
}

static struct error *find_module(struct universal *universal, const struct module *fields,
				 struct module **out)
{
	struct buffer *key = &universal->name;

	key->size = 0;
	buffer_append(key, &fields->build_id, sizeof(fields->build_id));
	buffer_string(key, fields->path);
	struct hash_entry *entry =
		key->failed ? NULL
			    : hash_map_insert_bytes(&universal->modules, key->data, key->size);

	TRY_ALLOC(entry);
	if (!entry->pointer)
		TRY(symbolizer_define_module(universal->symbolizer, fields,
					     (struct module **)&entry->pointer));
	*out = entry->pointer;
	return NULL;
}

/* Each process has the kernel's mapping, with the symbols that it met. They all share one here. */
static struct error *map_kernel(struct universal *universal, struct mapping_info *mapping)
{
	static const struct module fields = { .kind = MODULE_KERNEL, .path = "[kernel.kallsyms]" };
	const uint64_t start = (uint64_t)INT64_MAX + 1;
	bool is_new = !universal->kernel;

	TRY(find_module(universal, &fields, &universal->kernel));
	*mapping = (struct mapping_info){ start, INT64_MAX, start, fields.path,
					  .module = universal->kernel };
	return is_new ? sink_consume(universal->sink, &(struct event){ EVENT_MAPPING, KERNEL_PID,
								       .mapping = *mapping })
		      : NULL;
}

static struct error *add_mapping(struct universal *universal, struct nettrace_event *source)
{
	struct cursor *payload = &source->payload;
	struct event event = { .kind = EVENT_MAPPING, .time = source->time };
	struct mapping_info *mapping = &event.mapping;
	uint64_t key[] = { source->pid, cursor_uleb128(payload) };

	mapping->start = cursor_uleb128(payload);
	uint64_t last = cursor_uleb128(payload);

	mapping->size = last - mapping->start + 1;
	mapping->offset = cursor_uleb128(payload);
	mapping->path = read_text(universal, payload);

	struct module fields = { .path = mapping->path };
	const struct build_id *id = hash_map_get(&universal->build_ids, cursor_uleb128(payload));

	if (payload->failed || last < mapping->start)
		return NULL;
	if (universal->mappings.count == MAX_MAPPINGS)
		return error_create("more than %d mappings", MAX_MAPPINGS);
	fields.build_id = id ? *id : fields.build_id;
	if (universal_is_in_kernel(mapping->start)) {
		TRY(map_kernel(universal, mapping));
	} else {
		if (mapping_kind_of(mapping->path) == MAPPING_FILE)
			TRY(find_module(universal, &fields, &mapping->module));
		mapping->path = mapping->module ? mapping->module->path : "//anon";
		TRY(sink_consume(universal->sink, &event));
	}
	return keep(hash_map_insert_bytes(&universal->mappings, key, sizeof(key)), mapping,
		    sizeof(*mapping));
}

static struct error *add_symbol(struct universal *universal, struct nettrace_event *source)
{
	struct cursor *payload = &source->payload;
	struct event event = { .kind = EVENT_CODE_LOAD, .time = source->time };
	struct code_info *code = &event.code;

	cursor_uleb128(payload); /* its own id */
	uint64_t key[] = { source->pid, cursor_uleb128(payload) };
	const struct hash_entry *entry =
		hash_map_find_bytes(&universal->mappings, key, sizeof(key));

	code->start = cursor_uleb128(payload);
	uint64_t last = cursor_uleb128(payload);
	const char *name = read_text(universal, payload);

	if (payload->failed || !entry || last < code->start || last == UINT64_MAX)
		return NULL;
	const struct mapping_info *mapping = entry->pointer;
	const char *method = clr_name_from_map(name, &universal->name, &code->variant);

	code->size = last - code->start + 1;
	code->name = method ?: name;
	if (method || !mapping->module)
		return sink_consume(universal->sink, &event);
	return symbolizer_define_symbol(
		universal->symbolizer, mapping->module,
		&(struct symbol){ .offset = code->start - mapping->start + mapping->offset,
				  .size = code->size,
				  .name = name });
}

struct error *universal_add(struct universal *universal, struct nettrace_event *event)
{
	switch (event->id) {
	case EXISTING_PROCESS:
	case NEW_PROCESS:
		return add_process(universal, event);
	case MAPPING:
		return add_mapping(universal, event);
	case SYMBOL:
		return add_symbol(universal, event);
	case MAPPING_METADATA:
		return add_metadata(universal, &event->payload);
	default:
		return NULL;
	}
}
