#include <pthread.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "pipeline/router.h"
#include "tests/unit/unit.h"

#define SHARDS 3
#define PIDS 16
#define DEPTH 40
#define BAD_PERIOD 13

/* The only stage of a shard. */
struct stage {
	struct sink sink;
	pthread_t caller;
	uint64_t delay; /* for each sample */
	int counts[EVENT_SWITCH + 1];
	int samples[PIDS];
	int on_other_threads;
	int damaged_samples;
};

struct fixture {
	struct sink sink;
	struct router *router;
	struct stage stages[SHARDS];
	uint64_t time;

	atomic_int callers;
	int overlaps;
	int counts[EVENT_SWITCH + 1];
	uint64_t times[PIDS];
	int out_of_order;
};

static bool is_intact(const struct event *event)
{
	const struct sample *sample = &event->sample;

	return sample->addresses[DEPTH - 1] == event->time &&
	       sample->copy->bytes[sample->copy->size - 1] == (uint8_t)event->time &&
	       sample->managed->frames[0].method == event->time;
}

static struct error *note_in_stage(struct sink *sink, struct event *event)
{
	struct stage *stage = container_of(sink, struct stage, sink);

	stage->counts[event->kind]++;
	if (event->kind != EVENT_SAMPLE)
		return sink_consume(sink->next, event);
	if (event->sample.period == BAD_PERIOD)
		return error_create("a stage failed");
	stage->samples[event->pid]++;
	stage->on_other_threads += !pthread_equal(pthread_self(), stage->caller);
	stage->damaged_samples += !is_intact(event);
	if (stage->delay)
		nanosleep(&(struct timespec){ .tv_nsec = (long)stage->delay }, NULL);
	return sink_consume(sink->next, event);
}

static struct error *note_at_end(struct sink *sink, struct event *event)
{
	struct fixture *fixture = container_of(sink, struct fixture, sink);

	fixture->overlaps += fixture->callers++;
	fixture->counts[event->kind]++;
	if (event->kind == EVENT_SAMPLE) {
		fixture->out_of_order += event->time < fixture->times[event->pid];
		fixture->times[event->pid] = event->time;
	}
	fixture->callers--;
	return NULL;
}

static struct error *fixture_init(struct fixture *fixture, bool always_uses_threads)
{
	fixture->sink = SINK(NULL, .consume = note_at_end);
	TRY(router_create(SHARDS, always_uses_threads, &fixture->sink, &fixture->router));
	for (uint32_t i = 0; i < SHARDS; i++) {
		fixture->stages[i].sink =
			SINK(router_exit(fixture->router, i), .consume = note_in_stage);
		fixture->stages[i].caller = pthread_self();
		router_connect(fixture->router, i, &fixture->stages[i].sink);
	}
	return sink_begin(router_sink(fixture->router), &(struct stream_info){});
}

static void fixture_deinit(struct fixture *fixture)
{
	router_destroy(fixture->router);
}

#define FIXTURE(name, always_uses_threads)                                                         \
	CLEANUP(fixture_deinit) struct fixture name = {};                                          \
	REQUIRE_OK(fixture_init(&(name), always_uses_threads))

static struct error *send(struct fixture *fixture, struct event event)
{
	event.time = ++fixture->time;
	return sink_consume(router_sink(fixture->router), &event);
}

/* All that it points at is gone when this returns. */
static struct error *send_sample(struct fixture *fixture, int pid, uint64_t period)
{
	uint64_t time = fixture->time + 1;
	uint64_t addresses[DEPTH] = { [DEPTH - 1] = time };
	uint8_t bytes[1001] = { [1000] = time };
	struct managed_frame frame = { .method = time };

	return send(
		fixture,
		(struct event){ EVENT_SAMPLE, pid, pid,
				.sample = { .period = period,
					    .addresses = addresses,
					    .depth = DEPTH,
					    .copy = &(struct stack_copy){ .bytes = bytes,
									  .size = sizeof(bytes) },
					    .managed = &(struct managed_stack){ &frame, 1 } } });
}

static struct error *send_round(struct fixture *fixture, int sample_count)
{
	for (int i = 0; i < sample_count; i++)
		TRY(send_sample(fixture, i % PIDS, 1));
	return send(fixture, (struct event){ EVENT_ROUND });
}

static int samples_on_other_threads(struct fixture *fixture)
{
	int count = 0;

	for (int i = 0; i < SHARDS; i++) {
		count += fixture->stages[i].on_other_threads;
		fixture->stages[i].on_other_threads = 0;
	}
	return count;
}

