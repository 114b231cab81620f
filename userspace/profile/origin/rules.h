/*
 * Whose code a frame is, and what it says about a wait. The rules go by names and paths alone, so
 * they need nothing but a recording, and suit perf's as well.
 */
#pragma once

#include "symbolizer/code.h"

/* Of a frame, or of a sample's time. Reports list them in this order. */
enum origin {
	ORIGIN_OWN,
	ORIGIN_LIBRARY, /* a runtime too */
	ORIGIN_GC,
	ORIGIN_JIT,
	ORIGIN_KERNEL,
	ORIGIN_MIXPROF,
	ORIGIN_COUNT,
};

enum frame_trait {
	TRAIT_PACKAGE = 1 << 0,      /* an installed package, which may itself be the program */
	TRAIT_WRAPPER = 1 << 1,      /* a library's template, into which own code is inlined */
	TRAIT_HOST = 1 << 2,         /* its callers only launch a runtime */
	TRAIT_FORWARDS = 1 << 3,     /* a hook whose callees would run without it too */
	TRAIT_HIDES_GC = 1 << 4,     /* an unnamed function of a file that holds a collector */
	TRAIT_IDLES = 1 << 5,        /* a thread that blocks under it has no work */
	TRAIT_TAKES = 1 << 6,        /* takes from a queue, which may hold work or anything else */
	TRAIT_AWAITS = 1 << 7,       /* waits on a native condition, semaphore or channel */
	TRAIT_POLLS = 1 << 8,        /* the wait of an event loop */
	TRAIT_NAMED_WORKER = 1 << 9, /* its name suggests that it fetches a pool's tasks */
	TRAIT_SHARED =
		1 << 10, /* an installed library, which may belong to a program of its name */
};

struct frame_class {
	uint16_t origin;
	uint16_t traits;
};

struct frame_facts {
	const char *name; /* empty if it has none */
	const char *file; /* of its source; may be empty */
	enum module_kind kind;
	enum runtime_id runtime;
	struct frame_class module; /* from classify_module() */
};

/* `runtime` is the one that the file implements. */
struct frame_class classify_module(const char *path, enum module_kind kind,
				   enum runtime_id runtime);
struct frame_class classify_frame(const struct frame_facts *frame);
/*
 * ORIGIN_OWN unless the thread does only one kind of work. `has_session` says that mixprof was
 * listening to the process's runtime.
 */
enum origin classify_thread(const char *name, bool has_session);
