/*
 * An incremental parser for EventPipe's nettrace format, versions 4 and 5. It takes a file or a
 * live stream in pieces of any size, and hands out events in the order written, which is time order
 * only within one thread. It holds one block, and the stacks since the last sequence point.
 */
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
};

#define NETTRACE_RUNTIME_NAME "Microsoft-Windows-DotNETRuntime"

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

/* The event is borrowed, and may be changed. An error ends the parse. */
typedef struct error *nettrace_handler(void *context, struct nettrace_event *event);

struct nettrace_parser;

struct error *nettrace_parser_create(nettrace_handler *handler, void *context,
				     struct nettrace_parser **out);
void nettrace_parser_destroy(struct nettrace_parser *parser);
DEFINE_OWNED(nettrace_parser)

/*
 * An error's code is ENOTSUP for another version of the format, and EBADMSG for damage. After any
 * error the parser ignores the rest of its input.
 */
struct error *nettrace_parser_feed(struct nettrace_parser *parser, const void *data, size_t size);
/* The input has ended. If it was cut, hands out the whole events and fails with EBADMSG. */
struct error *nettrace_parser_finish(struct nettrace_parser *parser);

/* NULL until it has been parsed, which is before the first event. */
const struct nettrace_header *nettrace_parser_header(const struct nettrace_parser *parser);
/* An estimate of the bytes that it holds. 0 for NULL. */
size_t nettrace_parser_memory(const struct nettrace_parser *parser);
/* How many events the runtime has dropped since the last call. */
uint64_t nettrace_parser_take_lost(struct nettrace_parser *parser);

/* True also for the older and newer formats, so that they can be refused by name. */
bool nettrace_recognizes(const uint8_t *head, size_t size);
