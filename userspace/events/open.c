#include "events/open.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>

#include "common/file.h"
#include "events/kernel.h"
#include "events/pmu.h"
#include "events/privilege.h"

/* Large enough for any PMU's minimum, and a multiple of 16, as AMD's IBS demands. */
#define PROBE_PERIOD (1 << 20)

static void use_encoding(struct perf_event_attr *attr, const struct counter_encoding *encoding)
{
	attr->type = encoding->type;
	attr->config = encoding->config;
	attr->config1 = encoding->config1;
	attr->config2 = encoding->config2;
}

int open_perf_event(struct perf_event_attr attr, const struct counter_encoding *encoding, int pid,
		    int cpu, int group_fd, unsigned long flags)
{
	attr.size = sizeof(attr);
	if (encoding) {
		use_encoding(&attr, encoding);
		attr.precise_ip -= min_u64(attr.precise_ip, encoding->lost_precision);
	}
	return kernel_open_event(&attr, pid, cpu, group_fd, flags | PERF_FLAG_FD_CLOEXEC);
}

int try_perf_event(struct perf_event_attr attr, int pid, int cpu)
{
	attr.disabled = 1;
	cleanup_close int fd = open_perf_event(attr, NULL, pid, cpu, -1, 0);

	return fd < 0 ? errno : 0;
}

static int first_cpu(const struct counter_encoding *encoding)
{
	return encoding->cpus ? (int)strtol(encoding->cpus, NULL, 10) : sched_getcpu();
}

static int relax_encoding(struct counter_request *request, struct counter_encoding *encoding,
			  bool samples, unsigned int lowest_precision)
{
	struct perf_event_attr *attr = &request->info.attr;
	int cpu = first_cpu(encoding);

	for (;;) {
		struct perf_event_attr probe = *attr;

		use_encoding(&probe, encoding);
		probe.precise_ip -= encoding->lost_precision;
		if (!samples)
			probe.sample_period = probe.freq = probe.precise_ip = 0;
		int code = try_perf_event(probe, 0, cpu);
		bool is_refused = code == EACCES || code == EPERM;

		/* Some PMUs, such as AMD's for precise events, serve only whole CPUs. */
		if (!code || (code == EINVAL && try_perf_event(probe, -1, cpu) == 0))
			return 0;
		if (is_refused && !attr->exclude_kernel && !request->has_privilege_modifier &&
		    !request->info.trace_format)
			attr->exclude_kernel = attr->exclude_hv = 1;
		else if (!is_refused &&
			 attr->precise_ip > encoding->lost_precision + lowest_precision)
			encoding->lost_precision++;
		else if (code == EOPNOTSUPP && !attr->exclude_guest)
			attr->exclude_guest = 1; /* Apple's PMU cannot count guests */
		else
			return code;
	}
}

/* Leaves the attr with the highest level that any encoding has. */
static void settle_precision(struct counter_request *request)
{
	uint8_t least = request->info.attr.precise_ip;

	for (uint32_t i = 0; i < request->encoding_count; i++)
		least = min_u64(least, request->encodings[i].lost_precision);
	for (uint32_t i = 0; i < request->encoding_count; i++)
		request->encodings[i].lost_precision -= least;
	request->info.attr.precise_ip -= least;
}

int counter_relax(struct counter_request *request, bool samples, unsigned int lowest_precision)
{
	uint32_t kept = 0;
	int code = 0;

	for (uint32_t i = 0; i < request->encoding_count; i++) {
		code = relax_encoding(request, &request->encodings[i], samples, lowest_precision);
		if (!code)
			request->encodings[kept++] = request->encodings[i];
	}
	if (!kept)
		return code;
	request->encoding_count = kept;
	use_encoding(&request->info.attr, request->encodings);
	settle_precision(request);
	return 0;
}

static bool is_same_cpus(const struct counter_encoding *a, const struct counter_encoding *b)
{
	return !a->cpus || !b->cpus || strcmp(a->cpus, b->cpus) == 0;
}

