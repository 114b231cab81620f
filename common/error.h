/*
 * Errors that carry a message. A function that can fail returns NULL on success and an error
 * otherwise, which the caller then owns. A message is one line that names the thing, the cause and,
 * where there is one, the remedy. Such an error ends the run; see target/error.h for the other
 * kind.
 */
#pragma once

#include <stdarg.h>

#include "common/cleanup.h"
#include "common/macros.h"

struct error {
	int code; /* an errno value, or 0 */
	const char *message;
};

/* None of these returns NULL. */
struct error *error_create(const char *format, ...) printf_like(1) __attribute__((returns_nonnull));
/* Appends ": " and the text for `code`. */
struct error *error_from_errno(int code, const char *format, ...) printf_like(2)
	__attribute__((returns_nonnull));
/* Either of the two above, by whether `code` is 0. */
struct error *error_from_arguments(int code, const char *format, va_list arguments)
	__attribute__((format(printf, 2, 0), returns_nonnull));
/* Puts context and ": " before the message of `cause`, which it consumes. */
struct error *error_wrap(struct error *cause, const char *format, ...) printf_like(2)
	__attribute__((returns_nonnull));
struct error *error_no_memory(void) __attribute__((returns_nonnull));

#ifdef __clang_analyzer__
/* The analyzer of clang 14 ignores returns_nonnull, and would follow failures that return NULL. */
#define ERROR_NONNULL(call) ((call) ?: (__builtin_unreachable(), NULL))
#define error_create(...) ERROR_NONNULL(error_create(__VA_ARGS__))
#define error_from_errno(...) ERROR_NONNULL(error_from_errno(__VA_ARGS__))
#define error_wrap(...) ERROR_NONNULL(error_wrap(__VA_ARGS__))
#define error_no_memory() ERROR_NONNULL(error_no_memory())
#endif

void error_destroy(struct error *error);
DEFINE_OWNED(error)

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
	do {                                                                                       \
		struct error *failure_ = (call);                                                   \
		if (failure_)                                                                      \
			return failure_;                                                           \
	} while (0)

/* The same for an allocation, which gives NULL or false when it fails. */
#define TRY_ALLOC(allocation)                                                                      \
	do {                                                                                       \
		if (!(allocation))                                                                 \
			return error_no_memory();                                                  \
	} while (0)
