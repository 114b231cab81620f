/*
 * Probes on user functions. They belong to descriptors, not to tracefs, so the kernel removes them
 * however the profiler ends.
 */
#pragma once

#include "sampler/bpf/program.h"

struct uprobe_site {
	int file_fd;
	uint64_t offset;
	int pid; /* with all its threads, also after an exec; -1 for every process */
	enum probe_action action;
};

/* The probe stays until `fd` is closed. The code of the error is ESRCH if the process is gone. */
struct error *uprobe_set(struct program *program, const struct uprobe_site *site, int *fd);
/* Takes the descriptors, and closes them in the background, since each waits for the kernel. */
void uprobes_remove(int_vector *fds);
