/* The PMUs of machines that the tests do not run on, as sysfs would describe them. */
#pragma once

#include "events/counters.h"

extern const char *const intel_hybrid[], *const arm_big_little[], *const amd[];

struct machine {
	char folder[32];
	struct counter_list list;
};

void machine_init(struct machine *machine, const char *const *files);
void machine_deinit(struct machine *machine);

#define MACHINE(name, files)                                                                       \
	CLEANUP(machine_deinit) struct machine name;                                               \
	machine_init(&(name), files)
