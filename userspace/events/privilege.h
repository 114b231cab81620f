/* What the kernel lets this process sample. */
#pragma once

#include "common/macros.h"

struct privileges {
	int paranoid;     /* kernel.perf_event_paranoid */
	bool has_perfmon; /* CAP_PERFMON or CAP_SYS_ADMIN, which lift that setting */
	bool has_bpf;     /* CAP_BPF or CAP_SYS_ADMIN */
	bool has_sys_ptrace;
	bool has_dac_read_search; /* or CAP_DAC_OVERRIDE */
	bool has_syslog;
	bool has_ipc_lock;
	bool has_sys_admin;
	bool is_filtered;          /* by seccomp, as in most containers */
	bool is_in_user_namespace; /* where no capability counts, so the above are all false */
};

struct privileges privileges_read(void);
/* What to do about a seccomp filter that refuses perf_event_open() or bpf(). */
const char *privileges_seccomp_remedy(const struct privileges *held);