static bool group_opens(const struct counter_request *requests, size_t count)
{
	int fds[MAX_COUNTERS];
	size_t opened = 0;
	int code = 0;

	for (size_t i = 0; i < count && !code; i++) {
		const struct counter_encoding *encoding = requests[i].encodings;
		struct perf_event_attr attr = requests[i].info.attr;

		attr.disabled = !i;
		if (i && requests[i].info.is_read)
			attr.sample_period = attr.freq = attr.precise_ip = 0;
		if (!is_same_cpus(encoding, requests->encodings))
			continue;
		fds[opened] = open_perf_event(attr, encoding, -1, first_cpu(requests->encodings),
					      opened ? fds[0] : -1, 0);
		code = fds[opened] < 0 ? errno : 0;
		opened += !code;
	}
	while (opened)
		close(fds[--opened]);
	return code != EINVAL;
}

void counter_relax_group(struct counter_request *requests, size_t count)
{
	for (unsigned int level = 3; level; level--) {
		bool has_level = false;

		for (size_t i = 0; i < count; i++)
			has_level |= requests[i].info.attr.precise_ip == level;
		if (has_level && group_opens(requests, count))
			return;
		for (size_t i = 0; i < count; i++)
			requests[i].info.attr.precise_ip -=
				requests[i].info.attr.precise_ip == level;
	}
}

struct error *probe_open(enum probe_kind kind, const struct probe_place *place, int pid, int *fd)
{
	const char *pmu = probe_is_in_kernel(kind) ? "kprobe" : "uprobe";
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s/type", kernel_pmu_folder(), pmu);
	long type = file_read_number(path, -1);
	/* The PMU's format calls these "retprobe" and "ref_ctr_offset". */
	struct perf_event_attr attr = { .type = type,
					.config = (uint64_t)place->semaphore << 32 |
						  probe_is_return(kind),
					.config1 = (uintptr_t)place->target,
					.probe_offset = place->offset };

	if (type < 0)
		return error_create("this kernel has no %ss (CONFIG_%cPROBE_EVENTS)", pmu,
				    probe_is_in_kernel(kind) ? 'K' : 'U');
	/* A BPF program on it runs on every CPU, whichever one the event is for. */
	*fd = open_perf_event(attr, NULL, pid, pid < 0 ? 0 : -1, -1, 0);
	if (*fd < 0 && (errno == EACCES || errno == EPERM))
		return error_create("setting a %s needs root, or CAP_SYS_ADMIN", pmu);
	return *fd < 0 ? error_from_errno(errno, "the kernel refused a %s in %s", pmu,
					  place->target)
		       : NULL;
}

int counter_probe(const struct counter_request *request)
{
	struct counter_request copy = *request;

	if (request->info.kind != COUNTER_PERF_EVENT || request->probe)
		return 0;
	if (!copy.info.attr.sample_period)
		copy.info.attr.sample_period = PROBE_PERIOD;
	return counter_relax(&copy, true, copy.info.attr.precise_ip);
}

/* Root lacks capabilities only where a container or a service manager has taken them away. */
static const char *paranoid_remedy(const struct privileges *held)
{
	if (held->is_in_user_namespace)
		return "run as root outside this user namespace";
	if (geteuid() != 0)
		return "run as root";
	return held->paranoid > 2 ? "grant CAP_SYS_ADMIN" : "grant CAP_PERFMON";
}

static struct error *explain_refusal(const struct counter_request *request, bool is_cpu_wide)
{
	struct privileges held = privileges_read();
	bool needs_kernel = request->has_privilege_modifier && !request->info.attr.exclude_kernel;
	int needed = is_cpu_wide ? 0 : needs_kernel ? 1 : 2;

	/* Debian's and Ubuntu's extra levels yield only to CAP_SYS_ADMIN on some kernels. */
	if (held.paranoid > needed && (held.paranoid > 2 ? !held.has_sys_admin : !held.has_perfmon))
		return error_create("kernel.perf_event_paranoid is %d%s; %s or set it to %d",
				    held.paranoid,
				    is_cpu_wide    ? ", which forbids sampling whole CPUs"
				    : needs_kernel ? ", which forbids sampling the kernel"
						   : "",
				    paranoid_remedy(&held), needed);
	if (!is_cpu_wide && !held.has_perfmon && !held.has_sys_ptrace && !held.is_filtered)
		return error_create("permission denied; only root or CAP_PERFMON may sample "
				    "another user's process or a set-user-ID program");
	if (held.is_filtered)
		return error_create(
			"permission denied, perhaps by this process's seccomp filter; %s",
			privileges_seccomp_remedy(&held));
	return error_create("permission denied by a security module or by kernel lockdown");
}

