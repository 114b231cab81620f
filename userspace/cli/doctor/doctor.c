#include "cli/doctor/doctor.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "cli/commands.h"
#include "common/text.h"
#include "events/counters.h"
#include "events/kernel_quirks.h"
#include "events/pfm.h"
#include "events/pmu.h"
#include "events/privilege.h"
#include "runtimes/mono/launch/launch.h"
#include "sampler/options.h"

#define SYSCTL(name) file_read_number("/proc/sys/kernel/" name, 0)
#define CAPABILITIES "cap_perfmon,cap_bpf,cap_sys_ptrace,cap_dac_read_search,cap_syslog"
/* What the rings of one CPU take at the default rate without BPF. */
#define RINGS_KIB 4700
#define ENOUGH_FILES 1024

static void print_row(const char *status, const char *topic, const char *prefix, const char *format,
		      va_list arguments)
{
	CLEANUP(buffer_deinit) struct buffer printable = {};
	char text[2 * PATH_MAX];

	vsnprintf(text, sizeof(text), format, arguments);
	text_append_printable(&printable, text);
	printf("%-8s %-15s %s%s\n", status, topic, prefix,
	       printable.failed ? "" : (char *)printable.data);
	fflush(stdout);
}

void doctor_say(struct doctor *doctor, enum verdict verdict, const char *topic, const char *format,
		...)
{
	static const char *const words[] = { "ok", "skipped", "limited", "FAILED" };
	va_list arguments;

	doctor->has_failed |= verdict == VERDICT_FAILED;
	va_start(arguments, format);
	print_row(words[verdict], topic, "", format, arguments);
	va_end(arguments);
}

printf_like(1) static void suggest(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_row("", "", "fix: ", format, arguments);
	va_end(arguments);
}

printf_like(1) static void quote(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_row("", "", "| ", format, arguments);
	va_end(arguments);
}

static const char *sudo(void)
{
	return geteuid() == 0 ? "" : "sudo ";
}

static void suggest_sysctl(const char *name, long value)
{
	suggest("%ssysctl kernel.%s=%ld", sudo(), name, value);
}

static void suggest_capabilities(const struct privileges *held)
{
	char path[PATH_MAX] = "";

	if (held->is_in_user_namespace)
		suggest("run mixprof as root outside this user namespace");
	else if (geteuid() == 0)
		suggest("start the container with --cap-add PERFMON --cap-add BPF --cap-add "
			"SYS_PTRACE --cap-add SYSLOG");
	else if (readlink("/proc/self/exe", path, sizeof(path) - 1) > 0)
		suggest("sudo %s ..., or give it " CAPABILITIES " as docs/permissions.md shows",
			path);
}

struct error *doctor_probe(const char *event)
{
	CLEANUP(counter_list_deinit) struct counter_list list = {};

	TRY(counter_list_parse(&list, event));
	vector_for_each(request, &list.requests) {
		int code = counter_probe(request);

		if (code)
			return counter_open_error(request, code, false);
	}
	return NULL;
}

static bool opens(const char *event)
{
	OWNED(error) error = doctor_probe(event);

	return !error;
}

static bool check_sampling(struct doctor *doctor, const struct privileges *held)
{
	OWNED(error) error = doctor_probe("cpu-clock");

	if (!error) {
		doctor_say(doctor, VERDICT_OK, "sampling", "this user can sample its own programs");
		return true;
	}
	doctor_say(doctor, VERDICT_FAILED, "sampling", "%s", error->message);
	if (error->code == ENOSYS)
		suggest("boot a kernel with CONFIG_PERF_EVENTS=y");
	else if (held->paranoid > 2)
		suggest_sysctl("perf_event_paranoid", 2);
	else if (held->is_filtered && held->has_perfmon)
		suggest("change the seccomp profile: %s", privileges_seccomp_remedy(held));
	else
		suggest_capabilities(held);
	return false;
}

static bool sees_kernel_addresses(void)
{
	cleanup_file FILE *file = fopen("/proc/kallsyms", "re");
	char line[512];

	/* Per-CPU offsets come first, and may be 0 even when nothing is hidden. */
	while (file && fgets(line, sizeof(line), file)) {
		if (strstr(line, " T "))
			return strtoull(line, NULL, 16) != 0;
	}
	return false;
}

