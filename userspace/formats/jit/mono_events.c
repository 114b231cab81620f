#include "formats/jit/mono_events.h"

#include <errno.h>
#include <inttypes.h>

#include "common/cursor.h"
#include "formats/jit/mono_method_detail.h"

#define READ_SIZE (2 * MONO_EVENTS_MAX_RECORD)

struct error *mono_events_refresh(struct mono_events *events)
{
	struct mono_events_header header;
	ssize_t size = pread(events->fd, &header, sizeof(header), 0);

	if (size < 0)
		return error_from_errno(errno, "cannot read the header");
	if (size != sizeof(header) ||
	    memcmp(header.magic, MONO_EVENTS_MAGIC, sizeof(header.magic)) != 0)
		return error_create("not an event stream of the Mono hook");
	if (header.version != MONO_EVENTS_VERSION)
		return error_create("the stream has version %u, and this mixprof reads version %d; "
				    "use the hook that came with it",
				    header.version, MONO_EVENTS_VERSION);
	if (header.size < sizeof(header))
		return error_create("the header claims to be only %u bytes", header.size);
	events->header = header;
	return NULL;
}

struct error *mono_events_init(struct mono_events *events, int fd)
{
	*events = (struct mono_events){ .fd = fd };
	TRY(mono_events_refresh(events));
	events->offset = events->header.size;
	return NULL;
}

void mono_events_deinit(struct mono_events *events)
{
	close_pointer(&events->fd);
	buffer_deinit(&events->window);
}

static struct error *read_more(struct mono_events *events, bool *has_grown)
{
	struct buffer *window = &events->window;

	buffer_consume(window, events->position);
	events->offset += events->position;
	events->position = 0;

	size_t held = window->size;

	TRY_ALLOC(buffer_extend(window, READ_SIZE));
	ssize_t size = pread(events->fd, window->data + held, READ_SIZE, events->offset + held);

	window->size = held + (size > 0 ? size : 0);
	*has_grown = size > 0;
	return size < 0 ? error_from_errno(errno, "cannot read the stream") : NULL;
}

/* False if the record is malformed. */
static bool decode(const struct mono_record *record, struct cursor *body, struct event *event)
{
	*event = (struct event){ .tid = record->tid, .cpu = UNKNOWN_CPU, .time = record->time };
	if (record->type == MONO_RECORD_UNLOAD) {
		event->kind = EVENT_CODE_UNLOAD;
		event->unload.start = record->value;
		event->unload.size = record->extent;
		return record->value + record->extent > record->value;
	}
	event->kind = EVENT_RUNTIME;
	event->runtime.kind = record->kind;
	event->runtime.duration = record->extent;
	event->runtime.value = record->value;
	event->runtime.name = cursor_string(body);
	event->runtime.detail_size = record->detail_size;
	if (record->detail_size)
		event->runtime.detail = cursor_bytes(body, record->detail_size);
	return !body->failed && record->detail_size <= MONO_DETAIL_MAX_SIZE &&
	       record->extent <= record->time;
}

static struct error *damage(const struct mono_events *events)
{
	return error_create("damaged record at offset %" PRIu64, events->offset + events->position);
}

struct error *mono_events_next(struct mono_events *events, struct event *event, bool *found)
{
	uint64_t limit = events->offset + events->position + READ_SIZE;
	bool has_grown = true;

	*found = false;
	while (!*found && has_grown && !events->is_continued &&
	       events->offset + events->position < limit) {
		struct cursor cursor = cursor_over(events->window.data, events->window.size);
		struct mono_record record;

		cursor_seek(&cursor, events->position);
		cursor_copy(&cursor, &record, sizeof(record));
		if (!cursor.failed &&
		    (record.size < sizeof(record) || record.size > MONO_EVENTS_MAX_RECORD))
			return damage(events);

		struct cursor body = cursor_slice(&cursor, record.size - sizeof(record));

		if (cursor.failed) {
			TRY(read_more(events, &has_grown));
			continue;
		}
		if (record.type == MONO_RECORD_RUNTIME || record.type == MONO_RECORD_UNLOAD) {
			if (!decode(&record, &body, event))
				return damage(events);
			*found = true;
		}
		events->is_continued = record.type == MONO_RECORD_NEXT;
		events->position = cursor.position;
	}
	return NULL;
}
