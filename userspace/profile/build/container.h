/* Tells which container a cgroup belongs to. */
#pragma once

#include "common/macros.h"

#define CONTAINER_ID_LENGTH 64
#define CONTAINER_SHORT_ID_LENGTH 12

/*
 * Finds the id in a path that docker, containerd, cri-o or podman made, under either cgroup driver.
 * Of nested containers it takes the innermost. False, with an empty `id`, if there is none.
 */
bool container_id_from_cgroup(const char *path, char id[CONTAINER_ID_LENGTH + 1]);
