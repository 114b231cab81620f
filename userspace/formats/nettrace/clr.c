#include "formats/nettrace/clr.h"

#include "common/hash_map.h"
#include "common/intern.h"
#include "formats/nettrace/details.h"
#include "formats/nettrace/gc.h"
#include "formats/nettrace/names.h"

/* From the runtime's manifest, ClrEtwAll.man. */
enum runtime_event_id {
	METHOD_LOAD = 143,
	METHOD_UNLOAD = 144,
	METHOD_JIT_START = 145,
	MODULE_LOAD = 152,
	MODULE_UNLOAD = 153,
	ASSEMBLY_LOAD = 154,
	ASSEMBLY_UNLOAD = 155,
	DOMAIN_LOAD = 156,
	READY_TO_RUN_ENTRY = 159,
};

enum rundown_event_id {
	METHOD_AT_START = 143,
	METHOD_AT_END = 144,
	MODULE_AT_START = 153,
	MODULE_AT_END = 154,
	ASSEMBLY_AT_START = 155,
	ASSEMBLY_AT_END = 156,
};

const uint32_t clr_decoded_events[] = {
	GC_START,
	GC_END,
	GC_RESTART_END,
	GC_HEAP_STATS,
	GC_SUSPEND_BEGIN,
	METHOD_LOAD,
	METHOD_UNLOAD,
	METHOD_JIT_START,
	MODULE_LOAD,
	MODULE_UNLOAD,
	ASSEMBLY_LOAD,
	ASSEMBLY_UNLOAD,
	DOMAIN_LOAD,
	READY_TO_RUN_ENTRY,
	BULK_TYPE,
	METHOD_DETAILS,
	0,
};

#define METHOD_IS_DYNAMIC 0x1
#define METHOD_IS_JITTED 0x8
#define METHOD_IS_HELPER 0x10
#define METHOD_TIER(flags) ((flags) >> 7 & 7)
#define ASSEMBLY_IS_COLLECTIBLE 0x8
#define MAX_COMPILATIONS 4096

struct method {
	uint64_t id;
	uint64_t module;
	uint64_t start;
	uint32_t size;
	uint32_t flags;
	const char *name;
	struct cursor detail;
};

struct clr_decoder {
	struct sink *sink;
	struct gc_tracker collections;
	struct clr_details details;
	struct hash_map compilations; /* thread and method -> when it started */
	struct hash_map modules;      /* module -> assembly */
	struct hash_map collectibles; /* assembly -> a u64_vector of its methods' addresses */
	size_t collectible_count;     /* of those addresses */

	/* These go once the listed methods have been announced. */
	bool is_listing_over;
	struct hash_map watched; /* addresses whose load was reported */
	VECTOR(struct method) listed;
	size_t announced;
	struct intern_table listed_names;
	size_t listed_name_bytes;

	struct buffer parts[3];
	struct buffer name;
};

static void read_method_name(struct clr_decoder *decoder, struct cursor *payload, uint32_t token,
			     struct method *method)
{
	const char *type = text_read_utf16(payload, &decoder->parts[0]);
	const char *name = text_read_utf16(payload, &decoder->parts[1]);
	const char *signature = text_read_utf16(payload, &decoder->parts[2]);

	method->name = clr_name_from_parts(type, name, signature, &decoder->name);
	if (!(method->flags & (METHOD_IS_DYNAMIC | METHOD_IS_HELPER)))
		method->detail = clr_details_of_method(&decoder->details, method->id,
						       method->module, token, type);
}

static bool read_method(struct clr_decoder *decoder, struct cursor *payload, struct method *method)
{
	*method = (struct method){ .id = cursor_u64(payload) };
	method->module = cursor_u64(payload);
	method->start = cursor_u64(payload);
	method->size = cursor_u32(payload);
	uint32_t token = cursor_u32(payload);

	method->flags = cursor_u32(payload);
	read_method_name(decoder, payload, token, method);
	return !payload->failed && method->size && method->start + method->size > method->start;
}

static const char *variant_of(uint32_t flags)
{
	if (flags & METHOD_IS_HELPER)
		return NULL;
	return flags & METHOD_IS_JITTED ? clr_tier_name(METHOD_TIER(flags)) : CLR_READY_TO_RUN;
}

/* NULL unless the module can be unloaded. */
static u64_vector *methods_of(const struct clr_decoder *decoder, uint64_t module)
{
	const struct hash_entry *assembly = hash_map_find(&decoder->modules, module);

	return assembly ? hash_map_get(&decoder->collectibles, assembly->number) : NULL;
}

