/*
 * The names of the attributes in a process's thread records. It publishes them in OpenTelemetry's
 * process context (OTEP 4719), a mapping named OTEL_CTX, and may add to them at any time.
 */
#pragma once

#include "common/buffer.h"
#include "target/memory.h"

#define MAX_KEY_NAMES 256

/* A zeroed one is empty. */
struct key_names {
	struct buffer text; /* each name, cut to a label's limit, and a NUL */
	uint16_t starts[MAX_KEY_NAMES];
	uint32_t count;
	uint64_t header;         /* its address in the process, or 0 */
	uint64_t published_time; /* of what has been read */
};

void key_names_deinit(struct key_names *names);
/* Copies only the names, into an empty one. */
void key_names_copy(struct key_names *names, const struct key_names *from);
/* Reads them again if they have changed. If that fails they stay as they were. */
void key_names_refresh(struct key_names *names, struct memory *memory);
/* Takes them from a ProcessContext message. */
void key_names_parse(struct key_names *names, struct cursor message);

/* NULL if it is unknown. */
static inline const char *key_names_get(const struct key_names *names, uint8_t index)
{
	return index < names->count ? (const char *)names->text.data + names->starts[index] : NULL;
}
