/*
 * Scope-based cleanup. A variable marked with one of these attributes is released when it goes out
 * of scope; take() and take_fd() hand its ownership to someone else.
 */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* For a struct with a `_deinit` function: CLEANUP(buffer_deinit) struct buffer text = {}; */
#define CLEANUP(function) __attribute__((cleanup(function), unused))

/* Lets OWNED(name) declare a `struct name *` that name_destroy() releases. */
#define DEFINE_OWNED(name)                                                                         \
	static inline void name##_destroy_pointer(struct name **pointer)                           \
	{                                                                                          \
		name##_destroy(*pointer);                                                          \
	}
#define OWNED(name) CLEANUP(name##_destroy_pointer) struct name *

#define cleanup_free CLEANUP(free_pointer)
#define cleanup_close CLEANUP(close_pointer)
#define cleanup_file CLEANUP(fclose_pointer)

#define take(pointer)                                                                              \
	({                                                                                         \
		__auto_type taken_ = (pointer);                                                    \
		(pointer) = NULL;                                                                  \
		taken_;                                                                            \
	})

static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline void free_pointer(void *pointer)
{
	free(*(void **)pointer);
}

static inline void close_pointer(int *fd)
{
	if (*fd >= 0)
		close(take_fd(fd));
}

static inline void fclose_pointer(FILE **file)
{
	if (*file)
		fclose(*file);
}
