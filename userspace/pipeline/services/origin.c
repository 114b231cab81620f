#include "pipeline/services/origin.h"

#include <ctype.h>

#include "common/text.h"
#include "profile/build/container.h"

#define UNIT_SUFFIX ".service"

static void find_unit(const char *cgroup, char unit[NAME_MAX + 1])
{
	for (const char *part = cgroup ?: ""; *part;) {
		const char *end = strchrnul(part, '/');
		const char *suffix = memrchr(part, '.', end - part);

		/* user@.service holds a whole desktop. */
		if (suffix && suffix > part && suffix + strlen(UNIT_SUFFIX) == end &&
		    text_starts_with(suffix, UNIT_SUFFIX) && !text_starts_with(part, "user@"))
			snprintf(unit, NAME_MAX + 1, "%.*s", (int)(end - part), part);
		part = end + (*end != '\0');
	}
}

bool origin_is_kernel(const struct sample *sample)
{
	/* From inside a cgroup namespace, the root looks like "/../..". */
	return sample->depth == sample->kernel_depth && !sample->truncation && !sample->copy &&
	       (!sample->cgroup || !sample->cgroup[strspn(sample->cgroup, "/.")]);
}

static void name_service(const struct sample *sample, struct origin *origin)
{
	const char *process = sample->process_name;
	const char *unit = origin->unit;
	char *name = origin->service;
	size_t size = sizeof(origin->service);
	/* Without a template's instance and the suffix. */
	int stem = *unit ? (int)min_u64(strcspn(unit, "@"), strlen(unit) - strlen(UNIT_SUFFIX)) : 0;

	if (origin->has_pod)
		snprintf(name, size, "%s/%s", origin->pod.namespace, origin->pod.container);
	else if (origin_is_kernel(sample))
		snprintf(name, size, "kernel");
	else if (stem && !origin->is_in_container)
		snprintf(name, size, "%.*s", stem, unit);
	else /* The tracker calls a process that it never heard of ":PID". */
		snprintf(name, size, "%s", *process && *process != ':' ? process : "unknown");
	for (; *name; name++)
		*name = (isascii(*name) && isalnum(*name)) || strchr("_-./", *name) ? *name : '_';
}

void origin_find(const struct sample *sample, struct pods *pods, struct origin *out)
{
	char id[CONTAINER_ID_LENGTH + 1];

	out->is_in_container = container_id_from_cgroup(sample->cgroup, id);
	out->has_pod = out->is_in_container && pods_find(pods, id, &out->pod);
	out->unit[0] = '\0';
	find_unit(sample->cgroup, out->unit);
	name_service(sample, out);
}
