/* Plays an Alder Lake, a Zen 4 and 256 CPUs, as the kernel's source says that they answer. */
#include <errno.h>
#include <fcntl.h>

#include "events/kernel.h"
#include "sampler/counter_totals.h"
#include "sampler/decoder.h"
#include "tests/unit/fake_sysfs.h"
#include "tests/unit/unit.h"

#define ATOM_TYPE 10
#define FIRST_ATOM 16
#define CPU_COUNT 24

struct played {
	struct machine machine;
	int (*refusal)(const struct perf_event_attr *attr, int cpu, int group_fd);
	long highest_rate;
	bool has_precise_leader;
	struct sampler_options options;
	struct logger logger;
	struct buffer said; /* warnings and notices */
	struct plan plan;
	struct event_set events;
	struct counter_totals totals;
	struct sink sink;
};

static struct played *playing;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
typeof(kernel_open_event) __real_kernel_open_event, __wrap_kernel_open_event;
typeof(kernel_highest_rate) __real_kernel_highest_rate, __wrap_kernel_highest_rate;
typeof(kernel_pmu_folder) __real_kernel_pmu_folder, __wrap_kernel_pmu_folder;

int __wrap_kernel_open_event(const struct perf_event_attr *attr, int pid, int cpu, int group_fd,
			     unsigned long flags)
{
	if (!playing)
		return __real_kernel_open_event(attr, pid, cpu, group_fd, flags);
	errno = playing->refusal(attr, cpu, group_fd);
	return errno ? -1 : open("/dev/null", O_RDONLY | O_CLOEXEC);
}

long __wrap_kernel_highest_rate(void)
{
	return playing ? playing->highest_rate : __real_kernel_highest_rate();
}

