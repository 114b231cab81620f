/*
 * What a process says of itself in OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES, read by
 * OpenTelemetry's rules. Nothing else of its environment is kept, and no message quotes any of it.
 */
#pragma once

#include "common/buffer.h"
#include "target/error.h"

#define RESOURCE_VALUE_LIMIT 1024 /* bytes */

enum resource_attribute {
	RESOURCE_SERVICE,
	RESOURCE_VERSION,
	RESOURCE_NAMESPACE,
	RESOURCE_POD,
	RESOURCE_CONTAINER,
	RESOURCE_ATTRIBUTE_COUNT,
};

struct resource {
	const char *values[RESOURCE_ATTRIBUTE_COUNT]; /* NULL if not stated, and never empty */
};

/*
 * Takes the contents of /proc/PID/environ, and decodes them in place, so `out` points into them. An
 * error tells what was left out or cut, and `out` still has the rest.
 */
struct target_error *resource_parse(struct buffer *environment, struct resource *out);
/* How many bytes of a value are kept: up to the limit, in whole characters. */
size_t resource_kept_length(const char *value);
