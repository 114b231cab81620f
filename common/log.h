/* The library never prints. What the user should know, short of a failure, goes to a logger. */
#pragma once

#include "common/error.h"

struct logger {
	/* `message` is one line with no newline. It may quote a target's text, unescaped. */
	void (*write)(void *context, const char *message);
	void *context;
};

/* `logger` may be NULL, which discards the message. */
void log_warning(const struct logger *logger, const char *format, ...) printf_like(2);
/* Logs and consumes `error`, which may be NULL. */
void log_error(const struct logger *logger, struct error *error);
