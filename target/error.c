#undef __clang_analyzer__ /* its macros would hide the definitions */
#include "target/error.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static const struct target_error no_memory = { ENOMEM, "out of memory", "out of memory" };

static struct target_error *convert(struct error *error, int code, const char *cause)
{
	size_t size = strlen(error->message) + 1;
	struct target_error *converted = malloc(sizeof(*converted) + size);

	if (converted)
		*converted = (struct target_error){ code, cause,
						    memcpy(converted + 1, error->message, size) };
	error_destroy(error);
	return converted ?: (struct target_error *)&no_memory;
}

struct target_error *target_error_create(int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	struct error *error = error_from_arguments(0, format, arguments);

	va_end(arguments);
	return convert(error, code, format);
}

struct target_error *target_error_from_errno(int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	struct error *error = error_from_arguments(code, format, arguments);

	va_end(arguments);
	return convert(error, code, format);
}

struct target_error *target_error_for_shortage(int code)
{
	return target_error_from_errno(
		code, "some of its stacks are cut or unnamed, since its files cannot be opened");
}

struct target_error *target_error_from(struct error *error, const char *context)
{
	int code = error ? error->code : 0;

	return error ? convert(error_wrap(error, "%s", context), code, context) : NULL;
}

void target_error_destroy(struct target_error *error)
{
	if (error != &no_memory)
		free(error);
}
