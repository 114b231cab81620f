/* Keeps the agent's cap on memory below the point where the kernel would throttle or kill it. */
#pragma once

#include "common/macros.h"

/*
 * `size`, or three quarters of the lowest limit of this process's cgroup and those above it, if
 * that is less. The last quarter is for BPF maps, unwritten pages of files, and bursts between
 * checks.
 */
uint64_t memory_limit_fit(uint64_t size);
