#include "formats/nettrace/calls.h"

#include <inttypes.h>
#include <math.h>

#define RUNTIME_MAX_STACK 100          /* EventPipe drops the frames nearest the root beyond this */
#define RUNTIME_SAMPLING_PERIOD 102400 /* each byte has one chance in this many */
#define MAX_WAITING_THREADS 65536
#define MAX_TYPE_NAME 4096

struct wait {
	uint64_t time;
	uint64_t lock;
	size_t stack_size;
	uint8_t stack[];
};

void clr_calls_deinit(struct clr_calls *calls)
{
	hash_map_free_all(&calls->waits);
	hash_map_deinit(&calls->mono_types);
	intern_table_deinit(&calls->names);
	vector_deinit(&calls->addresses);
	buffer_deinit(&calls->text);
	buffer_deinit(&calls->labels);
}

struct error *nettrace_read_stack(struct nettrace_event *event, u64_vector *addresses,
				  struct sample *sample)
{
	size_t depth = min_u64(event->stack.size / event->pointer_size, LARGEST_MAX_STACK);

	TRY_ALLOC(vector_reserve(addresses, depth + 1));
	/* Only a sampler stops a thread in the middle of a method, and not at a call. */
	for (size_t i = 0; i < depth; i++)
		addresses->items[i] = nettrace_read_pointer(event, &event->stack) -
				      (i > 0 || (event->provider != NETTRACE_SAMPLER &&
						 event->provider != NETTRACE_UNIVERSAL_EVENTS));
	sample->addresses = addresses->items;
	sample->depth = depth;
	if ((depth == RUNTIME_MAX_STACK && event->provider != NETTRACE_UNIVERSAL_EVENTS) ||
	    depth == LARGEST_MAX_STACK)
		sample->truncation = TRUNCATION_DEPTH;
	return NULL;
}

static const struct counter_info *counter_of(const struct clr_calls *calls, enum counter_kind kind)
{
	uint32_t index = counter_find(calls->counters, calls->counter_count, kind);

	return index < calls->counter_count ? &calls->counters[index] : NULL;
}

static struct error *put_label(struct clr_calls *calls, const char *key, const char *text)
{
	return label_set_put(&calls->labels,
			     (struct label){ key, strlen(text) > MAX_TYPE_NAME ? "" : text });
}

static struct error *send(struct clr_calls *calls, struct nettrace_event *source,
			  enum counter_kind kind, const uint64_t *periods)
{
	struct event event = {
		.kind = EVENT_SAMPLE,
		.tid = (int)(source->thread & INT32_MAX),
		.time = source->time,
		.sample = { .counter = counter_of(calls, kind)->leader,
			    .period = periods[0],
			    .group_periods = kind == COUNTER_ALLOCATION ? periods : NULL,
			    .group_size = kind == COUNTER_ALLOCATION ? MAX_COUNTERS_OF_KIND : 0,
			    .labels = { calls->labels.data, calls->labels.size } },
	};

	if (source->payload.failed || !event.sample.period)
		return NULL;
	TRY(nettrace_read_stack(source, &calls->addresses, &event.sample));
	return sink_consume(calls->sink, &event);
}

/* NativeAOT gives only the address of the type's method table, which a later stage names. */
static struct error *read_type(struct clr_calls *calls, struct nettrace_event *event)
{
	uint64_t type = nettrace_read_pointer(event, &event->payload);
	const char *name = text_read_utf16(&event->payload, &calls->text);
	char address[32];

	snprintf(address, sizeof(address), "0x%" PRIx64, type);
	return put_label(calls, TYPE_LABEL, *name && strcmp(name, "NULL") != 0 ? name : address);
}

/* The runtime samples about every 100 KB, whatever the period. */
static struct error *send_allocation(struct clr_calls *calls, struct nettrace_event *event,
				     uint64_t size, uint64_t bytes)
{
	uint64_t period = counter_of(calls, COUNTER_ALLOCATION)->attr.sample_period;

	if (period)
		bytes = byte_sampler_weigh(&calls->sampler, size, bytes, period, event->time);
	/* Before .NET 6 the size is unknown, and so is the count. */
	return send(calls, event, COUNTER_ALLOCATION,
		    (uint64_t[]){ bytes, size ? allocation_objects(bytes, size, event->time) : 0 });
}

/* Stands for all that was allocated since the last one. Each version has added fields. */
static struct error *add_tick(struct clr_calls *calls, struct nettrace_event *event)
{
	struct cursor *payload = &event->payload;
	uint64_t bytes = cursor_u32(payload);
	uint64_t size = 0;

	cursor_bytes(payload,
		     sizeof(uint32_t) + sizeof(uint16_t)); /* the heap's kind, the runtime */
	if (cursor_remaining(payload)) {
		bytes = cursor_u64(payload);
		TRY(read_type(calls, event));
		cursor_u32(payload); /* the heap */
	}
	if (cursor_remaining(payload) >= event->pointer_size + sizeof(size)) {
		nettrace_read_pointer(event, payload);
		size = cursor_u64(payload);
	}
	return send_allocation(calls, event, size, bytes);
}

/* RandomizedAllocationSampling.md in dotnet/runtime gives the weight. */
static struct error *add_allocation(struct clr_calls *calls, struct nettrace_event *event)
{
	struct cursor *payload = &event->payload;

