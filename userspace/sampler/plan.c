#include "sampler/plan.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/syscall.h>

#include "common/clock.h"
#include "common/file.h"
#include "events/record.h"
#include "sampler/cgroup.h"
#include "sampler/cpu_list.h"
#include "target/procfs.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
/* A record holds 64 KiB. This leaves room for the registers and the kernel's frames. */
#define LONGEST_COPY (62 * KIB)
#define KERNEL_FRAMES 127
#define SHORTEST_CLOCK_PERIOD 10000 /* the kernel's floor, which it applies silently */

int open_perf_event(struct perf_event_attr attr, const struct counter_encoding *encoding, int pid,
		    int cpu, int group_fd, unsigned long flags)
{
	attr.size = sizeof(attr);
	if (encoding) {
		attr.type = encoding->type;
		attr.config = encoding->config;
		attr.config1 = encoding->config1;
		attr.config2 = encoding->config2;
	}
	return (int)syscall(SYS_perf_event_open, &attr, pid, cpu, group_fd,
			    flags | PERF_FLAG_FD_CLOEXEC);
}

const struct counter_encoding *plan_encoding(const struct counter_request *request, int cpu)
{
	for (uint32_t i = 0; i < request->encoding_count; i++) {
		const struct counter_encoding *encoding = &request->encodings[i];
		CLEANUP(vector_deinit) int_vector cpus = {};

		if (!encoding->cpus)
			return encoding;
		error_destroy(cpu_list_parse(encoding->cpus, &cpus));
		if (int_vector_has(&cpus, cpu))
			return encoding;
	}
	return NULL;
}

static struct perf_event_attr with_identity(struct perf_event_attr attr)
{
	attr.sample_type |= SAMPLE_IDENTITY;
	attr.sample_id_all = 1;
	attr.use_clockid = 1;
	attr.clockid = CLOCK_MONOTONIC;
	return attr;
}

static struct perf_event_attr dummy_attr(void)
{
	return with_identity((struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_period = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	});
}

struct perf_event_attr plan_ring_attr(bool is_for_bpf, uint64_t size)
{
	struct perf_event_attr attr = dummy_attr();

	attr.watermark = 1;
	attr.wakeup_watermark = size / 4;
	if (is_for_bpf) {
		attr.config = PERF_COUNT_SW_BPF_OUTPUT;
		attr.sample_type = PERF_SAMPLE_RAW;
		attr.sample_id_all = 0;
	}
	return attr;
}

struct perf_event_attr plan_side_band_attr(const struct plan *plan)
{
	struct perf_event_attr attr = dummy_attr();

	attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
	attr.build_id = plan->has_build_ids;
	attr.cgroup = plan->has_cgroup_ids;
	attr.ksymbol = plan->is_cpu_wide;
	attr.inherit = !plan->is_cpu_wide;
	return attr;
}

uint32_t plan_stack_size(const struct plan *plan)
{
	if (plan->uses_bpf || plan->options->unwind == UNWIND_FRAME_POINTERS)
		return 0;
	return min_u64(LONGEST_COPY, plan->sample_ring_size / 4);
}

/* Without BPF, the kernel writes the samples. */
static void request_kernel_samples(const struct plan *plan, bool is_read,
				   struct perf_event_attr *attr)
{
	attr->sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN;
	/*
	 * Newer kernels refuse an ordinary user the kernel's callchain, even on a
	 * user-only event.
	 */
	attr->exclude_callchain_kernel = attr->exclude_kernel;
	/* Asked for its period, a software event with a fixed one samples every occurrence. */
	if (attr->freq)
		attr->sample_type |= PERF_SAMPLE_PERIOD;
	if (plan->has_cgroup_ids)
		attr->sample_type |= PERF_SAMPLE_CGROUP;
	if (is_read)
		attr->sample_type |= PERF_SAMPLE_READ;
	if (!plan_stack_size(plan))
		return;
	attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr->sample_regs_user = perf_record_register_mask(ARCH_HOST);
	attr->sample_stack_user = plan_stack_size(plan);
	attr->exclude_callchain_user = 1;
	attr->sample_max_stack = min_u64(
		KERNEL_FRAMES, file_read_number("/proc/sys/kernel/perf_event_max_stack", 0));
}