static struct error *announce(struct clr_decoder *decoder, const struct method *method,
			      uint64_t time, bool is_late)
{
	u64_vector *siblings = methods_of(decoder, method->module);
	struct event event = {
		.kind = EVENT_CODE_LOAD,
		.time = time,
		.code = {
			.start = method->start,
			.size = method->size,
			.name = method->name,
			.variant = variant_of(method->flags),
			.frame = method->flags & METHOD_IS_HELPER ? CODE_FRAME_STUBS :
				 clr_tier_frame(variant_of(method->flags)),
			.is_late = is_late,
		},
	};

	/* A dynamic method has an unload event of its own. */
	if (siblings && !(method->flags & METHOD_IS_DYNAMIC)) {
		TRY_ALLOC(vector_push(siblings, method->start));
		decoder->collectible_count++;
	}
	return sink_consume(decoder->sink, &event);
}

static struct error *retire(struct clr_decoder *decoder, uint64_t start, uint64_t time)
{
	struct event event = { .kind = EVENT_CODE_UNLOAD, .time = time, .unload.start = start };

	return sink_consume(decoder->sink, &event);
}

static struct error *report(struct clr_decoder *decoder, const struct nettrace_event *source,
			    struct runtime_event runtime)
{
	struct event event = {
		.kind = EVENT_RUNTIME,
		.tid = (int)source->thread,
		.time = source->time,
		.runtime = runtime,
	};

	return source->payload.failed ? NULL : sink_consume(decoder->sink, &event);
}

static struct runtime_event describe(enum runtime_event_kind kind, const char *name,
				     struct cursor detail)
{
	return (struct runtime_event){ kind, .name = name, .detail = detail.data,
				       .detail_size = detail.size };
}

static struct error *start_compilation(struct clr_decoder *decoder, struct nettrace_event *event)
{
	uint64_t key[] = { event->thread, cursor_u64(&event->payload) };

	/* A compilation that fails has no end event, so the table must be emptied now and then. */
	if (decoder->compilations.count >= MAX_COMPILATIONS)
		hash_map_deinit(&decoder->compilations);
	struct hash_entry *entry = hash_map_insert_bytes(&decoder->compilations, key, sizeof(key));

	TRY_ALLOC(entry);
	entry->number = event->time;
	return NULL;
}

static struct error *load_method(struct clr_decoder *decoder, struct nettrace_event *event)
{
	struct method method;

	if (!read_method(decoder, &event->payload, &method))
		return NULL;
	if (!decoder->is_listing_over)
		TRY_ALLOC(hash_map_insert(&decoder->watched, method.start));
	TRY(announce(decoder, &method, event->time, false));
	if (!(method.flags & METHOD_IS_JITTED))
		return NULL;

	uint64_t key[] = { event->thread, method.id };
	struct hash_entry *started = hash_map_find_bytes(&decoder->compilations, key, sizeof(key));
	uint64_t duration = started ? event->time - min_u64(started->number, event->time) : 0;
	struct runtime_event compilation = describe(RUNTIME_JIT, method.name, method.detail);

	hash_map_remove_entry(&decoder->compilations, started);
	compilation.duration = duration;
	compilation.value = method.size;
	return report(decoder, event, compilation);
}

static struct error *list_method(struct clr_decoder *decoder, struct method method)
{
	if (decoder->is_listing_over)
		return NULL;
	method.detail = (struct cursor){};
	decoder->listed_name_bytes += strlen(method.name);
	TRY_ALLOC(method.name = intern_copy(&decoder->listed_names, method.name));
	TRY_ALLOC(vector_push(&decoder->listed, method));
	return NULL;
}

static struct error *unload_method(struct clr_decoder *decoder, struct nettrace_event *event)
{
	struct method method;

	if (!read_method(decoder, &event->payload, &method))
		return NULL;
	return retire(decoder, method.start, event->time);
}

static struct error *enter_ready_to_run(struct clr_decoder *decoder, struct nettrace_event *event)
{
	struct method method = { .id = cursor_u64(&event->payload) };

	read_method_name(decoder, &event->payload, 0, &method);
	method.start = cursor_u64(&event->payload);
	if (!method.start)
		return NULL;
	TRY(announce(decoder, &method, event->time, false));
	return report(decoder, event, describe(RUNTIME_AOT_LOAD, method.name, method.detail));
}

