#include "pipeline/calls/stage.h"

#include <inttypes.h>

#include "common/text.h"
#include "pipeline/calls/functions.h"
#include "pipeline/calls/roles.h"
#include "symbolizer/elf/demangle.h"
#include "target/memory.h"

#define JUDGED_FRAMES 32
#define FRAMES_OF_A_WAIT 6 /* from the system call up to the function that says what it is for */
#define TYPE_INFO_NAME_OFFSET 8

struct calls_stage {
	struct sink sink;
	struct targets *targets;
	struct symbolizer *symbolizer;
	const struct stream_info *info;
	struct id_memo site_roles;
	unsigned int roles[JUDGED_FRAMES]; /* of the first frames of the sample at hand */
	uint32_t role_count;
	struct buffer labels;
	struct buffer type;
	uint64_t periods[MAX_COUNTERS_OF_KIND];
};

static void drop_frames(struct sample *sample, uint32_t count)
{
	if (!count)
		return;
	sample->addresses += count;
	sample->mappings += count;
	sample->stack.site_ids += count;
	sample->depth -= count;
	sample->foreign_depth -= min_u64(sample->foreign_depth, count);
	sample->kernel_depth = 0;
	sample->flags &= ~SAMPLE_IN_KERNEL_MODE;
	sample->stack.is_named = sample->depth;
	for (uint32_t i = 0; i < sample->depth; i++)
		sample->stack.is_named &= stack_site(&sample->stack, i)->symbol != NULL;
}

static struct error *find_roles(struct calls_stage *stage, const struct sample *sample)
{
	stage->role_count = min_u64(sample->depth, JUDGED_FRAMES);
	for (uint32_t i = 0; i < stage->role_count; i++) {
		uint32_t *memo = memo_for_site(&stage->site_roles, &sample->stack, i);

		TRY_ALLOC(memo);
		if (!*memo)
			*memo = CALL_ROLE_LIMIT | call_role_of(stack_site(&sample->stack, i));
		stage->roles[i] = *memo;
	}
	return NULL;
}

static unsigned int roles_of_first(const struct calls_stage *stage, uint32_t count)
{
	unsigned int all = 0;

	for (uint32_t i = 0; i < count && i < stage->role_count; i++)
		all |= stage->roles[i];
	return all;
}

/* The first frame that has none of the roles, or else the last that was judged. */
static uint32_t first_without(const struct calls_stage *stage, unsigned int roles)
{
	uint32_t index = 0;

	while (index + 1 < stage->role_count && stage->roles[index] & roles)
		index++;
	return index;
}

static unsigned int role_at(const struct calls_stage *stage, uint32_t index)
{
	return index < stage->role_count ? stage->roles[index] : 0;
}

/* A runtime's own frames go only if managed code is behind them. */
static uint32_t find_caller(const struct calls_stage *stage, unsigned int machinery,
			    bool is_from_runtime)
{
	uint32_t managed = first_without(stage, machinery | CALL_RUNTIME);

	return is_from_runtime && role_at(stage, managed) & CALL_MANAGED
		       ? managed
		       : first_without(stage, machinery);
}

/* Without symbols, the C library's waits cannot be told apart, bar those that it exports. */
static bool is_wait_for_lock(const struct calls_stage *stage)
{
	unsigned int roles = roles_of_first(stage, FRAMES_OF_A_WAIT);

	/* The Mono hook's thread waits for events. */
	if (role_at(stage, 1) & CALL_HOOK)
		return false;
	if (roles & CALL_AWAITS)
		return roles & CALL_LOCKS_MONITOR;
	return roles & CALL_LOCKS ||
	       (role_at(stage, 0) & (CALL_C_LIBRARY | CALL_RAW_SYSTEM_CALL)) != CALL_C_LIBRARY;
}

static struct error *put_address(struct calls_stage *stage, uint64_t address)
{
	char text[32];

	snprintf(text, sizeof(text), "0x%" PRIx64, address);
	return label_set_put(&stage->labels, (struct label){ LOCK_LABEL, text });
}

static struct error *label_futex_wait(struct calls_stage *stage, const struct sample *sample)
{
	bool is_monitor = roles_of_first(stage, FRAMES_OF_A_WAIT) & CALL_LOCKS_MONITOR;

	TRY(label_set_put(&stage->labels,
			  (struct label){ TYPE_LABEL, is_monitor ? "monitor" : "futex" }));
	return is_monitor ? NULL : put_address(stage, sample->data_address);
}

/* The kernel cannot read a name whose page the process has never touched. */
static void read_thrown_type(struct calls_stage *stage, const struct event *event,
			     struct buffer *name)
{
	struct target *target = targets_acquire(stage->targets, event->pid, event->time);
	struct memory memory = { target };

	if (target)
		memory_string(
			&memory,
			memory_u64(&memory, event->sample.detail->type + TYPE_INFO_NAME_OFFSET),
			PROBE_TEXT_LIMIT, name);
	target_release(target);
}