static void check_kernel_frames(struct doctor *doctor, const struct privileges *held)
{
	if (!opens("cpu-clock:k")) {
		doctor_say(doctor, VERDICT_LIMITED, "kernel frames",
			   "not sampled, as kernel.perf_event_paranoid is %d", held->paranoid);
		suggest_sysctl("perf_event_paranoid", 1);
	} else if (!sees_kernel_addresses()) {
		long level = SYSCTL("kptr_restrict");

		doctor_say(
			doctor, VERDICT_LIMITED, "kernel frames",
			"unnamed, as /proc/kallsyms hides addresses (kernel.kptr_restrict is %ld)",
			level);
		if (level > held->has_syslog)
			suggest_sysctl("kptr_restrict", held->has_syslog);
		else
			suggest_capabilities(held);
	} else {
		doctor_say(doctor, VERDICT_OK, "kernel frames", "sampled and named");
	}
}

static void check_whole_machine(struct doctor *doctor, const struct privileges *held)
{
	const char *lack = NULL;

	if (!held->has_perfmon && held->paranoid > 0)
		lack = "-a, -C and -G need CAP_PERFMON, or kernel.perf_event_paranoid at 0";
	else if (!held->has_sys_ptrace)
		lack = "other users' running programs stay unnamed without CAP_SYS_PTRACE";
	else if (!held->has_dac_read_search)
		lack = "other users' JIT code stays unnamed without CAP_DAC_READ_SEARCH";
	doctor_say(doctor, lack ? VERDICT_LIMITED : VERDICT_OK, "whole machine", "%s",
		   lack ? lack : "every process can be sampled and named");
	if (lack)
		suggest_capabilities(held);
}

static struct error *check_pmu(struct doctor *doctor)
{
	static const char *const usual[] = { "cycles",       "instructions", "cache-references",
					     "cache-misses", "branches",     "branch-misses" };
	static const char *const precise[] = { "cycles:p", "cycles:pp", "cycles:ppp" };
	CLEANUP(pmu_table_deinit) struct pmu_table pmus = {};
	CLEANUP(buffer_deinit) struct buffer text = {};
	OWNED(error) error = doctor_probe("cycles");
	size_t level = ARRAY_SIZE(precise);

	if (error) {
		doctor_say(doctor, VERDICT_LIMITED, "PMU", "%s", error->message);
		suggest("give the virtual machine a PMU, as with qemu -enable-kvm -cpu "
			"host,pmu=on");
		return NULL;
	}
	TRY(pmu_table_load(&pmus, NULL));
	vector_for_each(pmu, &pmus.pmus) {
		if (pmu->is_core)
			buffer_printf(&text, "%s%s", text.size ? " and " : "", pmu->name);
	}
	for (size_t i = 0; i < ARRAY_SIZE(usual); i++) {
		if (opens(usual[i]))
			buffer_printf(&text, "%s %s", i ? "," : ":", usual[i]);
	}
	while (level > 0 && !opens(precise[level - 1]))
		level--;
	buffer_printf(&text, "; precise level %zu", level);
	TRY_ALLOC(!text.failed);
	doctor_say(doctor, VERDICT_OK, "PMU", "%s", (char *)text.data);
	if (SYSCTL("nmi_watchdog") > 0) {
		doctor_say(doctor, VERDICT_LIMITED, "PMU",
			   "the NMI watchdog holds a counter, so a full group may never run");
		suggest_sysctl("nmi_watchdog", 0);
	}
	return NULL;
}

static void check_bpf(struct doctor *doctor, const struct privileges *held)
{
	bool has_btf = access("/sys/kernel/btf/vmlinux", R_OK) == 0;
	struct utsname system = {};

	uname(&system);
	doctor_say(doctor, has_btf ? VERDICT_OK : VERDICT_LIMITED, "BTF", "Linux %s has %s",
		   system.release, has_btf ? "it" : "none, so the BPF program cannot load");
	if (!has_btf) {
		suggest("boot a kernel with CONFIG_DEBUG_INFO_BTF=y");
		return;
	}
	CLEANUP(buffer_deinit) struct buffer log = {};
	OWNED(error) error = doctor_try_bpf(&log);

	if (!error) {
		doctor_say(doctor, VERDICT_OK, "BPF", "stacks are unwound in the kernel");
		return;
	}
	doctor_say(doctor, VERDICT_LIMITED, "BPF", "%s", error->message);
	for (char *rest = (char *)log.data; rest && *rest;)
		quote("%s", strsep(&rest, "\n"));
	if (log.size)
		suggest("report these lines and the kernel's version as a bug in mixprof");
	else if (kernel_bpf_hazard(system.release, system.version) ||
		 (held->has_bpf && held->has_perfmon))
		suggest("boot Linux 6.4 or later, or 6.1 from 6.1.36");
	else
		suggest_capabilities(held);
}

