#include "runtimes/stage/attach_limit.h"

#include <fnmatch.h>
#include <limits.h>

#include "common/text.h"

#define BY_NAME "comm="
#define BY_CGROUP "cgroup="
#define UNIFIED_PREFIX "0::"

struct error *attach_limit_check(const char *pattern)
{
	if ((text_starts_with(pattern, BY_NAME) && pattern[strlen(BY_NAME)]) ||
	    text_starts_with(pattern, BY_CGROUP "/") || text_starts_with(pattern, BY_CGROUP "*"))
		return NULL;
	return error_create("'%s' is neither comm=NAME nor cgroup=/PATH", pattern);
}

static bool is_in_cgroup(int pid, const char *glob)
{
	char line[PATH_MAX];

	snprintf(line, sizeof(line), "/proc/%d/cgroup", pid);
	cleanup_file FILE *file = fopen(line, "re");

	while (file && fgets(line, sizeof(line), file)) {
		if (!text_starts_with(line, UNIFIED_PREFIX))
			continue;
		line[strcspn(line, "\n")] = '\0';
		return strcmp(glob, "/") == 0 ||
		       fnmatch(glob, line + strlen(UNIFIED_PREFIX), FNM_LEADING_DIR) == 0;
	}
	return false;
}

bool attach_limit_allows(const char *const *patterns, int pid, const char *name)
{
	if (!patterns)
		return true;
	for (; *patterns; patterns++) {
		const char *glob = strchr(*patterns, '=') + 1;

		if (text_starts_with(*patterns, BY_NAME) ? fnmatch(glob, name, 0) == 0
							 : is_in_cgroup(pid, glob))
			return true;
	}
	return false;
}
