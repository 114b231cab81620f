#include "sampler/plan.h"

#include <errno.h>
#include <inttypes.h>

#include "bpf/abi/byte_sampler.h"
#include "common/clock.h"
#include "common/file.h"
#include "events/kernel.h"

#include "events/record.h"
#include "sampler/cgroup.h"
#include "sampler/cpu_list.h"
#include "target/procfs.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
/* A record holds 64 KiB. This leaves room for the registers and the kernel's frames. */
#define LONGEST_COPY (62 * KIB)
#define KERNEL_FRAMES 127
#define SMALL_SIDE_BAND (32 * KIB)
#define AMPLE_SAMPLE_RING (512 * KIB)
#define SHORTEST_CLOCK_PERIOD 10000 /* the kernel's floor, which it applies silently */

/* The kernel has a feature if it opens an event with these fields. */
static const struct perf_event_attr feature_probes[FEATURE_COUNT] = {
	/* Linux 5.7, commit 96aaab686505. It needs CONFIG_CGROUP_PERF. */
	[FEATURE_CGROUP_IDS] = { .sample_type = PERF_SAMPLE_CGROUP },
	/* Linux 6.0, commit 119a784c8127 ("perf/core: Add a new read format to get a ..."). */
	[FEATURE_LOST_COUNTS] = { .read_format = PERF_FORMAT_LOST },
	/* Linux 6.12, commit 7e8b255650fc ("perf: Support PERF_SAMPLE_READ with inherit"). */
	[FEATURE_INHERITED_READS] = { .inherit = 1, .sample_type = PERF_SAMPLE_READ },
};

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

const struct counter_info *plan_find(const struct plan *plan, enum counter_kind kind)
{
	vector_for_each(request, &plan->counters.requests) {
		if (request->info.kind == kind)
			return &request->info;
	}
	return NULL;
}

bool plan_has_traces(const struct plan *plan, bool only_probes)
{
	vector_for_each(request, &plan->counters.requests) {
		if (only_probes ? request->probe : request->info.trace_format != NULL)
			return true;
	}
	return false;
}

static struct perf_event_attr with_identity(struct perf_event_attr attr)
{
	attr.sample_type |= SAMPLE_IDENTITY;
	attr.sample_id_all = 1;
	attr.use_clockid = 1;
	attr.clockid = CLOCK_MONOTONIC;
	return attr;
}

/* An event that counts nothing, with the other fields of `attr`. */
static struct perf_event_attr as_dummy(struct perf_event_attr attr)
{
	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_DUMMY;
	attr.sample_period = attr.exclude_kernel = attr.exclude_hv = 1;
	return with_identity(attr);
}

struct perf_event_attr plan_ring_attr(bool is_for_bpf, uint64_t size)
{
	struct perf_event_attr attr =
		as_dummy((struct perf_event_attr){ .watermark = 1, .wakeup_watermark = size / 4 });

	if (is_for_bpf) {
		attr.config = PERF_COUNT_SW_BPF_OUTPUT;
		attr.sample_type = PERF_SAMPLE_RAW;
		attr.sample_id_all = 0;
	}
	return attr;
}

struct perf_event_attr plan_side_band_attr(const struct plan *plan)
{
	struct perf_event_attr attr = as_dummy((struct perf_event_attr){});

	/*
	 * Not `build_id`. Since commit 88a16a130933 ("perf: Add build id data in mmap2 event"), the
	 * kernel leaves its flag set in the records that it then writes for other profilers. They
	 * read a device number as a build-id's size, which crashes perf.
	 */
	attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
	attr.cgroup = plan->has[FEATURE_CGROUP_IDS];
	attr.ksymbol = plan->is_cpu_wide;
	attr.inherit = !plan->is_cpu_wide;
	return attr;
}

uint32_t plan_stack_size(const struct plan *plan)
{
	if (plan->uses_bpf || plan->options->unwind == UNWIND_FRAME_POINTERS)
		return 0;
	/* Each sample takes all of it in the ring, however short its stack is. */
	return min_u64(LONGEST_COPY, plan->sample_ring_size / 16);
}

