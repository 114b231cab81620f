/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a probe on a function does, and how a hook tells a probe of an event. */
#pragma once

#include <linux/types.h>

#define PROBE_TEXT_LIMIT 512 /* of a type's name, with its NUL */

/*
 * A hook calls its own empty functions of these names, on which a recorder has set probes. The
 *first is for allocations and frees. Both take:
 *
 *	(enum hook_report report, amount, address, const char *type, size)
 *
 * A service may run with the hook of an earlier release, so none of this ever changes.
 */
#define HOOK_MEMORY_PROBE_NAME "mixprof_memory_probe"
#define HOOK_PROBE_NAME "mixprof_probe"

enum hook_report {
	HOOK_ALLOCATED = 0, /* a sample of `size` bytes that stands for `amount` */
	HOOK_FREED = 1,
	HOOK_WAITED = 2, /* for `amount` nanoseconds, on the lock at `address` */
	HOOK_THREW = 3,
	HOOK_THREW_MANGLED = 4, /* the type is spelt as in a std::type_info */
};

/* By the function's arguments. */
enum probe_action {
	PROBE_HOOK,
	PROBE_HOOK_MEMORY,
	PROBE_MALLOC,         /* (size) */
	PROBE_CALLOC,         /* (count, size) */
	PROBE_REALLOC,        /* (old, size) */
	PROBE_MEMALIGN,       /* (alignment, size) */
	PROBE_POSIX_MEMALIGN, /* (&result, alignment, size) */
	PROBE_MMAP,           /* (hint, size, protection, flags) */
	PROBE_MREMAP,         /* (old, old size, size) */
	PROBE_RETURN,         /* from one of the above */
	PROBE_FREE,           /* (address) */
	/* (size). A return probe would keep an exception from being caught, so it gets none. */
	PROBE_NEW,
	PROBE_JAVA_BUFFER, /* (class, object, size of the thread's new buffer, size) */
	PROBE_JAVA_OBJECT, /* (class, object, size) */
	PROBE_THROW,       /* (object, std::type_info) */
	PROBE_TRACE,       /* see trace.h; the text is the raw bytes */
};

static inline _Bool probe_needs_return(enum probe_action action)
{
	return action >= PROBE_MALLOC && action < PROBE_RETURN;
}

/* Follows a record's header. Then come `text_size` bytes, padded to whole words. */
struct record_detail {
	__u64 size;      /* of the allocation */
	__u64 type;      /* where the process describes it, or 0 */
	__u16 action;    /* for a hook's report, the action of the function that it stands for */
	__u16 text_size; /* the type's name and its NUL, or 0 if that could not be read */
	__u32 unused;
};
