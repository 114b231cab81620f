/*
 * Finds a container's pod with no access to the Kubernetes API, from the links that the kubelet
 * keeps for log collectors: /var/log/containers/POD_NAMESPACE_CONTAINER-ID.log.
 */
#pragma once

#include "common/intern.h"

#define POD_TEXT_SIZE 256

struct pod {
	char text[POD_TEXT_SIZE]; /* the others point into it */
	const char *name;
	const char *namespace;
	const char *container;
};

/* Zero it, then set `folder`. */
struct pods {
	const char *folder;
	struct intern_table file_names;
	uint64_t listed_time;
};

void pods_deinit(struct pods *pods);
/* Lists the folder again for an unknown id, at most once a second. */
bool pods_find(struct pods *pods, const char *container_id, struct pod *pod);
/* Whether the folder shows no container at all, as on a machine without a kubelet. */
bool pods_are_absent(struct pods *pods);
