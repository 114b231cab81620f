/* The kernel's tracepoints, which tracefs describes. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

/* Opens its "events" folder. Where tracefs is not mounted, root gets a mount that nobody else sees.
 */
struct error *tracefs_open(int *fd);
/* Visits, in order, each tracepoint that matches the two globs, as "SYSTEM:NAME". */
struct error *tracefs_visit(int fd, const char *systems, const char *names,
			    struct error *(*visit)(const char *tracepoint, void *context),
			    void *context);
/* Replaces `format` with the text, and an uncounted NUL. */
struct error *tracefs_read_format(int fd, const char *tracepoint, struct buffer *format);