/* A std::type_info has a type's mangled name, which is part of that of its own symbol. */
static const char *name_thrown_type(struct calls_stage *stage, const struct event *event)
{
	static const char readable_prefix[] = "typeinfo for ";
	const struct record_detail *detail = event->sample.detail;
	CLEANUP(buffer_deinit) struct buffer name = {};
	CLEANUP(buffer_deinit) struct buffer symbol = {};

	if (detail->text_size)
		buffer_printf(&name, "%s", (const char *)(detail + 1));
	else if (detail->type)
		read_thrown_type(stage, event, &name);
	if (!name.size || name.failed)
		return "";
	/* A star marks a type that only its own file knows. */
	buffer_printf(&symbol, "_ZTI%s", (const char *)name.data + (name.data[0] == '*'));
	stage->type.size = 0;
	demangle(&stage->type, symbol.failed ? "" : (const char *)symbol.data);
	if (stage->type.failed)
		return "";
	const char *readable = (const char *)stage->type.data;

	return readable +
	       (text_starts_with(readable, readable_prefix) ? strlen(readable_prefix) : 0);
}

static const char *type_of(struct calls_stage *stage, const struct event *event)
{
	const struct record_detail *detail = event->sample.detail;

	if (detail->action == PROBE_THROW)
		return name_thrown_type(stage, event);
	if (detail->text_size)
		return (const char *)(detail + 1);
	if (probe_needs_return(detail->action) && role_at(stage, 0) & CALL_NEW)
		return probe_type_name(PROBE_NEW);
	return *probe_type_name(detail->action)
		       ? probe_type_name(detail->action)
		       : label_set_find(event->sample.labels, TYPE_LABEL).text;
}

static struct error *name_type_at(struct calls_stage *stage, const struct event *event,
				  const char *address)
{
	stage->type.size = 0;
	if (!symbolizer_name_variable(stage->symbolizer, event->pid, event->time,
				      strtoull(address, NULL, 16), &stage->type))
		return NULL;
	return label_set_put(&stage->labels,
			     (struct label){ TYPE_LABEL, (const char *)stage->type.data });
}

static bool is_native_type(const char *type)
{
	return strcmp(type, probe_type_name(PROBE_MALLOC)) == 0 ||
	       strcmp(type, probe_type_name(PROBE_NEW)) == 0 ||
	       strcmp(type, probe_type_name(PROBE_MMAP)) == 0;
}

/* An allocator or a runtime maps the memory that it hands out, and .NET throws in C++ too. */
static bool only_serves_another(const struct calls_stage *stage, const struct sample *sample,
				const char *type)
{
	unsigned int caller = role_at(stage, first_without(stage, CALL_MACHINERY));

	if (sample->detail->action == PROBE_THROW)
		return caller & CALL_RUNTIME;
	return strcmp(type, probe_type_name(PROBE_MMAP)) == 0 &&
	       caller & (CALL_ALLOCATOR | CALL_RUNTIME);
}

static struct error *finish_call(struct calls_stage *stage, struct event event,
				 enum counter_kind kind)
{
	struct sample *sample = &event.sample;
	bool is_futex =
		kind == COUNTER_LOCK && stage->targets && !sample->detail && sample->data_address;
	const char *type = label_set_find(sample->labels, TYPE_LABEL).text;

	drop_frames(sample, sample->kernel_depth);
	TRY(find_roles(stage, sample));
	stage->labels.size = 0;
	buffer_append(&stage->labels, sample->labels.bytes, sample->labels.size);
	TRY_ALLOC(!stage->labels.failed);
	if (is_futex) {
		if (!is_wait_for_lock(stage))
			return NULL;
		TRY(label_futex_wait(stage, sample));
	} else if (sample->detail) {
		type = type_of(stage, &event);
		if (only_serves_another(stage, sample, type))
			return NULL;
		TRY(label_set_put(&stage->labels, (struct label){ TYPE_LABEL, type }));
		if (kind == COUNTER_LOCK)
			TRY(put_address(stage, sample->data_address));
	} else if (stage->targets && text_starts_with(type, "0x")) {
		TRY(name_type_at(stage, &event, type));
	}
	if (sample->detail && kind == COUNTER_ALLOCATION) {
		stage->periods[0] = sample->period;
		stage->periods[1] =
			allocation_objects(sample->period, sample->detail->size, event.time);
		sample->group_periods = stage->periods;
		sample->group_size = ARRAY_SIZE(stage->periods);
	}
	sample->labels = (struct label_set){ stage->labels.data, stage->labels.size };
	drop_frames(
		sample,
		find_caller(stage, CALL_MACHINERY | (is_futex ? CALL_C_LIBRARY : 0),
			    is_futex ? roles_of_first(stage, FRAMES_OF_A_WAIT) & CALL_LOCKS_MONITOR
				     : !is_native_type(type) && strcmp(type, "futex") != 0));
	return sink_consume(stage->sink.next, &event);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct calls_stage *stage = container_of(sink, struct calls_stage, sink);
	const struct stream_info *info = stage->info;

	if (event->kind != EVENT_SAMPLE || event->sample.counter >= info->counter_count ||
	    !counter_kind_is_call(info->counters[event->sample.counter].kind))
		return sink_consume(sink->next, event);
	return finish_call(stage, *event, info->counters[event->sample.counter].kind);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	container_of(sink, struct calls_stage, sink)->info = info;
	return NULL;
}

static void destroy(struct sink *sink)
{
	struct calls_stage *stage = container_of(sink, struct calls_stage, sink);

	id_memo_deinit(&stage->site_roles);
	buffer_deinit(&stage->labels);
	buffer_deinit(&stage->type);
	free(stage);
}

struct error *calls_stage_create(struct targets *targets, struct symbolizer *symbolizer,
				 struct sink *next, struct sink **out)
{
	struct calls_stage stage = { SINK(next, .begin = begin, .consume = consume,
					  .destroy = destroy),
				     targets, symbolizer };

	return sink_create(&stage, sizeof(stage), out);
}