const char *__wrap_kernel_pmu_folder(void)
{
	return playing ? playing->machine.folder : __real_kernel_pmu_folder();
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* The small cores lack L1D read misses and the top precise level, and the large ones L1I reads. */
static int refuse_as_alder_lake(const struct perf_event_attr *attr, int cpu, int group_fd)
{
	bool is_atom = cpu >= FIRST_ATOM;
	uint32_t lacking = is_atom ? PERF_COUNT_HW_CACHE_L1D | PERF_COUNT_HW_CACHE_RESULT_MISS << 16
				   : PERF_COUNT_HW_CACHE_L1I;

	(void)group_fd;
	if (attr->type == PERF_TYPE_HW_CACHE && (uint32_t)attr->config == lacking)
		return ENOENT;
	return is_atom && attr->precise_ip == 3 ? EOPNOTSUPP : 0;
}

/* A precise event goes to IBS, which no group can share with the core's PMU. */
static int refuse_as_zen_4(const struct perf_event_attr *attr, int cpu, int group_fd)
{
	(void)cpu;
	if (group_fd < 0)
		playing->has_precise_leader = attr->precise_ip;
	if (attr->precise_ip == 3)
		return EOPNOTSUPP;
	return group_fd >= 0 && playing->has_precise_leader != !!attr->precise_ip ? EINVAL : 0;
}

static void note_warning(void *context, const char *message)
{
	buffer_printf(context, "%s\n", message);
}

static struct error *note_notice(struct sink *sink, struct event *event)
{
	if (event->kind == EVENT_NOTICE)
		note_warning(&container_of(sink, struct played, sink)->said, event->notice);
	return NULL;
}

static struct error *played_init(struct played *played, const char *const *pmus, const char *events)
{
	machine_init(&played->machine, pmus);
	played->refusal = pmus == amd ? refuse_as_zen_4 : refuse_as_alder_lake;
	played->highest_rate = 100000;
	played->logger = (struct logger){ note_warning, &played->said };
	played->options = (struct sampler_options){ .logger = &played->logger, .events = events };
	played->sink = SINK(NULL, .consume = note_notice);
	played->events.plan = &played->plan;
	played->totals.events = &played->events;
	buffer_printf(&played->said, "%s", "");
	playing = played;
	return plan_init(&played->plan, &played->options);
}

static void played_deinit(struct played *played)
{
	event_set_deinit(&played->events);
	plan_deinit(&played->plan);
	machine_deinit(&played->machine);
	buffer_deinit(&played->said);
	playing = NULL;
}

#define PLAY(name, pmus, events)                                                                   \
	CLEANUP(played_deinit) struct played name = {};                                            \
	REQUIRE_OK(played_init(&(name), pmus, events))

static bool has_said(const struct played *played, const char *text)
{
	return strstr((const char *)played->said.data, text);
}

/* Gives a CPU the first counter, if it has it, and a first reading. Times are in milliseconds. */
static void add_cpu(struct played *played, int cpu, uint64_t enabled, uint64_t running)
{
	const struct counter_request *request = played->plan.counters.requests.items;
	const struct counter_encoding *encoding = plan_encoding(request, cpu);
	uint64_t reading[] = { 0, enabled * MILLISECOND, running * MILLISECOND };
	struct cpu_events *events = malloc(sizeof(*events));
	int ends[2];

	if (!events || !vector_push(&played->events.cpus, events))
		abort();
	*events = (struct cpu_events){ &played->plan, .cpu = cpu, .samples.fd = -1,
				       .side_band.fd = -1 };
	if (!encoding)
		return;
	REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
	/* An event in the error state reads as empty. */
	CU_ASSERT(!enabled || write(ends[1], reading, sizeof(reading)) == sizeof(reading));
	close(ends[1]);
	REQUIRE(vector_push(
		&events->counters,
		(struct open_counter){ ends[0], -1, 0, encoding - request->encodings }));
}

static uint64_t scaled_period(struct played *played, int cpu)
{
	struct event event = { EVENT_SAMPLE, .cpu = cpu, .sample.period = 1000 };

	counter_totals_apply(&played->totals, &event, NULL);
	return event.sample.period;
}

TEST(registers_that_the_kernel_is_still_saving_are_distrusted)
{
	const uint64_t saved = 0xffffc90000013f58;

	SKIP_UNLESS(ON_X86_64);
	CU_ASSERT(is_in_kernel_entry(0x7ffc00001000, saved));
	CU_ASSERT(is_in_kernel_entry(0xfffffe0000002f80, saved));
	CU_ASSERT(is_in_kernel_entry(saved + 168, saved) && is_in_kernel_entry(saved + 8, saved));
	CU_ASSERT(!is_in_kernel_entry(saved, saved) && !is_in_kernel_entry(saved - 512, saved));
	CU_ASSERT(!is_in_kernel_entry(0xffffc90000003f00, saved)); /* an interrupt's stack */
}

TEST(an_event_is_opened_on_the_kinds_of_core_that_have_it)
{
	PLAY(played, intel_hybrid, "L1-dcache-load-misses,L1-icache-loads,cycles:P");
	const struct counter_request *requests = played.plan.counters.requests.items;

	CU_ASSERT(plan_encoding(&requests[0], 0) && !plan_encoding(&requests[0], FIRST_ATOM));
	CU_ASSERT(!plan_encoding(&requests[1], 0) && plan_encoding(&requests[1], FIRST_ATOM));
	CU_ASSERT_EQUAL(requests[1].info.attr.config >> 32, ATOM_TYPE);
	CU_ASSERT(has_said(&played, "L1-icache-loads, so it is sampled only on CPUs 16-23"));
	CU_ASSERT(requests[2].info.attr.precise_ip == 3 &&
		  !requests[2].encodings[0].lost_precision &&
		  requests[2].encodings[1].lost_precision == 1);
}

TEST(a_group_that_never_fits_beside_the_watchdog_is_told_of)
{
	for (uint64_t enabled = 0; enabled <= 1000; enabled += 1000) {
		PLAY(played, amd, "{cycles,r1,r2,r3,r4,r5}:S");

		plan_choose_back_end(&played.plan, true);
		add_cpu(&played, 0, enabled, 0);
		REQUIRE_OK(counter_totals_send_counters(&played.totals, 0, false, &played.sink));
		CU_ASSERT(has_said(&played, "cycles gets no time") &&
			  has_said(&played, "nmi_watchdog"));
	}
}

TEST(an_ordinary_users_rings_hold_sixteen_copies_on_many_cpus)
{
	for (uint64_t cpus = 64; cpus <= 256; cpus *= 2) {
		PLAY(played, amd, "cycles");
		struct plan *plan = &played.plan;

		plan_choose_back_end(plan, false);
		/* perf_event_mlock_kb for each CPU, and RLIMIT_MEMLOCK once. A ring has a page
		 * more. */
		while (cpus * (plan->sample_ring_size + plan->side_band_ring_size + 8192) >
		       cpus * (516 << 10) + (8 << 20))
			REQUIRE(plan_shrink_rings(plan));
		CU_ASSERT(plan->sample_ring_size >= 16 * (uint64_t)plan_stack_size(plan));
		CU_ASSERT(plan->sample_ring_size >= (cpus < 256 ? 512U : 256U) << 10);
	}
}

TEST(time_on_another_kind_of_core_is_not_multiplexing)
{
	int pid = getpid();

	PLAY(played, intel_hybrid, "cpu_core/cycles/");
	played.options.selection.pids = (int_vector){ &pid, 1 };
	plan_choose_back_end(&played.plan, false);
	for (int cpu = 0; cpu < CPU_COUNT; cpu++)
		add_cpu(&played, cpu, 1000, cpu ? 0 : 500);
	REQUIRE_OK(counter_totals_send_counters(&played.totals, 0, false, &played.sink));
	CU_ASSERT_EQUAL(scaled_period(&played, 0), 1000);
}

TEST(each_kind_of_core_has_a_scale_of_its_own)
{
	PLAY(played, intel_hybrid, "cycles");
	plan_choose_back_end(&played.plan, true);
	for (int cpu = 0; cpu < CPU_COUNT; cpu++)
		add_cpu(&played, cpu, 1000, cpu < FIRST_ATOM ? 1000 : 500);
	REQUIRE_OK(counter_totals_send_counters(&played.totals, 0, false, &played.sink));
	CU_ASSERT(scaled_period(&played, 0) == 1000 && scaled_period(&played, FIRST_ATOM) == 2000);
}

TEST(a_precise_leader_gives_way_to_its_group_on_amd)
{
	PLAY(played, amd, "{cycles:P,instructions}:S,cycles:P");
	CU_ASSERT_EQUAL(plan_counter(&played.plan, 0)->attr.precise_ip, 0);
	CU_ASSERT_EQUAL(plan_counter(&played.plan, 2)->attr.precise_ip, 2);
}

TEST(a_rate_that_the_kernel_lowers_is_followed_and_told)
{
	PLAY(played, amd, "cycles/freq=5000/");
	plan_choose_back_end(&played.plan, true);
	played.highest_rate = 2000;
	CU_ASSERT_EQUAL(plan_counter_attr(&played.plan, 0).sample_freq, 2000);
	REQUIRE_OK(counter_totals_send_counters(&played.totals, 0, true, &played.sink));
	CU_ASSERT(has_said(&played, "perf_event_max_sample_rate from 100000 to 2000"));
}

struct x86_sample {
	uint64_t address;
	uint64_t chain[2];
	uint64_t abi;
	uint64_t registers[17]; /* in perf's order */
};

static struct error *decode(struct played *played, struct decoder *decoder,
			    struct x86_sample fields, struct event *event)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	struct perf_event_header header = { PERF_RECORD_SAMPLE, (int64_t)fields.address < 0
									? PERF_RECORD_MISC_KERNEL
									: PERF_RECORD_MISC_USER };
	/* The id, the address, the task, the time, the CPU and the period. */
	uint64_t start[] = { 0, fields.address, 7, 1, 0, 1, ARRAY_SIZE(fields.chain) };
	uint64_t stack_and_cgroup[] = { 8, 0, 8, 0 };
	bool is_event;

	decoder_init(decoder, &played->events);
	buffer_append(&bytes, &(struct batch_record){ .content = RING_KERNEL_SAMPLES },
		      sizeof(struct batch_record));
	buffer_append(&bytes, &header, sizeof(header));
	/* With BPF the attr lists fewer fields, so the callchain's length comes sooner. */
	if (played->plan.uses_bpf)
		memset(start + 3, 0, sizeof(start) - 3 * sizeof(*start));
	buffer_append(&bytes, start, sizeof(start));
	buffer_append(&bytes, fields.chain, sizeof(fields.chain));
	buffer_u64(&bytes, fields.abi);
	buffer_append(&bytes, fields.registers, fields.abi ? sizeof(fields.registers) : 0);
	buffer_append(&bytes, stack_and_cgroup, sizeof(stack_and_cgroup));
	buffer_u64(&bytes, 0);
	TRY_ALLOC(!bytes.failed);
	header.size = bytes.size - sizeof(struct batch_record);
	memcpy(bytes.data + sizeof(struct batch_record), &header, sizeof(header));
	return decoder_decode(decoder, (const void *)bytes.data, event, &is_event);
}

