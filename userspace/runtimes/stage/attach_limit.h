/* Narrows the processes that may be asked for their methods. */
#pragma once

#include "common/error.h"

/*
 * A pattern is "comm=GLOB", for the name of a process, or "cgroup=GLOB", for its version 2 cgroup
 * or any above that. A "*" also matches slashes.
 */
struct error *attach_limit_check(const char *pattern);
/* `patterns` ends in NULL. If it is NULL itself, there is no limit. */
bool attach_limit_allows(const char *const *patterns, int pid, const char *name);
