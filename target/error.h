/*
 * An error about one target. It spoils that target's samples at most, so it is a different type
 * from `struct error`, which ends the run, and TRY() does not compile with it. Whoever holds one
 * passes it to target_report(), or destroys it if it is expected, as a missing file often is.
 */
#pragma once

#include "common/error.h"

struct target_error {
	int code; /* an errno value, or 0 */
	/* The format that made the message. Errors with the same format have the same cause. */
	const char *cause;
	const char *message;
};

/* Neither returns NULL. `format` must be a literal. */
struct target_error *target_error_create(int code, const char *format, ...) printf_like(2)
	__attribute__((returns_nonnull));
/* Appends ": " and the text for `code`. */
struct target_error *target_error_from_errno(int code, const char *format, ...) printf_like(2)
	__attribute__((returns_nonnull));
/* For EMFILE, ENFILE and ENOMEM, which say nothing of the file that was wanted. */
struct target_error *target_error_for_shortage(int code) __attribute__((returns_nonnull));
/* Converts and consumes an error that a parser gave for a target's data. NULL gives NULL. */
struct target_error *target_error_from(struct error *error, const char *context);

#ifdef __clang_analyzer__
#define target_error_create(...) ERROR_NONNULL(target_error_create(__VA_ARGS__))
#define target_error_from_errno(...) ERROR_NONNULL(target_error_from_errno(__VA_ARGS__))
#endif

void target_error_destroy(struct target_error *error);
DEFINE_OWNED(target_error)

/* TRY() for a function that itself returns a target_error. */
#define TRY_TARGET(call)                                                                           \
	do {                                                                                       \
		struct target_error *failure_ = (call);                                            \
		if (failure_)                                                                      \
			return failure_;                                                           \
	} while (0)
