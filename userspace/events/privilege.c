#include "events/privilege.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/file.h"

/* Only the first namespace maps every id. */
static bool is_in_user_namespace(void)
{
	char line[64];
	char *next = line;

	if (!file_read_line(line, sizeof(line), "/proc/self/uid_map"))
		return false;
	unsigned long inside = strtoul(next, &next, 10);
	unsigned long outside = strtoul(next, &next, 10);

	return inside || outside || strtoul(next, NULL, 10) != UINT32_MAX;
}

static uint64_t effective_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = {};

	syscall(SYS_capget, &header, data);
	return (uint64_t)data[1].effective << 32 | data[0].effective;
}

#define HOLDS(capability) (held >> CAP_##capability & 1)

struct privileges privileges_read(void)
{
	bool is_contained = is_in_user_namespace();
	uint64_t held = is_contained ? 0 : effective_capabilities();

	return (struct privileges){
		.paranoid = file_read_number("/proc/sys/kernel/perf_event_paranoid", 2),
		.has_perfmon = HOLDS(PERFMON) || HOLDS(SYS_ADMIN),
		.has_bpf = HOLDS(BPF) || HOLDS(SYS_ADMIN),
		.has_sys_ptrace = HOLDS(SYS_PTRACE),
		.has_dac_read_search = HOLDS(DAC_READ_SEARCH) || HOLDS(DAC_OVERRIDE),
		.has_syslog = HOLDS(SYSLOG),
		.has_ipc_lock = HOLDS(IPC_LOCK),
		.has_sys_admin = HOLDS(SYS_ADMIN),
		.is_filtered = prctl(PR_GET_SECCOMP) > 0,
		.is_in_user_namespace = is_contained,
	};
}

/* Default profiles open calls by the capabilities held. Podman's asks for more than the kernel. */
const char *privileges_seccomp_remedy(const struct privileges *held)
{
	if (!held->has_perfmon)
		return "start a container with --cap-add PERFMON";
	if (!held->has_sys_admin)
		return "allow perf_event_open and bpf in it, or grant CAP_SYS_ADMIN, for which "
		       "Podman's default profile allows them";
	return "allow perf_event_open and bpf in it";
}
