#undef __clang_analyzer__ /* its macros would hide the definitions */
#include "common/error.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

static const struct error no_memory = { .code = ENOMEM, .message = "out of memory" };

struct error *error_no_memory(void)
{
	return (struct error *)&no_memory;
}

static struct error *compose(int code, const char *cause, const char *format, va_list arguments)
{
	cleanup_free char *text = NULL;

	if (vasprintf(&text, format, arguments) < 0) {
		text = NULL;
		return error_no_memory();
	}
	size_t size = strlen(text) + (cause ? strlen(cause) + 2 : 0) + 1;
	struct error *error = malloc(sizeof(*error) + size);

	TRY_ALLOC(error);
	char *message = (char *)(error + 1);

	snprintf(message, size, "%s%s%s", text, cause ? ": " : "", cause ? cause : "");
	*error = (struct error){ .code = code, .message = message };
	return error;
}

struct error *error_from_arguments(int code, const char *format, va_list arguments)
{
	struct rlimit limit;
	char text[128];

	/* The usual text, "Too many open files", names neither the limit nor the remedy. */
	if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		snprintf(text, sizeof(text),
			 "the limit of %llu open files is too low; raise it with ulimit -n",
			 (unsigned long long)limit.rlim_cur);
		return compose(code, text, format, arguments);
	}
	return compose(code, code ? strerror_r(code, text, sizeof(text)) : NULL, format, arguments);
}

struct error *error_create(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	struct error *error = error_from_arguments(0, format, arguments);

	va_end(arguments);
	return error;
}

struct error *error_from_errno(int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	struct error *error = error_from_arguments(code, format, arguments);

	va_end(arguments);
	return error;
}

struct error *error_wrap(struct error *cause, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	struct error *error = compose(cause->code, cause->message, format, arguments);

	va_end(arguments);
	error_destroy(cause);
	return error;
}

void error_destroy(struct error *error)
{
	if (error != &no_memory)
		free(error);
}
