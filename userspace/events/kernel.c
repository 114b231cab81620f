#include "events/kernel.h"

#include <sys/syscall.h>

#include "common/file.h"

int kernel_open_event(const struct perf_event_attr *attr, int pid, int cpu, int group_fd,
		      unsigned long flags)
{
	return (int)syscall(SYS_perf_event_open, attr, pid, cpu, group_fd, flags);
}

long kernel_highest_rate(void)
{
	return file_read_number("/proc/sys/kernel/perf_event_max_sample_rate", 100000);
}

const char *kernel_pmu_folder(void)
{
	return "/sys/bus/event_source/devices";
}
