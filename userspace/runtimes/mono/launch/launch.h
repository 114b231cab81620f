/* Gets the hook into the Mono processes of a command. */
#pragma once

#include <limits.h>

#include "runtimes/adapter.h"

#define MONO_HOOK_FILE "libmono-profiler-mixprof.so"

/* Looks beside the running mixprof, then in ../lib/mixprof. */
bool mono_find_hook(char path[PATH_MAX]);

/* The adapter's configure(). */
struct error *mono_configure(struct adapter_session *session, struct launch *launch);

/*
 * Whether the command seems to run a program that embeds Mono: one that it names, perhaps through
 * scripts, or a library that such a program brings along. `path` is the value of PATH, or NULL.
 */
bool mono_is_embedded_in(char *const *command, const char *path);
