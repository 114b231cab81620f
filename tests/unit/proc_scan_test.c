#include "pipeline/proc_scan.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "pipeline/tracker.h"
#include "tests/unit/symbolizer_fixture.h"

#define PAGE 4096

/* Follows this process, in a stream that runs behind it and has a gap. */
struct bench {
	struct sink sink;
	struct selection selection;
	struct targets *targets;
	struct symbolizer *symbolizer;
	struct sink *tracker;
	struct sink *scan;
	uint64_t image; /* of the last sample */
	uint64_t time;
	uint64_t gap_end;
	uint64_t jit; /* two pages, with a method in each */
};

static struct error *note_image(struct sink *sink, struct event *event)
{
	if (event->kind == EVENT_SAMPLE)
		container_of(sink, struct bench, sink)->image = event->sample.image;
	return NULL;
}

static struct error *send(struct bench *bench, struct event event)
{
	event.pid = event.tid = getpid();
	event.time = ++bench->time;
	return sink_consume(bench->scan, &event);
}

static struct error *sample(struct bench *bench)
{
	return send(bench, (struct event){ EVENT_SAMPLE });
}

static void connect_stages(struct bench *bench)
{
	bench->sink = SINK(NULL, .consume = note_image);
	REQUIRE_OK(targets_create(0, &bench->targets));
	bench->symbolizer = symbolizer_with(
		(struct symbolizer_options){ .is_live = true, .targets = bench->targets });
	REQUIRE_OK(tracker_create(bench->symbolizer, true, &bench->sink, &bench->tracker));
	REQUIRE_OK(proc_scan_create(&bench->selection, bench->targets, bench->symbolizer,
				    bench->tracker, &bench->scan));
}

static void bench_init(struct bench *bench)
{
	bench->jit = (uintptr_t)mmap(NULL, 2 * PAGE, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	bench->time = clock_now();
	connect_stages(bench);
	REQUIRE_OK(sample(bench));
	for (uint64_t start = bench->jit; start < bench->jit + 2 * PAGE; start += PAGE)
		REQUIRE_OK(send(bench, (struct event){ EVENT_CODE_LOAD,
						       .code = { start, 16, .name = "method" } }));
	bench->gap_end = clock_now();
	REQUIRE_OK(send(bench, (struct event){ EVENT_GAP, .gap_end = bench->gap_end }));
}

static void bench_deinit(struct bench *bench)
{
	sink_destroy(bench->scan);
	sink_destroy(bench->tracker);
	symbolizer_destroy(bench->symbolizer);
	targets_destroy(bench->targets);
	vector_deinit(&bench->selection.pids);
	if (bench->jit)
		munmap((void *)bench->jit, 2 * PAGE);
}

static bool has_name(struct bench *bench, uint64_t address)
{
	return *name_at(bench->symbolizer, getpid(), bench->time, address);
}

static bool is_mapped(struct bench *bench, uint64_t address)
{
	return symbolizer_find_mapping(bench->symbolizer, getpid(), bench->time, address);
}

static void map_file_at(uint64_t address)
{
	cleanup_close int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

	REQUIRE(mmap((void *)address, PAGE, PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0) !=
		MAP_FAILED);
}

static bool next_sample_replaces_target(struct bench *bench)
{
	struct target *target = targets_acquire(bench->targets, getpid(), bench->time);
	bool is_replaced =
		unit_check_error(sample(bench), NULL, __FILE__, __LINE__) && target->is_replaced;

	target_release(target);
	return is_replaced;
}

TEST(a_pids_next_owner_gets_its_own_target_though_its_fork_was_not_seen)
{
	CLEANUP(bench_deinit) struct bench bench = { .time = clock_now() };

	connect_stages(&bench);
	/* A child keeps the target of the earlier owner in the table. */
	REQUIRE_OK(targets_note_fork(bench.targets, getpid(), getppid(), 1));
	targets_note_exit(bench.targets, getpid());
	CU_ASSERT(next_sample_replaces_target(&bench));
}

TEST(a_process_that_is_younger_than_the_stream_is_read_if_the_first_scan_lists_it)
{
	CLEANUP(bench_deinit) struct bench bench = { .time = 1 };

	REQUIRE(vector_push(&bench.selection.pids, getpid()));
	connect_stages(&bench);
	REQUIRE_OK(proc_scan_start(bench.scan, bench.time, NULL, 0));
	struct target *target = targets_acquire(bench.targets, getpid(), bench.time);

	CU_ASSERT(target_is_alive(target) && target_root(target));
	CU_ASSERT(has_name(&bench, (uintptr_t)bench_init));
	target_release(target);
}

TEST(announced_code_outlives_a_gap_unless_a_file_took_its_place)
{
	CLEANUP(bench_deinit) struct bench bench = {};

	bench_init(&bench);
	uint64_t image = bench.image;

	map_file_at(bench.jit + PAGE);
	CU_ASSERT_FALSE(next_sample_replaces_target(&bench));
	CU_ASSERT_EQUAL(bench.image, image);
	CU_ASSERT(has_name(&bench, bench.jit) && has_name(&bench, (uintptr_t)bench_init));
	CU_ASSERT_FALSE(has_name(&bench, bench.jit + PAGE));
}

TEST(announced_code_goes_if_a_gap_hid_an_exec)
{
	uint64_t vdso = getauxval(AT_SYSINFO_EHDR);
	CLEANUP(bench_deinit) struct bench bench = {};

	bench_init(&bench);
	uint64_t image = bench.image;

	/* The program that the stream knows has its vDSO elsewhere. */
	map_path(bench.symbolizer, getpid(), bench.time, vdso, PAGE, "//anon");
	REQUIRE_OK(sample(&bench));
	CU_ASSERT_NOT_EQUAL(bench.image, image);
	CU_ASSERT_FALSE(has_name(&bench, bench.jit));
}

TEST(a_file_that_is_reported_in_a_gap_is_not_trusted)
{
	CLEANUP(bench_deinit) struct bench bench = {};

	bench_init(&bench);
	REQUIRE_OK(sample(&bench));
	REQUIRE_OK(send(&bench, (struct event){ EVENT_MAPPING,
						.mapping = { PAGE, PAGE, .path = "/replaced" } }));
	REQUIRE_OK(sample(&bench));
	CU_ASSERT_FALSE(is_mapped(&bench, PAGE));
}

TEST(a_mapping_that_proc_shows_after_a_gap_counts_from_the_time_of_reading)
{
	CLEANUP(bench_deinit) struct bench bench = {};

	bench_init(&bench);
	map_file_at(bench.jit + PAGE);
	bench.time = bench.gap_end;
	REQUIRE_OK(sample(&bench));
	CU_ASSERT_FALSE(is_mapped(&bench, bench.jit + PAGE));
	bench.time = clock_now();
	REQUIRE_OK(sample(&bench));
	CU_ASSERT(is_mapped(&bench, bench.jit + PAGE));
}
