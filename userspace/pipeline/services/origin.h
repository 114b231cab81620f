/* What a sample's cgroup and names say of the service that it belongs to. */
#pragma once

#include <limits.h>

#include "pipeline/services/pods.h"
#include "stream/event.h"

struct origin {
	bool is_in_container;
	bool has_pod;
	struct pod pod;
	char unit[NAME_MAX + 1];    /* the innermost systemd service, or empty */
	char service[NAME_MAX + 1]; /* of letters, digits and _-./ */
};

void origin_find(const struct sample *sample, struct pods *pods, struct origin *out);
/* Whether it has no user stack and is in the root cgroup, as a kernel thread is. */
bool origin_is_kernel(const struct sample *sample);
