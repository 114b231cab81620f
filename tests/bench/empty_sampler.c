/*
 * The floor under every profiler: runs a command under a timer whose BPF program does nothing.
 *
 * Usage: empty_sampler HZ CMD...
 */
#include <bpf/bpf.h>
#include <err.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static const struct bpf_insn return_zero[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K },
		{ .code = BPF_JMP | BPF_EXIT },
	};

	if (argc < 3)
		return 2;
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_freq = strtoul(argv[1], NULL, 10),
		.freq = 1,
	};
	int program = bpf_prog_load(BPF_PROG_TYPE_PERF_EVENT, "empty", "MIT", return_zero, 2, NULL);
	int event = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

	if (program < 0 || event < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, program) != 0)
		err(1, "cannot attach the empty program");
	execvp(argv[2], argv + 2);
	err(1, "%s", argv[2]);
}
