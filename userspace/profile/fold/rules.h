/* For each runtime, which frames are its machinery rather than the program. */
#pragma once

#include <stdbool.h>

#include "symbolizer/runtime.h"

/* Which frames of the runtime's own executable or library are folded. */
enum interpreter_fold {
	FOLD_NO_FILE,
	FOLD_CALLEES,    /* those that an interpreted frame has called, with nothing in between */
	FOLD_WHOLE_FILE, /* all but the root, in a stack that has an interpreted frame */
};

/* The lists are of fnmatch() patterns. Each is NULL or ends in NULL. */
struct fold_rules {
	enum interpreter_fold interpreter;
	/* Only a name that stripping removes tells its collector. */
	bool has_private_collector;
	/* The base name of a library that counts as part of the interpreter, or NULL. */
	const char *companion;
	/* Where its collector and its compiler are entered. These stay, to show whose time it is.
	 */
	const char *const *kept;
	/* Names from a perf map or a jitdump that stand for interpreted frames. */
	const char *const *interpreted;
	/* Functions that are folded into the managed frame that has called them. */
	const char *const *helpers;
	/* Functions that are folded where they lead to or from an async method or an iterator. */
	const char *const *async_plumbing;
};

/* NULL if nothing is folded. */
const struct fold_rules *fold_rules_of(enum runtime_id runtime);
bool fold_patterns_match(const char *const *patterns, const char *name);
