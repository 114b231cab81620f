/*
 * The empty functions through which a hook reports to a recorder, as bpf/abi/probe.h describes.
 * The recorder's probe takes the caller's stack. Without a probe, a call does nothing.
 */
#pragma once

#include "bpf/abi/probe.h"
#include "common/macros.h"

#define exported __attribute__((visibility("default")))

/* `type` may be NULL. */
void report_allocation(uint64_t weight, uint64_t address, const char *type, uint64_t size);
void report_free(uint64_t address);
void report_call(enum hook_report report, uint64_t amount, uint64_t address, const char *type);

/* Whether some recorder listens to the first two, or to the last. */
bool allocations_are_wanted(void);
bool calls_are_wanted(void);
