/* What this process uses, as /proc tells it. Each is 0 if it cannot be read. */
#pragma once

#include "common/macros.h"

uint64_t usage_resident_bytes(void);
uint64_t usage_descriptors(void);
uint64_t usage_bpf_map_bytes(void);