struct perf_event_attr plan_counter_attr(const struct plan *plan, uint32_t counter)
{
	const struct counter_info *info = &plan->counters.requests.items[counter].info;
	const struct selection *selection = &plan->options->selection;
	struct perf_event_attr attr = with_identity(info->attr);

	attr.disabled = info->leader == counter;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	if (!plan->is_cpu_wide) {
		attr.inherit =
			!selection->tids.count && (!info->is_read || plan->has_inherited_reads);
		attr.enable_on_exec =
			attr.disabled && selection->launched_pid && !plan->options->starts_paused;
	}
	if (!counter_samples(plan, counter)) {
		attr.freq = 0;
		attr.sample_period = 0;
		attr.precise_ip = 0;
	} else if (!plan->uses_bpf) {
		request_kernel_samples(plan, info->is_read, &attr);
		attr.read_format |= info->is_read ? PERF_FORMAT_GROUP | PERF_FORMAT_ID : 0;
		attr.read_format |= plan->has_lost_counts && !info->is_read ? PERF_FORMAT_LOST : 0;
	} else if (attr.precise_ip) {
		/*
		 * The kernel refuses bpf_get_stack() on a precise event without a whole
		 * callchain.
		 */
		attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
	}
	return attr;
}

/* 0, or why the event does not open for the task `pid` on `cpu`. */
static int try_open_on(struct perf_event_attr attr, int pid, int cpu)
{
	attr.disabled = 1;
	cleanup_close int fd = open_perf_event(attr, NULL, pid, cpu, -1, 0);

	return fd < 0 ? errno : 0;
}

static int try_open(struct perf_event_attr attr)
{
	return try_open_on(attr, 0, -1);
}

static void probe_features(struct plan *plan)
{
	struct perf_event_attr build_ids = dummy_attr();
	struct perf_event_attr cgroup_ids = dummy_attr();
	struct perf_event_attr lost_counts = dummy_attr();
	struct perf_event_attr inherited_reads = dummy_attr();

	build_ids.build_id = 1;
	cgroup_ids.sample_type |= PERF_SAMPLE_CGROUP;
	lost_counts.read_format = PERF_FORMAT_LOST;
	inherited_reads.inherit = 1;
	inherited_reads.sample_type |= PERF_SAMPLE_READ;
	plan->has_build_ids = try_open(build_ids) == 0;
	plan->has_cgroup_ids = try_open(cgroup_ids) == 0;
	plan->has_lost_counts = try_open(lost_counts) == 0;
	plan->has_inherited_reads = try_open(inherited_reads) == 0;
}

static void set_rate(const struct plan *plan, struct counter_request *request, bool is_member)
{
	const struct sampler_options *options = plan->options;
	/* A member that is only read never uses its rate. */
	const struct logger *logger = is_member ? NULL : options->logger;
	struct perf_event_attr *attr = &request->info.attr;
	uint64_t highest = file_read_number("/proc/sys/kernel/perf_event_max_sample_rate", 100000);

	if (!attr->sample_period) {
		attr->freq = !options->period;
		attr->sample_period = options->period ?: options->frequency ?: DEFAULT_FREQUENCY;
	}
	if (attr->freq && attr->sample_freq > highest) {
		if (attr->sample_freq != FREQUENCY_HIGHEST)
			log_warning(logger,
				    "sampling %s at %" PRIu64 " Hz, not %" PRIu64
				    ": raise kernel.perf_event_max_sample_rate for more",
				    request->info.name, highest, (uint64_t)attr->sample_freq);
		attr->sample_freq = highest;
	}
	if (counter_is_clock(attr) && attr->freq)
		attr->sample_freq = min_u64(attr->sample_freq, SECOND / SHORTEST_CLOCK_PERIOD);
	if (counter_is_clock(attr) && !attr->freq && attr->sample_period < SHORTEST_CLOCK_PERIOD) {
		log_warning(logger, "sampling %s every %d ns, the shortest period it has",
			    request->info.name, SHORTEST_CLOCK_PERIOD);
		attr->sample_period = SHORTEST_CLOCK_PERIOD;
	}
	if (options->wants_data_addresses)
		attr->sample_type |= PERF_SAMPLE_ADDR;
}