/* Without BPF, the kernel writes the samples. */
static void request_kernel_samples(const struct plan *plan, bool is_read,
				   struct perf_event_attr *attr)
{
	attr->sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN;
	/* Some kernels refuse an ordinary user the kernel's callchain, even on a user-only event.
	 */
	attr->exclude_callchain_kernel = attr->exclude_kernel;
	/* With PERF_SAMPLE_PERIOD, a software event ignores a fixed period and samples each time.
	 */
	if (attr->freq || (attr->type == PERF_TYPE_TRACEPOINT && attr->sample_period == 1))
		attr->sample_type |= PERF_SAMPLE_PERIOD;
	if (plan->has[FEATURE_CGROUP_IDS])
		attr->sample_type |= PERF_SAMPLE_CGROUP;
	if (is_read)
		attr->sample_type |= PERF_SAMPLE_READ;
	if (!plan_stack_size(plan))
		return;
	attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr->sample_regs_user = perf_record_register_mask(ARCH_HOST);
	attr->sample_stack_user = plan_stack_size(plan);
	attr->exclude_callchain_user = !(plan->has_ibs && attr->precise_ip);
	attr->sample_max_stack = min_u64(
		KERNEL_FRAMES, file_read_number("/proc/sys/kernel/perf_event_max_stack", 0));
}

struct perf_event_attr plan_counter_attr(const struct plan *plan, uint32_t counter)
{
	const struct counter_info *info = plan_counter(plan, counter);
	const struct selection *selection = &plan->options->selection;
	struct perf_event_attr attr = with_identity(info->attr);

	attr.disabled = info->leader == counter;
	if (attr.freq)
		attr.sample_freq = min_u64(attr.sample_freq, kernel_highest_rate());
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	if (!plan->is_cpu_wide) {
		attr.inherit = !selection->tids.count &&
			       (!info->is_read || plan->has[FEATURE_INHERITED_READS]);
		attr.enable_on_exec =
			attr.disabled && selection->launched_pid && !plan->options->starts_paused;
	}
	if (!counter_samples(plan, counter)) {
		attr.freq = 0;
		attr.sample_period = 0;
		attr.precise_ip = 0;
		attr.sample_type &= ~PERF_SAMPLE_BRANCH_STACK;
	} else if (!plan->uses_bpf) {
		request_kernel_samples(plan, info->is_read, &attr);
		attr.read_format |= info->is_read ? PERF_FORMAT_GROUP | PERF_FORMAT_ID : 0;
		attr.read_format |=
			plan->has[FEATURE_LOST_COUNTS] && !info->is_read ? PERF_FORMAT_LOST : 0;
	} else if (attr.precise_ip) {
		/* Without this, attaching a program that calls bpf_get_stack() gives EPROTO. */
		attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
	}
	return attr;
}

static void set_rate(const struct plan *plan, struct counter_request *request, bool is_member)
{
	const struct sampler_options *options = plan->options;
	/* A member that is only read never uses its rate. */
	const struct logger *logger = is_member ? NULL : options->logger;
	struct perf_event_attr *attr = &request->info.attr;
	uint64_t highest = plan->highest_rate;

	if (!attr->sample_period &&
	    (request->info.trace_format || attr->type == PERF_TYPE_BREAKPOINT))
		attr->sample_period = options->period ?: 1;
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
}

static void choose_fields(const struct plan *plan, struct counter_info *info, bool is_member)
{
	const struct sampler_options *options = plan->options;
	struct perf_event_attr *attr = &info->attr;

	attr->sample_type |= plan->memory_fields |
			     (options->wants_data_addresses ? PERF_SAMPLE_ADDR : 0) |
			     (info->trace_format ? PERF_SAMPLE_RAW : 0);
	if (options->branch_filter && !is_member) {
		attr->sample_type |= PERF_SAMPLE_BRANCH_STACK;
		attr->branch_sample_type = options->branch_filter;
	}
}

