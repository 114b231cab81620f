/* Reads the Mono hook's second stream, whole or while it grows. The file is untrusted. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "formats/jit/mono_events_format.h"
#include "stream/event.h"

struct mono_events {
	int fd;
	struct mono_events_header header;
	bool is_continued; /* this file is finished, and a new one has taken its name */

	struct buffer window; /* the file from `offset` on */
	uint64_t offset;
	size_t position; /* of the next record in the window */
};

/* Takes over `fd`, also on failure. Call mono_events_deinit() either way. */
struct error *mono_events_init(struct mono_events *events, int fd);
void mono_events_deinit(struct mono_events *events);

/* Reads the header again, for the fields that the hook keeps up to date. */
struct error *mono_events_refresh(struct mono_events *events);

/*
 * Gives the next code unload or runtime event, which is valid until the next call. `*found` is
 * false when no whole record is left for now, or after 64 KiB of records of unknown types. Damage
 * is an error that names its offset.
 */
struct error *mono_events_next(struct mono_events *events, struct event *event, bool *found);
