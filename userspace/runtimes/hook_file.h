/* The libraries that targets load for us: finding them, and getting them into a command. */
#pragma once

#include <limits.h>

#include "runtimes/launch.h"
#include "runtimes/options.h"

#define MONO_HOOK_FILE "libmono-profiler-mixprof.so"
#define NATIVE_HOOK_FILE "libmixprof-hook.so"

/* Looks beside the running mixprof, then in ../lib/mixprof. */
bool hook_file_find(const char *name, char path[PATH_MAX]);
/*
 * Lists the hook in the launch, after it has changed `path` to a copy in `folder` if not every user
 * could load it. `folder` may be NULL. False if the loader cannot be told of the hook at all.
 */
bool hook_file_offer(struct launch *launch, const char *folder, char path[PATH_MAX]);

/* Preloads the native hook, if the recording has allocations or exceptions. */
struct error *native_hook_configure(struct launch *launch, const struct runtimes_options *options);
