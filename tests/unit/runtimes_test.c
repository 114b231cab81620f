#include <fcntl.h>

#include "common/text.h"
#include "runtimes/stage/merge.h"
#include "runtimes/stage/runtimes.h"
#include "tests/unit/jitdump_builder.h"
#include "tests/unit/unit.h"

#define PID 2000000001 /* that no process has */

/* The stage, fed as from a file, with its files in a folder and its output as text. */
struct bench {
	struct sink sink;
	struct buffer log;
	struct launch launch;
	const char *folder;
	struct counter_info counter;
	struct stream_info info;
	struct runtimes *runtimes;
};

static struct error *log_event(struct sink *sink, struct event *event)
{
	struct buffer *log = &container_of(sink, struct bench, sink)->log;

	if (event->kind == EVENT_SAMPLE)
		buffer_printf(log, "sample;");
	else if (event->kind == EVENT_NOTICE)
		buffer_printf(log, "<%s>", strstr(event->notice, "): ") + 3);
	else if (event->kind == EVENT_CODE_UNLOAD)
		buffer_printf(log, "unload;");
	else if (event->kind == EVENT_CODE_LOAD && event->code.variant)
		buffer_printf(log, "%s [%s];", event->code.name, event->code.variant);
	else if (event->kind == EVENT_CODE_LOAD)
		buffer_printf(log, "%s;", event->code.name);
	return NULL;
}

static void bench_deinit(struct bench *bench)
{
	runtimes_destroy(bench->runtimes);
	launch_deinit(&bench->launch);
	buffer_deinit(&bench->log);
}

static struct error *bench_send(struct bench *bench, struct event event)
{
	event.pid = event.tid = PID;
	return sink_consume(runtimes_stage(bench->runtimes), &event);
}

static struct error *bench_sample(struct bench *bench, uint64_t time)
{
	return bench_send(bench, (struct event){ .kind = EVENT_SAMPLE, .time = time });
}

static struct error *bench_init(struct bench *bench, const char *mapped_path)
{
	static const struct sink_operations operations = { .consume = log_event };

	bench->sink.operations = &operations;
	bench->counter.attr.use_clockid = 1;
	bench->counter.attr.clockid = CLOCK_MONOTONIC;
	bench->info = (struct stream_info){ .counters = &bench->counter, .counter_count = 1 };
	TRY(launch_folder(&bench->launch, &bench->folder));
	TRY(runtimes_create(&(struct runtimes_options){ .recording_folder = bench->folder },
			    &bench->sink, &bench->runtimes));
	TRY(sink_begin(runtimes_stage(bench->runtimes), &bench->info));
	return bench_send(bench,
			  (struct event){ .kind = EVENT_MAPPING, .mapping.path = mapped_path });
}

static void bench_write(const struct bench *bench, const char *prefix, const char *suffix,
			const void *data, size_t size)
{
	char path[128];

	snprintf(path, sizeof(path), "%s/%s-%d.%s", bench->folder, prefix, PID, suffix);

	cleanup_close int fd = creat(path, 0600);

	CU_ASSERT_EQUAL(file_write_all(fd, data, size), 0);
}

static void expect_names(const char *mapped_path, const char *map, const char *expected)
{
	CLEANUP(bench_deinit) struct bench bench = {};

	REQUIRE_OK(bench_init(&bench, mapped_path));
	bench_write(&bench, "perf", "map", map, strlen(map));
	REQUIRE_OK(bench_sample(&bench, 1));
	CU_ASSERT_STRING_EQUAL((char *)bench.log.data, expected);
}

TEST(v8s_marks_become_variants)
{
	expect_names("/usr/bin/node",
		     "10 1 JS:*get x /a.js:2:36\n20 1 LazyCompile:~ b.js:1\n"
		     "30 1 JS:my-sum-12-liftoff\n40 1 Builtin:ArrayMap\n50 1 JS:\n",
		     "get x /a.js:2:36 [turbofan];(anonymous) b.js:1 [interpreted];"
		     "my-sum [liftoff];Builtin:ArrayMap;JS:;sample;");
}

TEST(java_names_start_with_their_class)
{
	expect_names("/jdk/lib/server/libjvm.so",
		     "10 1 long[] shop.Cart.total(int, java.lang.String)\n20 1 Lshop/Cart;::add\n"
		     "30 1 StubRoutines (2)\n40 1 I2C/C2I adapters\n",
		     "shop.Cart.total(int, java.lang.String);shop.Cart.add;StubRoutines (2);"
		     "I2C/C2I adapters;sample;");
}

TEST(an_unknown_runtimes_names_stay_as_they_are)
{
	expect_names("//anon", "10 1 JS:*f a.js\n", "JS:*f a.js;sample;");
}

TEST(a_process_with_no_jit_memory_has_no_files_looked_for)
{
	expect_names("/usr/bin/true", "10 1 stray\n", "sample;");
}

