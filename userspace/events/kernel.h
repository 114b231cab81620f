/* All that the choice of counters asks the kernel. Tests replace these to play other machines. */
#pragma once

#include <linux/perf_event.h>

/* perf_event_open(). Sets errno. */
int kernel_open_event(const struct perf_event_attr *attr, int pid, int cpu, int group_fd,
		      unsigned long flags);
/* kernel.perf_event_max_sample_rate, which the kernel lowers when samples take long. */
long kernel_highest_rate(void);
/* Where it describes its PMUs. */
const char *kernel_pmu_folder(void);
