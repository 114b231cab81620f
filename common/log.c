#include "common/log.h"

#include <stdarg.h>

void log_warning(const struct logger *logger, const char *format, ...)
{
	char message[1024];
	va_list arguments;

	if (!logger || !logger->write)
		return;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	logger->write(logger->context, message);
}

void log_error(const struct logger *logger, struct error *error)
{
	if (error)
		log_warning(logger, "%s", error->message);
	error_destroy(error);
}