static bool is_refusal(int code)
{
	return code == EACCES || code == EPERM;
}

/* Lowers the precision, and gives up the kernel, as far as needed. Returns the last errno. */
static int relax(struct counter_request *request, bool is_member)
{
	struct perf_event_attr *attr = &request->info.attr;
	const char *cpus = request->encodings[0].cpus;
	int cpu = cpus ? (int)strtol(cpus, NULL, 10) : sched_getcpu();

	for (;;) {
		struct perf_event_attr probe = *attr;

		if (is_member)
			probe.sample_period = probe.freq = probe.precise_ip = 0;
		int code = try_open_on(probe, 0, cpu);

		/* Some PMUs, such as AMD's for precise events, serve only whole CPUs. */
		if (code == EINVAL && try_open_on(probe, -1, cpu) == 0)
			code = 0;

		if (is_refusal(code) && !attr->exclude_kernel && !request->has_privilege_modifier)
			attr->exclude_kernel = attr->exclude_hv = 1;
		else if (code && !is_refusal(code) && attr->precise_ip)
			attr->precise_ip--;
		else if (code == EOPNOTSUPP && !attr->exclude_guest) /* Apple's PMU insists */
			attr->exclude_guest = 1;
		else
			return code;
	}
}

static struct error *mark_user_only(struct plan *plan, struct counter_info *info)
{
	char name[512];
	const char *colon = strrchr(info->name, ':');
	bool has_modifiers = colon && colon[strspn(colon + 1, "pPSGH") + 1] == '\0';
	bool ends_in_terms = info->name[strlen(info->name) - 1] == '/';

	snprintf(name, sizeof(name), "%s%su", info->name,
		 has_modifiers || ends_in_terms ? "" : ":");
	info->name = intern_copy(&plan->counters.strings, name);
	return info->name ? NULL : error_no_memory();
}

static struct error *settle_counter(struct plan *plan, uint32_t counter, bool *is_user_only)
{
	struct counter_request *request = &plan->counters.requests.items[counter];
	struct perf_event_attr *attr = &request->info.attr;
	bool is_member = !counter_samples(plan, counter);

	set_rate(plan, request, is_member);
	if (request->wants_best_precision)
		attr->precise_ip = 3;

	struct counter_request asked = *request;
	int code = relax(request, is_member);

	if (code) {
		struct error *error = counter_open_error(&asked, code, false);

		error->code = code;
		return error;
	}
	if (attr->precise_ip < asked.info.attr.precise_ip && !request->wants_best_precision)
		log_warning(plan->options->logger,
			    "%s opens only at precise level %d here, so samples may skid",
			    request->info.name, (int)attr->precise_ip);
	if (attr->exclude_kernel == asked.info.attr.exclude_kernel)
		return NULL;
	*is_user_only = true;
	return mark_user_only(plan, &request->info);
}

static struct error *settle_counters(struct plan *plan, const char *events)
{
	bool is_user_only = false;

	plan->counters.requests.count = 0;
	TRY(counter_list_parse(&plan->counters, events));
	if (plan->counters.requests.count >= MAX_COUNTERS)
		return error_create("a recording holds at most %d events", MAX_COUNTERS - 1);
	for (uint32_t i = 0; i < plan->counters.requests.count; i++)
		TRY(settle_counter(plan, i, &is_user_only));
	if (is_user_only)
		log_warning(
			plan->options->logger,
			"sampling user space only: kernel.perf_event_paranoid is %ld; for kernel "
			"frames run as root or set it to 1",
			file_read_number("/proc/sys/kernel/perf_event_paranoid", 2));
	return NULL;
}

