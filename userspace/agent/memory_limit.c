#include "agent/memory_limit.h"

#include <limits.h>
#include <string.h>

#include "common/file.h"

static const struct limit_file {
	const char *controllers; /* as in /proc/self/cgroup, with the colons around them */
	const char *mount;
	const char *name;
} limit_files[] = {
	{ "::", "/sys/fs/cgroup", "memory.max" },
	{ "::", "/sys/fs/cgroup", "memory.high" },
	{ ":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes" },
};

/* A container may have its own cgroup at the top of the mount, where the last step finds it. */
static uint64_t lowest_limit(const struct limit_file *file, const char *cgroup)
{
	uint64_t lowest = UINT64_MAX;

	for (const char *end = strchrnul(cgroup, '\n'); end;
	     end = memrchr(cgroup, '/', end - cgroup)) {
		char text[32];

		if (file_read_line(text, sizeof(text), "%s%.*s/%s", file->mount,
				   (int)(end - cgroup), cgroup, file->name) &&
		    strcmp(text, "max") != 0)
			lowest = min_u64(lowest, strtoull(text, NULL, 10));
	}
	return lowest;
}

static uint64_t read_limit(void)
{
	cleanup_file FILE *cgroups = fopen("/proc/self/cgroup", "re");
	uint64_t lowest = UINT64_MAX;
	char line[PATH_MAX];

	while (cgroups && fgets(line, sizeof(line), cgroups)) {
		const char *rest = strchrnul(line, ':');

		for (size_t i = 0; i < ARRAY_SIZE(limit_files); i++) {
			const struct limit_file *file = &limit_files[i];
			size_t length = strlen(file->controllers);

			if (strncmp(rest, file->controllers, length) == 0)
				lowest = min_u64(lowest, lowest_limit(file, rest + length));
		}
	}
	return lowest;
}

uint64_t memory_limit_fit(uint64_t size)
{
	return min_u64(size, read_limit() / 4 * 3);
}
