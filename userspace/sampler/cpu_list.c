#include "sampler/cpu_list.h"

#include <ctype.h>

#include "common/file.h"

static bool parse_cpu(const char **text, long *cpu)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	*cpu = strtol(*text, &end, 10);
	*text = end;
	return *cpu < MAX_CPUS;
}

static bool parse_range(const char **text, long *first, long *last)
{
	if (!parse_cpu(text, first))
		return false;
	*last = *first;
	if (**text != '-')
		return true;
	(*text)++;
	return parse_cpu(text, last) && *last >= *first;
}

struct error *cpu_list_parse(const char *text, int_vector *cpus)
{
	long first;
	long last;

	for (const char *next = text; parse_range(&next, &first, &last); next++) {
		for (int cpu = first; cpu <= last; cpu++)
			TRY_ALLOC(int_vector_has(cpus, cpu) || vector_push(cpus, cpu));
		if (*next == '\0')
			return NULL;
		if (*next != ',')
			break;
	}
	return error_create("'%s' is not a list of CPUs below %d, such as 0-3,8", text, MAX_CPUS);
}

struct error *cpu_list_read(const char *which, int_vector *cpus)
{
	char line[4096];

	if (!file_read_line(line, sizeof(line), "/sys/devices/system/cpu/%s", which))
		return error_create("cannot read /sys/devices/system/cpu/%s; mount sysfs", which);
	return cpu_list_parse(line, cpus);
}