#define KERNEL_ADDRESS 0xffffffff81000080
#define DECODER(name) CLEANUP(decoder_deinit) struct decoder name = {}

TEST(a_sample_whose_registers_the_kernel_withholds_is_marked)
{
	SKIP_UNLESS(ON_X86_64);
	PLAY(played, intel_hybrid, "cycles");
	DECODER(decoder);
	struct event event = {};

	plan_choose_back_end(&played.plan, false);
	REQUIRE_OK(decode(
		&played, &decoder,
		(struct x86_sample){ KERNEL_ADDRESS, { PERF_CONTEXT_KERNEL, KERNEL_ADDRESS } },
		&event));
	CU_ASSERT(event.kind == EVENT_SAMPLE && event.sample.truncation == TRUNCATION_ENTRY);
}

TEST(registers_that_an_nmi_could_not_get_are_unknown)
{
	SKIP_UNLESS(ON_X86_64);
	PLAY(played, intel_hybrid, "cycles");
	DECODER(decoder);
	struct x86_sample fields = { KERNEL_ADDRESS,
				     { PERF_CONTEXT_KERNEL, KERNEL_ADDRESS },
				     PERF_SAMPLE_REGS_ABI_64,
				     { [1] = -1, [13] = -1, -1, -1, -1 } };
	struct event event = {};

	plan_choose_back_end(&played.plan, false);
	REQUIRE_OK(decode(&played, &decoder, fields, &event));
	REQUIRE(event.sample.copy);
	CU_ASSERT_EQUAL(event.sample.copy->known_registers, 0x10ff7);
}