static const char *read_module(struct clr_decoder *decoder, struct cursor *payload,
			       uint64_t *module, uint64_t *assembly)
{
	*module = cursor_u64(payload);
	*assembly = cursor_u64(payload);
	cursor_u64(payload); /* flags, and a reserved field */
	return text_read_utf16(payload, &decoder->name);
}

static struct error *load_module(struct clr_decoder *decoder, struct nettrace_event *event)
{
	uint64_t module;
	uint64_t assembly;
	const char *path = read_module(decoder, &event->payload, &module, &assembly);
	struct hash_entry *entry = hash_map_insert(&decoder->modules, module);

	TRY_ALLOC(entry);
	entry->number = assembly;
	return report(
		decoder, event,
		describe(event->provider == NETTRACE_RUNDOWN ? RUNTIME_LISTED : RUNTIME_IMAGE_LOAD,
			 path, clr_details_of_module(&decoder->details, module, event->payload)));
}

/* At exit the runtime reports everything as unloaded, though its code still runs. */
static struct error *unload_module(struct clr_decoder *decoder, struct nettrace_event *event)
{
	uint64_t module;
	uint64_t assembly;
	const char *path = read_module(decoder, &event->payload, &module, &assembly);
	u64_vector *methods = methods_of(decoder, module);

	if (!methods)
		return NULL;
	vector_for_each(start, methods)
		TRY(retire(decoder, *start, event->time));
	decoder->collectible_count -= methods->count;
	vector_deinit(methods);
	hash_map_remove(&decoder->modules, module);
	return report(decoder, event,
		      (struct runtime_event){ .kind = RUNTIME_IMAGE_UNLOAD, .name = path });
}

/* Returns the simple name, without version, culture and key. */
static const char *read_assembly(struct clr_decoder *decoder, struct cursor *payload,
				 uint64_t *assembly, bool *is_collectible)
{
	*assembly = cursor_u64(payload);
	cursor_u64(payload); /* the domain */
	cursor_u64(payload); /* the binding */
	*is_collectible = cursor_u32(payload) & ASSEMBLY_IS_COLLECTIBLE;
	const char *name = text_read_utf16(payload, &decoder->name);
	char *version = strstr(name, ", Version=");

	if (version)
		*version = '\0';
	return name;
}

static void free_methods(u64_vector *methods)
{
	if (methods)
		vector_deinit(methods);
	free(methods);
}

static struct error *load_assembly(struct clr_decoder *decoder, struct nettrace_event *event)
{
	uint64_t assembly;
	bool is_collectible;
	const char *name = read_assembly(decoder, &event->payload, &assembly, &is_collectible);

	if (!is_collectible) {
		free_methods(hash_map_remove(&decoder->collectibles, assembly));
	} else if (!hash_map_find(&decoder->collectibles, assembly)) {
		cleanup_free u64_vector *methods = calloc(1, sizeof(*methods));

		TRY_ALLOC(methods && hash_map_put(&decoder->collectibles, assembly, methods));
		methods = NULL;
	}
	if (event->provider == NETTRACE_RUNDOWN)
		return NULL;
	return report(decoder, event,
		      (struct runtime_event){ .kind = RUNTIME_ASSEMBLY_LOAD, .name = name });
}

static struct error *unload_assembly(struct clr_decoder *decoder, struct nettrace_event *event)
{
	uint64_t assembly;
	bool is_collectible;
	const char *name = read_assembly(decoder, &event->payload, &assembly, &is_collectible);

	if (!is_collectible)
		return NULL;
	free_methods(hash_map_remove(&decoder->collectibles, assembly));
	return report(decoder, event,
		      (struct runtime_event){ .kind = RUNTIME_ASSEMBLY_UNLOAD, .name = name });
}

static struct error *load_domain(struct clr_decoder *decoder, struct nettrace_event *event)
{
	cursor_u64(&event->payload); /* the id */
	cursor_u32(&event->payload); /* flags */
	const char *name = text_read_utf16(&event->payload, &decoder->name);

	return report(decoder, event,
		      (struct runtime_event){ .kind = RUNTIME_DOMAIN_LOAD, .name = name });
}

