/* Finds cgroups by name, and names them by id. */
#pragma once

#include <limits.h>

#include "common/error.h"
#include "common/vector.h"

/* Opens the folder for perf_event_open(). `name` is a whole path, or one under the mount. */
struct error *cgroup_open(const char *name, int *fd);
/* Appends the processes that are in it now, or in the cgroups below it. */
struct error *cgroup_list_processes(const char *name, int_vector *pids);
/* Where the version 2 hierarchy, whose ids samples carry, is mounted. "" if it is not. */
void cgroup_find_unified_mount(char mount[PATH_MAX]);
/* The process's cgroup now. The id is 0 if a cgroup namespace hides its folder. */
bool cgroup_of(const char *unified_mount, int pid, uint64_t *id, char path[PATH_MAX]);
