/*
 * Feeds a real session from the rings of 256 simulated CPUs, into a real perf.data. Prints the
 * samples that it finished, and the seconds that draining and the whole pipeline took for them: of
 * CPU time, of wall time, and of the busiest thread's CPU time.
 *
 * Usage: ring_replay SAMPLES FILE SHARDS [PERCENT]
 *
 * With a PERCENT, every sample also has kernel frames and passes the rule installer, and that share
 * of them are stack copies of the same depth that user space must unwind.
 */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "bpf/abi/sampler.h"
#include "common/clock.h"
#include "common/hash.h"
#include "formats/perf/write/writer.h"
#include "profile/quality/quality.h"
#include "sampler/event_set.h"
#include "session/session.h"
#include "symbolizer/kernel/kallsyms.h"
#include "target/procfs.h"

#define CPUS 256
#define PROCESSES 64
#define DEPTH 30
#define STACKS 10000
#define CALL_SITES 4000
#define RING_SIZE (256 << 10)
#define SAMPLES_PER_PASS 50 /* what 999 Hz leaves in a ring between two passes */

#define KERNEL_DEPTH 8
#define KERNEL_STACKS 500
#define KERNEL_TEXT_SIZE (4 << 20)
#define COPIES 256
#define COPY_SIZE 4096

struct stack_copy_record {
	struct record_copy head;
	uint8_t bytes[COPY_SIZE];
};

static struct perf_event_mmap_page controls[CPUS];
static uint8_t ring_bytes[CPUS][RING_SIZE];
static struct ring rings[CPUS];
static uint64_t stacks[STACKS][DEPTH];
static int pids[PROCESSES];
static bool is_mixed;
static uint64_t copied_percent;
static uint64_t kernel_stacks[KERNEL_STACKS][KERNEL_DEPTH];
static struct stack_copy_record copies[COPIES];

/* The linker's --wrap sends the sampler's call here. */
__typeof__(event_set_connect) __real_event_set_connect, __wrap_event_set_connect;

struct error *__wrap_event_set_connect(struct event_set *set, struct drain *drain)
{
	for (int cpu = 0; cpu < CPUS; cpu++) {
		rings[cpu] = (struct ring){ eventfd(0, 0), RING_BPF_SAMPLES, &controls[cpu],
					    ring_bytes[cpu], RING_SIZE };
		TRY(drain_add_ring(drain, &rings[cpu]));
	}
	return __real_event_set_connect(set, drain);
}

static __attribute__((noinline, no_sanitize("address"))) void
take_copy(struct stack_copy_record *copy)
{
	extern void *__libc_stack_end;
	const uint8_t *start = (const uint8_t *)__builtin_dwarf_cfa() - RED_ZONE_SIZE;
	size_t size = align_up((const uint8_t *)__libc_stack_end - start, sizeof(uint64_t));

	if (size > COPY_SIZE)
		errx(1, "the stack takes %zu bytes, but a copy holds %d", size, COPY_SIZE);
	copy->head.registers[REGISTER_PC] = (uint64_t)__builtin_return_address(0);
	copy->head.registers[REGISTER_SP] = (uint64_t)__builtin_dwarf_cfa();
	copy->head.registers[REGISTER_FP] = *(uint64_t *)__builtin_frame_address(0);
	copy->head.size = size;
	memcpy(copy->bytes, start, size);
}

/* The bits of `path` choose the call site at each level. The stores rule out tail calls. */
static __attribute__((noinline)) void descend(struct stack_copy_record *copy, int levels,
					      uint64_t path)
{
	volatile uint64_t locals[6];

	if (!levels) {
		take_copy(copy);
		locals[0] = 0;
	} else if (path & 1) {
		descend(copy, levels - 1, path >> 1);
		locals[1] = 1;
	} else {
		descend(copy, levels - 1, path >> 2);
		locals[2] = 2;
	}
	(void)locals;
}

static void make_mixed_stacks(void)
{
	uint64_t text = kallsyms_text_start(NULL);

	if (!text)
		errx(1, "the kernel's addresses are hidden; run as root");
	for (uint64_t stack = 0; stack < KERNEL_STACKS; stack++) {
		for (uint64_t level = 0; level < KERNEL_DEPTH; level++)
			kernel_stacks[stack][level] =
				text + hash_unseeded(stack >> level << 8, level) % KERNEL_TEXT_SIZE;
	}
	/* The C library and main() add the other frames. */
	for (uint64_t i = 0; i < COPIES; i++)
		descend(&copies[i], DEPTH - 5, hash_unseeded(2, i));
}

/*
 * The stacks form a call tree that forks at every other level. Their frames lie in this program's
 * own code, which its children share.
 */
static void make_targets(void)
{
	extern const char _start[], etext[];

	for (uint64_t stack = 0; stack < STACKS; stack++) {
		for (uint64_t level = 0; level < DEPTH; level++) {
			uint64_t site = hash_unseeded(stack >> level / 2 << 8, level) % CALL_SITES;

			stacks[stack][level] = (uint64_t)_start +
					       hash_unseeded(1, site) % (uint64_t)(etext - _start);
		}
	}
	for (int i = 0; i < PROCESSES; i++) {
		pids[i] = fork();
		if (pids[i] == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0)
			pause();
		if (pids[i] <= 0)
			err(1, "fork");
	}
}

static void write_bytes(int cpu, uint64_t *head, const void *bytes, size_t size)
{
	size_t first = min_u64(size, RING_SIZE - *head % RING_SIZE);

	memcpy(&ring_bytes[cpu][*head % RING_SIZE], bytes, first);
	memcpy(ring_bytes[cpu], (const uint8_t *)bytes + first, size - first);
	*head += size;
}