static struct error *add_runtime_event(struct clr_decoder *decoder, struct nettrace_event *event)
{
	switch (event->id) {
	case BULK_TYPE:
	case METHOD_DETAILS:
		return clr_details_add(&decoder->details, event);
	case METHOD_JIT_START:
		return start_compilation(decoder, event);
	case METHOD_LOAD:
		return load_method(decoder, event);
	case METHOD_UNLOAD:
		return unload_method(decoder, event);
	case READY_TO_RUN_ENTRY:
		return enter_ready_to_run(decoder, event);
	case MODULE_LOAD:
		return load_module(decoder, event);
	case MODULE_UNLOAD:
		return unload_module(decoder, event);
	case ASSEMBLY_LOAD:
		return load_assembly(decoder, event);
	case ASSEMBLY_UNLOAD:
		return unload_assembly(decoder, event);
	case DOMAIN_LOAD:
		return load_domain(decoder, event);
	default:
		return gc_tracker_add(&decoder->collections, event);
	}
}

static struct error *add_rundown_event(struct clr_decoder *decoder, struct nettrace_event *event)
{
	struct method method;

	switch (event->id) {
	case METHOD_AT_START:
	case METHOD_AT_END:
		if (!read_method(decoder, &event->payload, &method))
			return NULL;
		TRY(list_method(decoder, method));
		return report(decoder, event, describe(RUNTIME_LISTED, method.name, method.detail));
	case MODULE_AT_START:
	case MODULE_AT_END:
		return load_module(decoder, event);
	case ASSEMBLY_AT_START:
	case ASSEMBLY_AT_END:
		return load_assembly(decoder, event);
	default:
		return NULL;
	}
}

bool clr_event_unloads_assembly(const struct nettrace_event *event)
{
	return event->provider == NETTRACE_RUNTIME &&
	       (event->id == ASSEMBLY_UNLOAD || event->id == MODULE_UNLOAD);
}

struct error *clr_decoder_add(struct clr_decoder *decoder, struct nettrace_event *event)
{
	if (event->provider == NETTRACE_RUNTIME)
		return add_runtime_event(decoder, event);
	return event->provider == NETTRACE_RUNDOWN ? add_rundown_event(decoder, event) : NULL;
}

struct error *clr_decoder_settle(struct clr_decoder *decoder, uint64_t time)
{
	return gc_tracker_settle(&decoder->collections, time, decoder->sink);
}

static bool is_permanent(const struct clr_decoder *decoder, const struct method *method)
{
	if (methods_of(decoder, method->module))
		return false;
	return !(method->flags & METHOD_IS_DYNAMIC) || strstr(method->name, ":IL_STUB_");
}

static void end_listing(struct clr_decoder *decoder)
{
	decoder->is_listing_over = true;
	hash_map_deinit(&decoder->watched);
	vector_deinit(&decoder->listed);
	intern_table_deinit(&decoder->listed_names);
	decoder->listed_name_bytes = 0;
}

struct error *clr_decoder_announce_listed(struct clr_decoder *decoder, uint64_t watched_since,
					  size_t limit, bool *has_more)
{
	for (; limit && decoder->announced < decoder->listed.count; limit--) {
		const struct method *method = &decoder->listed.items[decoder->announced++];
		bool is_old = is_permanent(decoder, method);

		if (!hash_map_find(&decoder->watched, method->start))
			TRY(announce(decoder, method, is_old ? 0 : watched_since, is_old));
	}
	*has_more = decoder->announced < decoder->listed.count;
	if (!*has_more && !decoder->is_listing_over)
		end_listing(decoder);
	return NULL;
}

size_t clr_decoder_memory(const struct clr_decoder *decoder)
{
	size_t entries = decoder->modules.capacity + decoder->collectibles.capacity +
			 decoder->watched.capacity + decoder->collectible_count;

	return entries * sizeof(struct hash_entry) + decoder->listed_name_bytes +
	       decoder->details.memory + decoder->listed.capacity * sizeof(struct method) +
	       decoder->collections.steps.capacity * sizeof(struct gc_step);
}

struct error *clr_decoder_create(struct sink *sink, struct clr_decoder **out)
{
	TRY_ALLOC(*out = calloc(1, sizeof(**out)));
	(*out)->sink = sink;
	return NULL;
}

void clr_decoder_destroy(struct clr_decoder *decoder)
{
	if (!decoder)
		return;
	end_listing(decoder);
	gc_tracker_deinit(&decoder->collections);
	clr_details_deinit(&decoder->details);
	hash_map_deinit(&decoder->compilations);
	hash_map_deinit(&decoder->modules);
	hash_map_for_each(entry, &decoder->collectibles)
		free_methods(entry->pointer);
	hash_map_deinit(&decoder->collectibles);
	for (size_t i = 0; i < ARRAY_SIZE(decoder->parts); i++)
		buffer_deinit(&decoder->parts[i]);
	buffer_deinit(&decoder->name);
	free(decoder);
}
