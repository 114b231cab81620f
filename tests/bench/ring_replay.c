/*
 * Feeds a real session from the rings of 256 simulated CPUs, into a real perf.data. Prints the
 * samples that it finished, and the CPU seconds that draining and the whole pipeline took for them.
 *
 * Usage: ring_replay SAMPLES FILE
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

#define CPUS 256
#define PROCESSES 64
#define DEPTH 30
#define STACKS 10000
#define CALL_SITES 4000
#define RING_SIZE (256 << 10)
#define SAMPLES_PER_PASS 50 /* what 999 Hz leaves in a ring between two passes */

struct __attribute__((packed)) ring_record {
	struct perf_event_header header;
	uint32_t size;
	struct record_header sample;
	uint64_t frames[DEPTH];
	uint32_t padding;
};

static struct perf_event_mmap_page controls[CPUS];
static uint8_t ring_bytes[CPUS][RING_SIZE];
static struct ring rings[CPUS];
static uint64_t stacks[STACKS][DEPTH];
static int pids[PROCESSES];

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

static void write_sample(int cpu, uint64_t time)
{
	struct ring_record record = {
		.header = { PERF_RECORD_SAMPLE, 0, sizeof(record) },
		.size = sizeof(record.sample) + sizeof(record.frames) + sizeof(record.padding),
		.sample = {
			.time = time,
			.period = MILLISECOND,
			.pid = pids[cpu % PROCESSES],
			.tid = pids[cpu % PROCESSES],
			.cpu = cpu,
			.user_depth = DEPTH,
		},
	};
	uint64_t head = controls[cpu].data_head;
	size_t first = min_u64(sizeof(record), RING_SIZE - head % RING_SIZE);

	memcpy(record.frames, stacks[hash_unseeded(0, time) % STACKS], sizeof(record.frames));
	memcpy(&ring_bytes[cpu][head % RING_SIZE], &record, first);
	memcpy(ring_bytes[cpu], (uint8_t *)&record + first, sizeof(record) - first);
	__atomic_store_n(&controls[cpu].data_head, head + sizeof(record), __ATOMIC_RELEASE);
}

/* Returns the CPU time that it took, which is the kernel's in real life. */
static uint64_t fill_rings(void)
{
	uint64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);

	for (int i = 0; i < SAMPLES_PER_PASS * CPUS; i++)
		write_sample(i % CPUS, clock_now());
	eventfd_write(rings[0].fd, 1);
	return clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
}

static struct error *replay(uint64_t wanted, const char *path)
{
	struct session_options options = { .sampler.unwind = UNWIND_BPF, .delay = 3600 * SECOND };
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

	uint64_t start = clock_read(CLOCK_PROCESS_CPUTIME_ID);

	for (uint64_t sent = 0; sent < wanted;) {
		start += fill_rings();
		sent += (uint64_t)SAMPLES_PER_PASS * CPUS;
		while (quality.samples + quality_lost(&quality) < sent)
			TRY(session_poll(session));
	}
	TRY(session_finish(session));
	printf("%llu %f\n", (unsigned long long)quality.samples,
	       (double)(clock_read(CLOCK_PROCESS_CPUTIME_ID) - start) / SECOND);
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	make_targets();

	struct error *error = replay(strtoull(argv[1], NULL, 10), argv[2]);

	if (error)
		errx(1, "%s", error->message);
	return 0;
}
