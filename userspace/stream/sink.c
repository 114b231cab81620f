#include "stream/sink.h"

#include <stdarg.h>
#include <string.h>

struct error *sink_create(const void *contents, size_t size, struct sink **out)
{
	TRY_ALLOC(*out = malloc(size));
	memcpy(*out, contents, size);
	return NULL;
}

void sink_free(struct sink *sink)
{
	free(sink);
}

struct error *sink_begin(struct sink *sink, const struct stream_info *info)
{
	for (; sink; sink = sink->next) {
		if (sink->operations->begin)
			TRY(sink->operations->begin(sink, info));
	}
	return NULL;
}

struct error *sink_finish(struct sink *sink)
{
	for (; sink; sink = sink->next) {
		if (sink->operations->finish)
			TRY(sink->operations->finish(sink));
	}
	return NULL;
}

bool sink_ends_window(struct sink *sink, uint64_t time)
{
	while (sink &&
	       !(sink->operations->ends_window && sink->operations->ends_window(sink, time)))
		sink = sink->next;
	return sink;
}

void sink_destroy(struct sink *sink)
{
	if (sink && sink->operations->destroy)
		sink->operations->destroy(sink);
}

struct error *sink_tally(struct sink *sink, uint64_t time, struct tally tally)
{
	struct event event = {
		.kind = EVENT_TALLY, .time = time, .cpu = UNKNOWN_CPU, .tally = tally
	};

	return tally.amount ? sink_consume(sink, &event) : NULL;
}

struct error *sink_notice(struct sink *sink, uint64_t time, int pid, const char *format, ...)
{
	char text[1024];
	struct event event = {
		.kind = EVENT_NOTICE,
		.time = time,
		.pid = pid,
		.tid = pid,
		.cpu = UNKNOWN_CPU,
		.notice = text,
	};
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	return sink_consume(sink, &event);
}
