/*
 * A consumer of the event stream. Its source calls begin() once, consume() for each event, and
 * finish() once, all from one thread, and stops at the first error. Embed the struct and use
 * container_of(). Any operation may be NULL.
 *
 * A stage is a sink with a `next`: it passes events on, changed or not. begin() and finish() reach
 * the whole chain by themselves, and so do events where a stage has no consume(). No sink owns the
 * next.
 */
#pragma once

#include "common/error.h"
#include "stream/event.h"

struct sink {
	const struct sink_operations *operations;
	struct sink *next;
};

struct sink_operations {
	/* `info` stays valid until finish() returns. */
	struct error *(*begin)(struct sink *sink, const struct stream_info *info);
	/* A stage may edit the event in place before it passes it on. */
	struct error *(*consume)(struct sink *sink, struct event *event);
	struct error *(*finish)(struct sink *sink);
	void (*destroy)(struct sink *sink);
	/* Whether a round at this time would end a file, or another window of the stream. */
	bool (*ends_window)(struct sink *sink, uint64_t time);
};

/*
 * The value of a struct sink, with its operations given by name. A whole constructor is then:
 *
 *	struct namer namer = { SINK(next, .consume = consume, .destroy = sink_free), symbolizer };
 *
 *	return sink_create(&namer, sizeof(namer), out);
 */
#define SINK(next, ...)                                                                            \
	({                                                                                         \
		static const struct sink_operations operations_ = { __VA_ARGS__ };                 \
		(struct sink){ &operations_, next };                                               \
	})

/* Moves a struct whose first member is its sink to the heap. */
struct error *sink_create(const void *contents, size_t size, struct sink **out);
/* The destroy() of such a struct, if it owns nothing. */
void sink_free(struct sink *sink);

/* All of these accept a NULL sink. */

struct error *sink_begin(struct sink *sink, const struct stream_info *info);
struct error *sink_finish(struct sink *sink);
/* Asks the whole chain. */
bool sink_ends_window(struct sink *sink, uint64_t time);
void sink_destroy(struct sink *sink);
DEFINE_OWNED(sink)

static inline struct error *sink_consume(struct sink *sink, struct event *event)
{
	while (sink && !sink->operations->consume)
		sink = sink->next;
	return sink ? sink->operations->consume(sink, event) : NULL;
}

/* Sends a tally, unless its amount is 0. */
struct error *sink_tally(struct sink *sink, uint64_t time, struct tally tally);
/* Sends a notice about the process `pid`, or about none if that is 0. */
struct error *sink_notice(struct sink *sink, uint64_t time, int pid, const char *format, ...)
	printf_like(4);