static struct error *check_trace(const struct plan *plan, uint32_t counter)
{
	const struct counter_info *info = plan_counter(plan, counter);

	if (info->attr.freq)
		return error_create("%s takes a period, not a frequency", info->name);
	if (info->leader != counter || (counter + 1 < plan->counters.requests.count &&
					plan_counter(plan, counter + 1)->leader == counter))
		return error_create("%s cannot be part of a group; list it beside the group",
				    info->name);
	return NULL;
}

static void warn_about_encodings(const struct plan *plan, const struct counter_request *asked,
				 const struct counter_request *request)
{
	if (request->encoding_count < asked->encoding_count)
		log_warning(plan->options->logger,
			    "not every kind of core has %s, so it is sampled only on CPUs %s%s",
			    request->info.name, request->encodings[0].cpus ?: "",
			    request->encoding_count > 1 ? " and others" : "");
}

static void warn_about_precision(const struct plan *plan, const struct counter_request *request,
				 unsigned int asked)
{
	if (request->info.attr.precise_ip < asked && !request->wants_best_precision)
		log_warning(plan->options->logger,
			    "%s opens only at precise level %d here, so samples may skid",
			    request->info.name, (int)request->info.attr.precise_ip);
}

static void relax_group(struct plan *plan, uint32_t leader)
{
	struct counter_request *requests = &plan->counters.requests.items[leader];
	unsigned int asked = requests->info.attr.precise_ip;
	size_t count = 1;

	while (leader + count < plan->counters.requests.count &&
	       requests[count].info.leader == leader)
		count++;
	if (count > 1)
		counter_relax_group(requests, count);
	warn_about_precision(plan, requests, asked);
}

static struct error *choose_counter(struct plan *plan, uint32_t counter, bool *is_user_only)
{
	struct counter_request *request = &plan->counters.requests.items[counter];
	struct perf_event_attr *attr = &request->info.attr;
	bool is_member = !counter_samples(plan, counter);

	if (request->info.kind != COUNTER_PERF_EVENT) {
		if (!attr->sample_period)
			attr->sample_period =
				request->info.unit == UNIT_BYTES
					? plan->options->period ?: DEFAULT_ALLOCATION_PERIOD
					: 1;
		return NULL;
	}
	set_rate(plan, request, is_member);
	choose_fields(plan, &request->info, is_member);

	/* The filter comes first, so it has to see every hit. */
	if (request->filter) {
		request->filtered_period = attr->sample_period;
		attr->sample_period = 1;
	}
	/* Closing a tracepoint takes tens of milliseconds, so it is not opened just to try. */
	if (request->info.trace_format)
		return check_trace(plan, counter);
	if (request->wants_best_precision)
		attr->precise_ip = 3;

	struct counter_request asked = *request;
	int code = counter_relax(request, !is_member, 0);

	if (code)
		return counter_open_error(&asked, code, false);
	warn_about_encodings(plan, &asked, request);
	warn_about_precision(plan, request, asked.info.attr.precise_ip);
	if (attr->exclude_kernel == asked.info.attr.exclude_kernel)
		return NULL;
	*is_user_only = true;
	return counter_list_mark_user_only(&plan->counters, &request->info);
}

static struct error *choose_counters(struct plan *plan, const char *events)
{
	bool is_user_only = false;