static struct error *explain_absence(const struct counter_request *request, int code)
{
	CLEANUP(pmu_table_deinit) struct pmu_table pmus = {};
	uint32_t type = request->info.attr.type;

	TRY(pmu_table_load(&pmus, NULL));
	const struct pmu *pmu = pmu_table_find_type(&pmus, type);

	if (request->info.attr.branch_sample_type && pmus.core_count)
		return error_create(
			"this CPU cannot record its branches, or not those that -j asks for");
	if (request->info.attr.branch_sample_type)
		return error_create(
			"branches are recorded by hardware counters, and this machine has none");
	if (type == PERF_TYPE_BREAKPOINT)
		return error_create("this CPU has no such breakpoint: the address must be a "
				    "multiple of the length, and x86 cannot watch reads alone");
	if (type == PERF_TYPE_SOFTWARE || type == PERF_TYPE_TRACEPOINT)
		return code == ENOENT ? error_create("this kernel is too old to have that event")
				      : error_from_errno(code, "the kernel refuses it");
	if (pmu && !pmu->is_core)
		return error_create("the PMU '%s' refuses it; many such PMUs can count but not "
				    "sample, or take no modifiers",
				    pmu->name);
	if (!pmus.core_count)
		return error_create(
			"this machine has no hardware counters (a virtual machine needs "
			"a virtual PMU); use -e cpu-clock");
	if (code == ENOENT || code == ENODEV)
		return error_create("this CPU has no such counter; 'mixprof list' shows those "
				    "that open");
	if (request->info.attr.precise_ip)
		return error_create("this CPU cannot sample it at precise level %d; write ':P' for "
				    "the best level that it has",
				    request->info.attr.precise_ip);
	if (code == EOPNOTSUPP)
		return error_create("this PMU cannot raise interrupts, or cannot filter as the "
				    "modifiers ask; use -e cpu-clock");
	return error_create("this CPU refuses its encoding or period, or its group has more events "
			    "than the CPU has counters");
}

static struct error *explain(const struct counter_request *request, int code, bool is_cpu_wide)
{
	const struct perf_event_attr *attr = &request->info.attr;
	long top_rate = kernel_highest_rate();

	if (code == EINVAL && attr->freq && attr->sample_freq > (uint64_t)top_rate)
		return error_create("%" PRIu64 " Hz is above kernel.perf_event_max_sample_rate, "
				    "which is %ld",
				    (uint64_t)attr->sample_freq, top_rate);
	switch (code) {
	case EACCES:
	case EPERM:
		return explain_refusal(request, is_cpu_wide);
	case ENOENT:
	case ENODEV:
	case EINVAL:
	case EOPNOTSUPP:
		return explain_absence(request, code);
	case EMFILE:
	case ENFILE:
		return error_create("too many open files; raise 'ulimit -n', or sample fewer "
				    "events, threads or CPUs");
	case EBUSY:
		return error_create("another program has the PMU to itself");
	case ENOSPC:
		if (attr->type == PERF_TYPE_BREAKPOINT)
			return error_create("the CPU has no debug register left; x86 has four");
		return error_create("no counter is free; the NMI watchdog takes one, unless "
				    "kernel.nmi_watchdog is 0");
	case ESRCH:
		return error_create("the process has exited");
	case ENOSYS:
		return error_create("this kernel or sandbox has no perf_event_open()");
	case EOVERFLOW:
		return error_create("the stack depth is above kernel.perf_event_max_stack");
	default:
		return error_from_errno(code, "perf_event_open");
	}
}

struct error *counter_open_error(const struct counter_request *request, int code, bool is_cpu_wide)
{
	OWNED(error) cause = explain(request, code, is_cpu_wide);
	struct error *error =
		error_create("cannot sample %s: %s", request->info.name, cause->message);

	if (!error->code)
		error->code = code;
	return error;
}