static void check_locked_memory(struct doctor *doctor, const struct privileges *held)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);
	struct rlimit limit = {};

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (held->has_ipc_lock || held->paranoid < 0 || limit.rlim_max == RLIM_INFINITY) {
		doctor_say(doctor, VERDICT_OK, "locked memory", "no limit on rings");
		return;
	}
	uint64_t each = SYSCTL("perf_event_mlock_kb") + limit.rlim_max / 1024 / cpus;

	doctor_say(doctor, each < RINGS_KIB ? VERDICT_LIMITED : VERDICT_OK, "locked memory",
		   "%" PRIu64 " KiB of rings for each CPU%s", each,
		   each < RINGS_KIB ? ", so stack copies may be cut short or lost" : "");
	if (each < RINGS_KIB)
		suggest_sysctl("perf_event_mlock_kb", RINGS_KIB);
}

static void check_limits(struct doctor *doctor)
{
	uint64_t files = ENOUGH_FILES + 8 * sysconf(_SC_NPROCESSORS_CONF);
	long rate = SYSCTL("perf_event_max_sample_rate");
	struct rlimit limit = {};

	getrlimit(RLIMIT_NOFILE, &limit);
	doctor_say(doctor, limit.rlim_max < files ? VERDICT_LIMITED : VERDICT_OK, "open files",
		   "up to %" PRIu64, (uint64_t)limit.rlim_max);
	if (limit.rlim_max < files)
		suggest("%sprlimit --nofile=65536 --pid $$", sudo());
	doctor_say(doctor, rate < DEFAULT_FREQUENCY ? VERDICT_LIMITED : VERDICT_OK, "sample rate",
		   "up to %ld Hz", rate);
	if (rate < DEFAULT_FREQUENCY)
		suggest_sysctl("perf_event_max_sample_rate", 10000);
}

static void check_hook(struct doctor *doctor, const char *title, const char *file)
{
	char path[PATH_MAX];

	if (hook_file_find(file, path)) {
		doctor_say(doctor, VERDICT_OK, title, "%s", path);
		return;
	}
	doctor_say(doctor, VERDICT_LIMITED, title, "%s is neither beside mixprof nor installed",
		   file);
	suggest("make && %smake install", sudo());
}

static void check_libraries(struct doctor *doctor)
{
	OWNED(libpfm) library = NULL;
	OWNED(error) no_libpfm = libpfm_create(&library);

	check_hook(doctor, "Mono hook", MONO_HOOK_FILE);
	check_hook(doctor, "malloc hook", NATIVE_HOOK_FILE);
	doctor_say(doctor, no_libpfm ? VERDICT_LIMITED : VERDICT_OK, "libpfm4", "%s",
		   no_libpfm ? no_libpfm->message : "the CPU maker's event names are known");
	if (no_libpfm)
		suggest("%sapt install libpfm4", sudo());
}

static struct error *check_machine(struct doctor *doctor)
{
	struct privileges held = privileges_read();

	if (check_sampling(doctor, &held)) {
		TRY(check_pmu(doctor));
		check_kernel_frames(doctor, &held);
		check_whole_machine(doctor, &held);
		check_bpf(doctor, &held);
	}
	check_locked_memory(doctor, &held);
	check_limits(doctor);
	check_libraries(doctor);
	return NULL;
}

static int run_doctor(int argc, char **argv)
{
	struct doctor doctor = {};
	bool is_self_test = false;
	struct error *error = flags_parse(argc, argv, &is_self_test) ?: flags_check_end(argc, argv);

	if (error)
		return command_usage_error(error);
	int status =
		cli_exit_status(is_self_test ? doctor_self_test(&doctor) : check_machine(&doctor));

	return doctor.has_failed ? EXIT_FAILURE : status;
}

static const struct flag flags[] = {
	{ "--self-test",
	  "instead, sample built-in work with a known split of cycles,\n"
	  "instructions and cache misses, and compare (needs 256 MiB)",
	  flag_true, .size = sizeof(bool) },
	{},
};

const struct command doctor_command = {
	.name = "doctor",
	.summary = "check this machine, and say how to fix what is missing",
	.usage = "usage: mixprof doctor [--self-test]\n\n"
		 "Checks the PMU, privileges, BPF, limits and the hooks, and prints the\n"
		 "command that fixes each problem. It changes nothing. The status is 1 if a check\n"
		 "FAILED.\n\n",
	.flags = { flags },
	.run = run_doctor,
};