TEST(each_process_keeps_its_shard_and_its_order_and_a_round_finds_all_delivered)
{
	FIXTURE(fixture, true);

	for (int round = 1; round <= 3; round++) {
		REQUIRE_OK(send_round(&fixture, 1000 * PIDS));
		CU_ASSERT_EQUAL(fixture.counts[EVENT_SAMPLE], round * 1000 * PIDS);
	}
	for (int pid = 0; pid < PIDS; pid++)
		CU_ASSERT_EQUAL(fixture.stages[pid % SHARDS].samples[pid], 3000);
	for (int i = 0; i < SHARDS; i++)
		CU_ASSERT_EQUAL(fixture.stages[i].damaged_samples, 0);
	CU_ASSERT_EQUAL(samples_on_other_threads(&fixture), 3000 * PIDS);
	CU_ASSERT_EQUAL(fixture.out_of_order, 0);
	CU_ASSERT_EQUAL(fixture.overlaps, 0);
}

TEST(a_child_goes_to_the_shard_of_its_parent_even_with_a_pid_that_was_in_another)
{
	FIXTURE(fixture, true);

	REQUIRE_OK(send_sample(&fixture, 5, 1));
	REQUIRE_OK(send(&fixture, (struct event){ EVENT_FORK, 5, 5, .fork = { 4, 4 } }));
	REQUIRE_OK(send(&fixture, (struct event){ EVENT_FORK, 6, 6, .fork = { 5, 5 } }));
	REQUIRE_OK(send_sample(&fixture, 5, 1));
	REQUIRE_OK(send_sample(&fixture, 6, 1));
	REQUIRE_OK(send_round(&fixture, 0));
	CU_ASSERT_EQUAL(fixture.stages[5 % SHARDS].samples[5], 1);
	CU_ASSERT_EQUAL(fixture.stages[4 % SHARDS].samples[5], 1);
	CU_ASSERT_EQUAL(fixture.stages[4 % SHARDS].samples[6], 1);
}

TEST(what_concerns_all_processes_reaches_every_shard_and_the_sink_once)
{
	const struct event events[] = {
		{ EVENT_CODE_LOAD, KERNEL_PID },
		{ EVENT_MAPPING, KERNEL_PID },
		{ EVENT_CGROUP },
		{ EVENT_TALLY, .tally = { TALLY_LOST_SIDE_BAND, 0, 1 } },
		{ EVENT_ROUND },
	};
	FIXTURE(fixture, true);

	for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
		REQUIRE_OK(send_sample(&fixture, 1, 1));
		REQUIRE_OK(send(&fixture, events[i]));
		CU_ASSERT_EQUAL(fixture.counts[EVENT_SAMPLE], (int)i + 1);
		CU_ASSERT_EQUAL(fixture.counts[events[i].kind], 1);
		for (int shard = 0; shard < SHARDS; shard++)
			CU_ASSERT_EQUAL(fixture.stages[shard].counts[events[i].kind], 1);
	}
}

TEST(a_failure_on_a_thread_ends_the_round)
{
	FIXTURE(fixture, true);

	REQUIRE_OK(send_sample(&fixture, 2, BAD_PERIOD));
	ASSERT_FAILS(send_round(&fixture, 5000 * PIDS), "a stage failed");
}

static void set_delays(struct fixture *fixture, uint64_t delay)
{
	for (int i = 0; i < SHARDS; i++)
		fixture->stages[i].delay = delay;
}

/* How long a round takes is up to the machine, so this allows each change many rounds. */
TEST(threads_run_only_while_one_would_not_keep_up)
{
	FIXTURE(fixture, false);
	int rounds = 0;

	set_delays(&fixture, 2 * MILLISECOND);
	REQUIRE_OK(send_round(&fixture, PIDS));
	CU_ASSERT_EQUAL(samples_on_other_threads(&fixture), 0);
	while (!samples_on_other_threads(&fixture) && rounds++ < 100)
		REQUIRE_OK(send_round(&fixture, PIDS));
	CU_ASSERT(rounds <= 100);

	set_delays(&fixture, 0);
	rounds = 0;
	do {
		nanosleep(&(struct timespec){ .tv_nsec = 30 * MILLISECOND }, NULL);
		REQUIRE_OK(send_round(&fixture, PIDS));
	} while (samples_on_other_threads(&fixture) && rounds++ < 100);
	CU_ASSERT(rounds <= 100);
	CU_ASSERT_EQUAL(fixture.out_of_order, 0);
}