TEST(a_precise_sample_on_amd_is_unwound_from_the_interrupts_pc)
{
	SKIP_UNLESS(ON_X86_64);
	PLAY(played, amd, "cycles:pp");
	DECODER(decoder);
	struct x86_sample fields = {
		0x1000, { PERF_CONTEXT_USER, 0x2000 }, PERF_SAMPLE_REGS_ABI_64, { [8] = 0x1000 }
	};
	struct event event = {};

	plan_choose_back_end(&played.plan, false);
	CU_ASSERT(!plan_counter_attr(&played.plan, 0).exclude_callchain_user);
	REQUIRE_OK(decode(&played, &decoder, fields, &event));
	REQUIRE(event.sample.copy);
	CU_ASSERT(event.sample.copy->registers[16] == 0x2000 &&
		  event.sample.precise_address == 0x1000);
}

TEST(a_sample_that_bypassed_bpf_is_counted_and_not_delivered)
{
	PLAY(played, intel_hybrid, "cycles:pp");
	DECODER(decoder);
	struct event event = {};

	plan_choose_back_end(&played.plan, true);
	REQUIRE_OK(decode(&played, &decoder, (struct x86_sample){ .address = 0x1000 }, &event));
	CU_ASSERT(event.kind == EVENT_TALLY && event.tally.kind == TALLY_LOST_BYPASSED);
}
