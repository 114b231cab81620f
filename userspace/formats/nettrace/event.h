/* An event of a nettrace file or stream, as its parser hands it out. */
#pragma once

#include "common/error.h"
#include "common/text.h"

enum nettrace_provider {
	NETTRACE_OTHER,
	NETTRACE_RUNTIME,
	NETTRACE_RUNDOWN,
	NETTRACE_SAMPLER,
	NETTRACE_EVENTPIPE,
	NETTRACE_MONO_PROFILER,
	NETTRACE_UNIVERSAL_SYSTEM,
	NETTRACE_UNIVERSAL_EVENTS,
};

/* The ids that the parser gives to the events of that last provider. */
enum universal_event_id {
	UNIVERSAL_CPU = 1,
	UNIVERSAL_SWITCH,
};

#define NETTRACE_RUNTIME_NAME "Microsoft-Windows-DotNETRuntime"
#define NETTRACE_MONO_PROFILER_NAME "Microsoft-DotNETRuntimeMonoProfiler"
#define NETTRACE_SAMPLER_NAME "Microsoft-DotNETCore-SampleProfiler"

/* Times are nanoseconds on the traced machine's monotonic clock. */
struct nettrace_header {
	uint64_t time;
	uint64_t wall_time; /* the same instant, since 1970 */
	uint64_t sample_interval;
	int pid;
	uint32_t cpu_count;
	uint32_t pointer_size;
};

struct nettrace_event {
	enum nettrace_provider provider;
	uint32_t id;
	uint64_t time;
	uint64_t thread;
	const char *thread_name; /* may be empty */
	int pid;
	uint64_t ticks_per_second;
	uint32_t pointer_size;
	struct cursor payload;
	struct cursor stack; /* addresses of `pointer_size` bytes, leaf first */
};

/* From its payload or its stack. */
static inline uint64_t nettrace_read_pointer(const struct nettrace_event *event,
					     struct cursor *cursor)
{
	return event->pointer_size == 4 ? cursor_u32(cursor) : cursor_u64(cursor);
}

/* Reads `size` bytes of UTF-8 into `text`, and returns them. Never NULL. */
static inline const char *nettrace_read_utf8(struct cursor *cursor, uint64_t size,
					     struct buffer *text)
{
	const char *bytes = cursor_bytes(cursor, size);

	text->size = 0;
	buffer_printf(text, "%.*s", bytes ? (int)size : 0, bytes ?: "");
	return text->failed ? "" : (const char *)text->data;
}

/* The event is borrowed, and may be changed. An error ends the parse. */
typedef struct error *nettrace_handler(void *context, struct nettrace_event *event);