	plan->counters.requests.count = 0;
	TRY(counter_list_parse(&plan->counters, events));
	if (plan->counters.requests.count + plan->options->wants_off_cpu > MAX_COUNTERS)
		return error_create("a recording has at most %d events, and --off-cpu is one",
				    MAX_COUNTERS);
	vector_for_each(request, &plan->counters.requests) {
		bool is_precise = request->info.attr.precise_ip || request->wants_best_precision;

		if (plan->options->wants_weights ||
		    (plan->options->wants_data_addresses && is_precise))
			plan->memory_fields = PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC;
	}
	for (uint32_t i = 0; i < plan->counters.requests.count; i++)
		TRY(choose_counter(plan, i, &is_user_only));
	for (uint32_t i = 0; i < plan->counters.requests.count; i++)
		relax_group(plan, i);
	if (is_user_only)
		log_warning(
			plan->options->logger,
			"sampling user space only: kernel.perf_event_paranoid is %ld; for kernel "
			"frames run as root or set it to 1",
			file_read_number("/proc/sys/kernel/perf_event_paranoid", 2));
	return NULL;
}

static struct error *choose_default_counter(struct plan *plan)
{
	struct error *error = choose_counters(plan, "cycles");

	if (!error || plan->options->branch_filter || error->code == EACCES || error->code == EPERM)
		return error;
	error_destroy(error);
	TRY(choose_counters(plan, "cpu-clock"));
	log_warning(plan->options->logger,
		    "this machine has no cycle counter that can sample, so using cpu-clock");
	return NULL;
}

struct error *selection_check(const struct selection *selection)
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

static bool has_pmu(const char *name)
{
	char type[16];

	return file_read_line(type, sizeof(type), "%s/%s/type", kernel_pmu_folder(), name);
}

struct error *plan_init(struct plan *plan, const struct sampler_options *options)
{
	*plan = (struct plan){
		.options = options,
		.max_stack = options->max_stack ?: DEFAULT_MAX_STACK,
		.cgroup_fd = -1,
		.has_ibs = has_pmu("ibs_op"),
		.highest_rate = kernel_highest_rate(),
	};
	if (procfs_clock_offset(getpid()))
		return error_create("mixprof is in a time namespace, whose clock differs from that "
				    "of the kernel's samples; run it outside");
	TRY(selection_check(&options->selection));
	if (options->selection.cgroup)
		TRY(cgroup_open(options->selection.cgroup, &plan->cgroup_fd));
	for (size_t i = 0; i < FEATURE_COUNT; i++)
		plan->has[i] = try_perf_event(as_dummy(feature_probes[i]), 0, -1) == 0;
	return options->events ? choose_counters(plan, options->events)
			       : choose_default_counter(plan);
}

void plan_deinit(struct plan *plan)
{
	counter_list_deinit(&plan->counters);
	close_pointer(&plan->cgroup_fd);
}

/* Samples a second on a busy CPU. A counter with a fixed period could be doing anything. */
static uint64_t expected_rate(const struct plan *plan)
{
	uint64_t rate =
		plan->options->wants_off_cpu || plan_has_calls(plan) || plan_has_traces(plan, false)
			? 4000
			: 0;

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
	plan->side_band_ring_size = sampler_tuning(options)->side_band_ring_size;
	plan->sample_ring_size = copies_all ? MIB : 256 * KIB;
	while (plan->sample_ring_size < min_u64(wanted, largest))
		plan->sample_ring_size *= 2;
	if (options->ring_pages) {
		plan->sample_ring_size = (uint64_t)options->ring_pages * getpagesize();
		plan->side_band_ring_size =
			max_u64(plan->side_band_ring_size, plan->sample_ring_size / 4);
	}
}

bool plan_shrink_rings(struct plan *plan)
{
	/* Stack copies need the room more, so the side band gives way first. */
	bool spares_samples = plan->sample_ring_size <= AMPLE_SAMPLE_RING &&
			      plan->side_band_ring_size > SMALL_SIDE_BAND;
	uint64_t *larger =
		plan->sample_ring_size >= plan->side_band_ring_size * 4 && !spares_samples
			? &plan->sample_ring_size
			: &plan->side_band_ring_size;

	if (*larger <= (uint64_t)getpagesize())
		larger = &plan->sample_ring_size;
	if (*larger <= (uint64_t)getpagesize())
		return false;
	*larger /= 2;
	return true;
}