TEST(code_outside_user_space_is_refused_from_every_file_with_one_warning)
{
	CLEANUP(bench_deinit) struct bench bench = {};
	CLEANUP(buffer_deinit) struct buffer dump = {};
	const char *map = "fffffffffffff100 10 top\n10 7ffffffffffffff0 wide\n20 1 good\n";

	REQUIRE_OK(bench_init(&bench, "//anon"));
	dump_header(&dump, 1);
	dump_load(&dump, 1, 0xffff800000000000, "kernel", 1);
	bench_write(&bench, "jit", "dump", dump.data, dump.size);
	bench_write(&bench, "perf", "map", map, strlen(map));
	REQUIRE_OK(bench_sample(&bench, 2));
	REQUIRE_OK(sink_finish(runtimes_stage(bench.runtimes)));
	CU_ASSERT_STRING_EQUAL((char *)bench.log.data,
			       "good;sample;<refusing 'top' at 0xfffffffffffff100, and any other "
			       "code that it lists outside user space>");
}

/* One process, merged without the stage, in a table of targets of its own. */
struct lone_process {
	struct merged_process merged;
	struct runtime_context context;
	struct sink stage;
	struct targets *targets;
};

static struct error *lone_init(struct lone_process *lone, struct bench *bench, size_t memory_limit)
{
	TRY(bench_init(bench, "//anon"));
	TRY(targets_create(memory_limit, &lone->targets));

	struct target *target = targets_acquire(lone->targets, PID, 0);

	TRY_ALLOC(target);
	lone->context = (struct runtime_context){ .options.recording_folder = bench->folder,
						  .info = &bench->info,
						  .has_monotonic_times = true };
	lone->stage.next = &bench->sink;
	lone->merged.stage = &lone->stage;
	lone->merged.base = (struct runtime_process){ .context = &lone->context,
						      .target = target,
						      .share = &target->share,
						      .inner_pid = PID,
						      .is_sampled = true };
	merge_init(&lone->merged);
	return NULL;
}

static void lone_deinit(struct lone_process *lone)
{
	merge_close(&lone->merged);
	target_release(lone->merged.base.target);
	targets_destroy(lone->targets);
	hash_map_deinit(&lone->context.advice_counts);
	hash_map_deinit(&lone->context.advice_given);
}

TEST(a_process_that_holds_too_much_memory_gives_it_all_back)
{
	CLEANUP(bench_deinit) struct bench bench = {};
	CLEANUP(lone_deinit) struct lone_process lone = {};
	struct runtime_process *process = &lone.merged.base;

	REQUIRE_OK(lone_init(&lone, &bench, 1 << 20));
	for (int i = 0; i < 100000; i++)
		runtime_emit(process, &(struct event){ .kind = EVENT_CODE_UNLOAD, .time = 10 });
	CU_ASSERT(process->lost_count > 90000 && process->queue.bytes < 1 << 20);
	REQUIRE_OK(merge_advance(&lone.merged, 1, 5));
	CU_ASSERT(process->has_fault && !process->queue.bytes);
	CU_ASSERT_EQUAL(lone.targets->allowance.memory_used, 0);
}

TEST(large_unwind_records_may_fill_only_a_quarter_of_the_allowance)
{
	static const uint8_t zeros[100000];
	CLEANUP(bench_deinit) struct bench bench = {};
	CLEANUP(lone_deinit) struct lone_process lone = {};
	CLEANUP(buffer_deinit) struct buffer dump = {};

	REQUIRE_OK(lone_init(&lone, &bench, 4 << 20));
	dump_header(&dump, 1);
	for (int i = 1; i <= 20; i++) {
		dump_record(&dump, 4, 1, 24 + sizeof(zeros));
		buffer_append(&dump, (uint64_t[]){ sizeof(zeros), 8, 0 }, 24);
		buffer_append(&dump, zeros, sizeof(zeros));
		dump_load(&dump, 1, UINT64_C(0x1000) * i, "m", i);
	}
	bench_write(&bench, "jit", "dump", dump.data, dump.size);
	REQUIRE_OK(merge_advance(&lone.merged, 1, 5));
	CU_ASSERT_EQUAL(bench.log.size, 20 * strlen("m;"));
	CU_ASSERT(lone.merged.base.has_fault &&
		  lone.merged.unwind_memory < (1 << 20) + sizeof(zeros));
}

static struct error *fail_to_poll(struct runtime_process *process)
{
	(void)process;
	return error_create("its tables are damaged");
}

TEST(an_adapters_error_does_not_end_the_run)
{
	static const struct adapter failing = { .name = "failing", .poll = fail_to_poll };
	CLEANUP(bench_deinit) struct bench bench = {};
	CLEANUP(lone_deinit) struct lone_process lone = {};

	REQUIRE_OK(lone_init(&lone, &bench, 0));
	lone.context.options.targets = lone.targets;
	REQUIRE_OK(merge_adopt(&lone.merged, &failing, NULL));
	REQUIRE_OK(merge_advance(&lone.merged, 1, 5));
	CU_ASSERT(lone.merged.base.has_fault && !lone.merged.base.state);
}