	calls->has_unbiased_samples = true;
	cursor_bytes(payload,
		     sizeof(uint32_t) + sizeof(uint16_t)); /* the heap's kind, the runtime */
	TRY(read_type(calls, event));
	nettrace_read_pointer(event, payload);

	uint64_t size = min_u64(cursor_u64(payload), INT64_MAX / 2);
	double chance = -expm1(-(double)size / RUNTIME_SAMPLING_PERIOD);

	return size ? send_allocation(calls, event, size, (uint64_t)((double)size / chance)) : NULL;
}

static struct error *add_throw(struct clr_calls *calls, struct nettrace_event *event)
{
	if (cursor_remaining(&event->payload))
		TRY(put_label(calls, TYPE_LABEL, text_read_utf16(&event->payload, &calls->text)));
	return send(calls, event, COUNTER_EXCEPTION, &(uint64_t){ 1 });
}

/* Only the start of a wait has a stack, and from .NET 8 on the lock. */
static struct error *start_wait(struct clr_calls *calls, struct nettrace_event *event)
{
	cleanup_free struct wait *wait = malloc(sizeof(*wait) + event->stack.size);

	free(hash_map_remove(&calls->waits, event->thread));
	if (calls->waits.count == MAX_WAITING_THREADS)
		hash_map_free_all(&calls->waits);
	TRY_ALLOC(wait && hash_map_put(&calls->waits, event->thread, wait));
	cursor_bytes(&event->payload, sizeof(uint8_t) + sizeof(uint16_t)); /* flags, the runtime */
	*wait = (struct wait){ event->time, nettrace_read_pointer(event, &event->payload),
			       event->stack.size };
	cursor_copy(&event->stack, take(wait)->stack, event->stack.size);
	return NULL;
}

static struct error *end_wait(struct clr_calls *calls, struct nettrace_event *event)
{
	cleanup_free struct wait *wait = hash_map_remove(&calls->waits, event->thread);
	char lock[32] = "";

	if (!wait || event->time < wait->time)
		return NULL;
	if (wait->lock)
		snprintf(lock, sizeof(lock), "0x%" PRIx64, wait->lock);
	TRY(put_label(calls, TYPE_LABEL, "monitor"));
	TRY(put_label(calls, LOCK_LABEL, lock));
	event->stack = cursor_over(wait->stack, wait->stack_size);
	return send(calls, event, COUNTER_LOCK, &(uint64_t){ event->time - wait->time });
}

static struct error *name_mono_type(struct clr_calls *calls, uint64_t type, uint32_t name)
{
	struct hash_entry *entry = hash_map_insert(&calls->mono_types, type);

	TRY_ALLOC(entry && name != INTERN_FAILED);
	entry->number = name;
	return NULL;
}

static struct error *add_mono_event(struct clr_calls *calls, struct nettrace_event *event)
{
	struct cursor *payload = &event->payload;
	uint64_t type = cursor_u64(payload);
	const struct hash_entry *known = hash_map_find(
		&calls->mono_types, event->id == MONO_VTABLE_LOAD ? cursor_u64(payload) : type);

	if (event->id == MONO_VTABLE_LOAD && known)
		return name_mono_type(calls, type, known->number);
	if (event->id == MONO_CLASS_LOAD || event->id == MONO_VTABLE_NAME) {
		/* The module, and before it a vtable's class. */
		cursor_array(payload, 1 + (event->id == MONO_VTABLE_NAME), sizeof(uint64_t));
		return name_mono_type(
			calls, type,
			intern_string(&calls->names, text_read_utf16(payload, &calls->text)));
	}
	if (event->id != MONO_ALLOCATION || !counter_of(calls, COUNTER_ALLOCATION))
		return NULL;
	if (known)
		TRY(put_label(calls, TYPE_LABEL, intern_get(&calls->names, known->number)));
	nettrace_read_pointer(event, payload); /* the object */
	return send(calls, event, COUNTER_ALLOCATION, (uint64_t[]){ cursor_u64(payload), 1 });
}

struct error *clr_calls_add(struct clr_calls *calls, struct nettrace_event *event)
{
	static const struct {
		enum call_event_id id;
		enum counter_kind kind;
		struct error *(*add)(struct clr_calls *calls, struct nettrace_event *event);
	} handlers[] = {
		{ ALLOCATION_TICK, COUNTER_ALLOCATION, add_tick },
		{ ALLOCATION_SAMPLED, COUNTER_ALLOCATION, add_allocation },
		{ EXCEPTION_THROWN, COUNTER_EXCEPTION, add_throw },
		{ CONTENTION_START, COUNTER_LOCK, start_wait },
		{ CONTENTION_STOP, COUNTER_LOCK, end_wait },
	};

	calls->labels.size = 0;
	if (event->provider == NETTRACE_MONO_PROFILER)
		return add_mono_event(calls, event);
	if (event->provider != NETTRACE_RUNTIME ||
	    (event->id == ALLOCATION_TICK && calls->has_unbiased_samples))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(handlers); i++) {
		if (event->id == handlers[i].id && counter_of(calls, handlers[i].kind))
			return handlers[i].add(calls, event);
	}
	return NULL;
}
