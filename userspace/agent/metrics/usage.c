#include "agent/metrics/usage.h"

#include <limits.h>
#include <string.h>

#include "common/directory.h"
#include "common/file.h"

uint64_t usage_resident_bytes(void)
{
	char line[128];

	if (!file_read_line(line, sizeof(line), "/proc/self/statm"))
		return 0;
	return strtoull(strchrnul(line, ' '), NULL, 10) * getpagesize();
}

static uint64_t sum_over_descriptors(uint64_t (*measure)(const char *number))
{
	CLEANUP(directory_close) DIR *directory = opendir("/proc/self/fdinfo");
	uint64_t sum = 0;

	directory_for_each(name, directory)
		sum += measure(name);
	return sum;
}

static uint64_t count_one(const char *number)
{
	(void)number;
	return 1;
}

uint64_t usage_descriptors(void)
{
	return sum_over_descriptors(count_one);
}

static uint64_t measure_map(const char *number)
{
	CLEANUP(buffer_deinit) struct buffer text = {};
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%s", number);
	OWNED(error) error = file_read(path, 1 << 16, &text);
	const char *map = error ? NULL : strstr((const char *)text.data, "\nmap_type:");
	const char *line = map ? strstr(map, "\nmemlock:") : NULL;

	return line ? strtoull(line + strlen("\nmemlock:"), NULL, 10) : 0;
}

uint64_t usage_bpf_map_bytes(void)
{
	return sum_over_descriptors(measure_map);
}