static void write_sample(int cpu, uint64_t time)
{
	uint64_t choice = hash_unseeded(0, time);
	const struct stack_copy_record *copy =
		(choice >> 32) % 100 < copied_percent ? &copies[choice % COPIES] : NULL;
	struct record_header sample = {
		.time = time,
		.period = MILLISECOND,
		.address_space = is_mixed ? 1 + cpu % PROCESSES : 0,
		.pid = pids[cpu % PROCESSES],
		.tid = pids[cpu % PROCESSES],
		.cpu = cpu,
		.user_depth = copy ? 0 : DEPTH,
		.kernel_depth = is_mixed ? KERNEL_DEPTH : 0,
		.end = copy ? END_COPY : END_ROOT,
	};
	size_t kernel_size = sample.kernel_depth * sizeof(uint64_t);
	size_t user_size = copy ? sizeof(copy->head) + copy->head.size : sizeof(*stacks);
	/* The kernel pads the raw data so that the record is a multiple of 8 bytes. */
	uint32_t raw_size = sizeof(sample) + kernel_size + user_size + sizeof(uint32_t);
	struct perf_event_header header = { PERF_RECORD_SAMPLE, 0,
					    sizeof(header) + sizeof(raw_size) + raw_size };
	uint64_t head = controls[cpu].data_head;

	write_bytes(cpu, &head, &header, sizeof(header));
	write_bytes(cpu, &head, &raw_size, sizeof(raw_size));
	write_bytes(cpu, &head, &sample, sizeof(sample));
	write_bytes(cpu, &head, kernel_stacks[(choice >> 16) % KERNEL_STACKS], kernel_size);
	write_bytes(cpu, &head, copy ? (const void *)copy : stacks[choice % STACKS], user_size);
	__atomic_store_n(&controls[cpu].data_head, head + sizeof(uint32_t), __ATOMIC_RELEASE);
}

/* Returns how many samples it wrote. More copies than a tenth would overfill the queue. */
static uint64_t fill_rings(void)
{
	uint64_t count = (uint64_t)CPUS * SAMPLES_PER_PASS / (copied_percent > 10 ? 4 : 1);

	for (uint64_t i = 0; i < count; i++)
		write_sample((int)(i % CPUS), clock_now());
	eventfd_write(rings[0].fd, 1);
	return count;
}

static bool are_rings_empty(void)
{
	for (int cpu = 0; cpu < CPUS; cpu++) {
		if (ring_head(&rings[cpu]) != ring_tail(&rings[cpu]))
			return false;
	}
	return true;
}

/* The CPU time of the busiest of the threads that the session started. */
static uint64_t longest_helper_time(void)
{
	CLEANUP(vector_deinit) int_vector tids = {};
	uint64_t longest = 0;
	char line[64];

	error_destroy(procfs_list_threads(getpid(), &tids));
	vector_for_each(tid, &tids) {
		if (*tid != getpid() &&
		    file_read_line(line, sizeof(line), "/proc/self/task/%d/schedstat", *tid))
			longest = max_u64(longest, strtoull(line, NULL, 10));
	}
	return longest;
}

static struct error *replay(uint64_t wanted, const char *path, uint32_t shard_count)
{
	struct session_options options = { .sampler.unwind = UNWIND_BPF,
					   .delay = 3600 * SECOND,
					   .shard_count = shard_count };
	struct perf_data_writer_options file = { .fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600),
						 .path = path };
	CLEANUP(quality_deinit) struct quality quality = {};
	OWNED(sink) writer = NULL;
	OWNED(sink) counter = NULL;
	OWNED(session) session = NULL;

	options.sampler.selection.pids = (int_vector){ pids, PROCESSES, PROCESSES };
	TRY(session_create(&options, &session));
	TRY(perf_data_writer_create(&file, &writer));
	TRY(quality_stage_create(&quality, writer, &counter));
	TRY(session_start(session, counter));

	uint64_t cpu_start = clock_read(CLOCK_PROCESS_CPUTIME_ID);
	uint64_t own_start = clock_read(CLOCK_THREAD_CPUTIME_ID);
	uint64_t wall_start = clock_now();
	uint64_t filling_time = 0; /* which is the kernel's in real life */

	for (uint64_t sent = 0; sent < wanted;) {
		uint64_t before = clock_read(CLOCK_THREAD_CPUTIME_ID);

		sent += fill_rings();
		filling_time += clock_read(CLOCK_THREAD_CPUTIME_ID) - before;
		do
			TRY(session_poll(session));
		while (!are_rings_empty());
	}
	TRY(session_finish(session));

	uint64_t own_time = clock_read(CLOCK_THREAD_CPUTIME_ID) - own_start - filling_time;

	printf("%llu %f %f %f\n", (unsigned long long)quality.samples,
	       (double)(clock_read(CLOCK_PROCESS_CPUTIME_ID) - cpu_start - filling_time) / SECOND,
	       (double)(clock_now() - wall_start - filling_time) / SECOND,
	       (double)max_u64(own_time, longest_helper_time()) / SECOND);
	return NULL;
}

int main(int argc, char **argv)
{
	is_mixed = argc == 5;
	if (argc != 4 + is_mixed)
		return 2;
	if (is_mixed) {
		copied_percent = strtoull(argv[4], NULL, 10);
		make_mixed_stacks();
	}
	make_targets();

	struct error *error =
		replay(strtoull(argv[1], NULL, 10), argv[2], strtoul(argv[3], NULL, 10));

	if (error)
		errx(1, "%s", error->message);
	return 0;
}