TEST(a_process_that_is_gone_with_no_ancestor_cannot_reach_our_files)
{
	CLEANUP(bench_deinit) struct bench bench = {};
	CLEANUP(lone_deinit) struct lone_process lone = {};
	struct runtime_process *process = &lone.merged.base;
	struct target_file file;
	char path[128];

	REQUIRE_OK(lone_init(&lone, &bench, 0));
	bench_write(&bench, "perf", "map", "10 1 ours\n", 10);
	snprintf(path, sizeof(path), "%s/perf-%d.map", bench.folder, PID);
	target_identify(process->target);

	OWNED(target_error) error = runtime_open_file(process, path, &file);

	CU_ASSERT_PTR_NOT_NULL(error);
	REQUIRE_OK(runtime_remove_later(process, path, NULL));
	leftovers_remove(&process->leftovers, process->target, NULL);
	CU_ASSERT_EQUAL(access(path, F_OK), 0);
}

TEST(a_dump_a_map_and_an_adapters_events_merge_by_time)
{
	CLEANUP(bench_deinit) struct bench bench = {};
	CLEANUP(buffer_deinit) struct buffer dump = {};
	CLEANUP(lone_deinit) struct lone_process lone = {};
	const char *map = "1000 d first\n1000 d second\n2000 d only in the map\n";

	REQUIRE_OK(lone_init(&lone, &bench, 0));
	dump_header(&dump, 1);
	dump_load(&dump, 10, 0x1000, "first", 1);
	dump_load(&dump, 30, 0x1000, "second", 2);
	bench_write(&bench, "jit", "dump", dump.data, dump.size);
	bench_write(&bench, "perf", "map", map, strlen(map));

	for (int time = 40; time >= 10; time -= 30)
		runtime_emit(&lone.merged.base,
			     &(struct event){ .kind = EVENT_CODE_UNLOAD, .time = time });
	for (uint64_t time = 5; time < 50; time += 10) {
		REQUIRE_OK(merge_advance(&lone.merged, 1, time));
		buffer_printf(&bench.log, "sample;");
	}
	CU_ASSERT_STRING_EQUAL(
		(char *)bench.log.data,
		"sample;first;unload;sample;sample;second;only in the map;sample;unload;sample;");
}

TEST(the_queue_copies_events_and_keeps_ties_in_order)
{
	CLEANUP(event_queue_deinit) struct event_queue queue = {};
	uint64_t last = 0;
	char name[16];

	for (uint32_t i = 0; i < 500; i++) {

		struct event event = { .kind = EVENT_CODE_LOAD, .time = i * 7919 % 23 };

		snprintf(name, sizeof(name), "%u", i);
		event.code = (struct code_info){ .name = name, .start = i };
		REQUIRE(event_queue_push(&queue, &event));
	}
	while (queue.heap.count) {
		cleanup_free struct queued_event *queued = event_queue_pop(&queue);
		const struct code_info *code = &queued->event.code;
		uint64_t rank = queued->event.time * 1000 + code->start;

		snprintf(name, sizeof(name), "%u", (unsigned int)code->start);
		CU_ASSERT_STRING_EQUAL(code->name, name);
		CU_ASSERT(rank >= last);
		last = rank;
	}
	CU_ASSERT_EQUAL(queue.bytes, 0);
}

TEST(launch_settings_add_to_the_users_once)
{
	CLEANUP(launch_deinit) struct launch launch = {};

	REQUIRE_OK(launch_init(&launch, (char *[]){ "PATHS=/a:/bc", "EMPTY=", NULL }));
	for (int i = 0; i < 2; i++) {
		REQUIRE_OK(launch_append(&launch, "PATHS", ':', "/b"));
		REQUIRE_OK(launch_prepend(&launch, "EMPTY", ' ', "-x"));
		REQUIRE_OK(launch_set(&launch, "PATH", "%d", i));
	}
	CU_ASSERT_STRING_EQUAL(launch_get(&launch, "PATHS"), "/a:/bc:/b");
	CU_ASSERT_STRING_EQUAL(launch_get(&launch, "EMPTY"), "-x");
	CU_ASSERT_STRING_EQUAL(launch.variables.items[2], "PATH=1");
	CU_ASSERT_PTR_NULL(launch.variables.items[3]);
}

TEST(the_space_of_what_was_read_is_freed)
{
	CLEANUP(launch_deinit) struct launch launch = {};
	const char *folder;
	uint64_t freed = 0;
	uint64_t size = 100 << 20;
	char first;
	char last;

	REQUIRE_OK(launch_folder(&launch, &folder));

	cleanup_close int fd = open(folder, O_TMPFILE | O_RDWR, 0600);

	REQUIRE(pwrite(fd, "a", 1, 0) == 1 && pwrite(fd, "z", 1, size - 1) == 1);
	free_read_space(fd, geteuid() + 1, size, &freed);
	CU_ASSERT_EQUAL(lseek(fd, 0, SEEK_DATA), 0);
	freed = 0;
	free_read_space(fd, geteuid(), size, &freed);
	REQUIRE(pread(fd, &first, 1, 0) == 1 && pread(fd, &last, 1, size - 1) == 1);
	CU_ASSERT(first == 0 && last == 'z');
}