static struct error *settle_default_counter(struct plan *plan)
{
	struct error *error = settle_counters(plan, "cycles");

	if (!error || is_refusal(error->code))
		return error;
	error_destroy(error);
	TRY(settle_counters(plan, "cpu-clock"));
	log_warning(plan->options->logger,
		    "this machine has no cycle counter that can sample, so using cpu-clock");
	return NULL;
}

static struct error *check_selection(const struct selection *selection)
{
	CLEANUP(vector_deinit) int_vector online = {};

	vector_for_each(pid, &selection->pids) {
		int process = procfs_process_of(*pid);

		if (!process)
			return error_create("there is no process %d; check the pid with ps", *pid);
		if (process != *pid)
			return error_create("%d is a thread of process %d; use -t %d or -p %d",
					    *pid, process, *pid, process);
	}
	vector_for_each(tid, &selection->tids) {
		if (!procfs_process_of(*tid))
			return error_create("there is no thread %d; check the id with ps -eL",
					    *tid);
	}
	TRY(cpu_list_read("online", &online));
	vector_for_each(cpu, &selection->cpus) {
		if (!int_vector_has(&online, *cpu))
			return error_create("CPU %d is not online; lscpu lists those that are",
					    *cpu);
	}
	return NULL;
}

struct error *plan_init(struct plan *plan, const struct sampler_options *options)
{
	*plan = (struct plan){
		.options = options,
		.max_stack = options->max_stack ?: DEFAULT_MAX_STACK,
		.cgroup_fd = -1,
	};
	TRY(check_selection(&options->selection));
	if (options->selection.cgroup)
		TRY(cgroup_open(options->selection.cgroup, &plan->cgroup_fd));
	probe_features(plan);
	return options->events ? settle_counters(plan, options->events)
			       : settle_default_counter(plan);
}

void plan_deinit(struct plan *plan)
{
	counter_list_deinit(&plan->counters);
	close_pointer(&plan->cgroup_fd);
}

/* Samples a second on a busy CPU. A counter with a fixed period could be doing anything. */
static uint64_t expected_rate(const struct plan *plan)
{
	uint64_t rate = plan->options->wants_off_cpu ? 4000 : 0;

	for (uint32_t i = 0; i < plan->counters.requests.count; i++) {
		const struct perf_event_attr *attr = &plan->counters.requests.items[i].info.attr;

		if (!counter_samples(plan, i))
			continue;
		if (attr->freq)
			rate += attr->sample_freq;
		else
			rate += counter_is_clock(attr) ? SECOND / attr->sample_period : 10000;
	}
	return rate;
}

void plan_choose_back_end(struct plan *plan, bool uses_bpf)
{
	const struct sampler_options *options = plan->options;
	bool copies_all = !uses_bpf && options->unwind != UNWIND_FRAME_POINTERS;
	/* Room for some tens of milliseconds in which every sample has a stack copy. */
	uint64_t wanted = expected_rate(plan) * (copies_all ? 4 * KIB : KIB);
	uint64_t largest = copies_all ? 16 * MIB : 4 * MIB;

	plan->uses_bpf = uses_bpf;
	plan->is_cpu_wide = uses_bpf || !selection_has_tasks(&options->selection);
	plan->side_band_ring_size = options->is_background ? 256 * KIB : 512 * KIB;
	plan->sample_ring_size = copies_all ? MIB : 256 * KIB;
	while (plan->sample_ring_size < min_u64(wanted, largest))
		plan->sample_ring_size *= 2;
	if (options->ring_pages)
		plan->sample_ring_size = (uint64_t)options->ring_pages * getpagesize();
}

bool plan_shrink_rings(struct plan *plan)
{
	uint64_t *larger = plan->sample_ring_size >= plan->side_band_ring_size * 4
				   ? &plan->sample_ring_size
				   : &plan->side_band_ring_size;

	if (*larger <= (uint64_t)getpagesize())
		larger = &plan->sample_ring_size;
	if (*larger <= (uint64_t)getpagesize())
		return false;
	*larger /= 2;
	return true;
}
