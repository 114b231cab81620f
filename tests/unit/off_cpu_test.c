/* Orders of the scheduler's records that a real kernel gives too seldom for an end-to-end test. */
#include "pipeline/waits/off_cpu.h"

#include <inttypes.h>

#include "bpf/abi/wait.h"
#include "common/clock.h"
#include "pipeline/waits/kinds.h"
#include "pipeline/waits/outcomes.h"
#include "stream/wait.h"
#include "tests/unit/unit.h"

/* Times are in milliseconds. A step with no time ends the list. */
struct step {
	uint64_t time;
	enum event_kind kind;
	struct record_switch details;
};

#define OUT(time, ...)                                                                             \
	{                                                                                          \
		time, EVENT_SAMPLE,                                                                \
		{                                                                                  \
			.step = SWITCH_OUT, .call.number = NO_SYSTEM_CALL, __VA_ARGS__             \
		}                                                                                  \
	}
#define WAKE(time, ...)                                                                            \
	{                                                                                          \
		time, EVENT_SWITCH,                                                                \
		{                                                                                  \
			.step = SWITCH_WAKE_UP, .waker_name = "other", __VA_ARGS__                 \
		}                                                                                  \
	}
#define IN(time, ...)                                                                              \
	{                                                                                          \
		time, EVENT_SWITCH,                                                                \
		{                                                                                  \
			.step = SWITCH_IN, __VA_ARGS__                                             \
		}                                                                                  \
	}
#define ROUND(time)                                                                                \
	{                                                                                          \
		time, EVENT_ROUND                                                                  \
	}
#define EXIT(time)                                                                                 \
	{                                                                                          \
		time, EVENT_EXIT                                                                   \
	}
#define LOSS(time)                                                                                 \
	{                                                                                          \
		time, EVENT_TALLY                                                                  \
	}
#define ASSERT_WAITS(expected, ...)                                                                \
	REQUIRE_OK(check_waits(expected, (const struct step[]){ __VA_ARGS__, {} }))

struct listing {
	struct sink sink;
	struct buffer text;
};

static struct error *list_wait(struct sink *sink, struct event *event)
{
	const struct sample *sample = &event->sample;

	if (event->kind == EVENT_SAMPLE)
		buffer_printf(&container_of(sink, struct listing, sink)->text,
			      "%s%" PRIu64 "-%" PRIu64 " %s/%s;",
			      sample_continues_wait(sample) ? "+" : "",
			      (event->time - sample->period) / MILLISECOND,
			      event->time / MILLISECOND,
			      wait_kind_name(wait_kind_of(sample->labels)),
			      label_set_find(sample->labels, WAKER_LABEL).text);
	return NULL;
}

static struct error *send_step(struct sink *sink, const struct step *step)
{
	struct event event = { step->kind, .pid = 10, .tid = 10, .time = step->time * MILLISECOND };

	if (step->kind == EVENT_SAMPLE)
		event.sample = (struct sample){ .switch_out = &step->details,
						.thread_name = "app",
						.process_name = "app" };
	else if (step->kind == EVENT_SWITCH)
		event.switch_step = &step->details;
	return sink_consume(sink, &event);
}

/* Sampling lasts from 10 ms to 20 s. */
static struct error *check_waits(const char *expected, const struct step *steps)
{
	static const struct sampled_span span = { 10 * MILLISECOND, 20 * SECOND };
	static const struct counter_info counter = { .kind = COUNTER_OFF_CPU };
	const struct stream_info info = { .counters = &counter, .counter_count = 1 };
	struct listing listing = { SINK(NULL, .consume = list_wait) };
	OWNED(sink) outcomes = NULL;
	OWNED(sink) kinds = NULL;
	OWNED(sink) stage = NULL;

	TRY(wait_outcomes_create(&listing.sink, &outcomes));
	TRY(wait_kinds_create(outcomes, &kinds));
	TRY(off_cpu_stage_create(NULL, &span, kinds, &stage));
	TRY(sink_begin(stage, &info));
	for (; steps->time; steps++)
		TRY(send_step(stage, steps));
	TRY(sink_finish(stage));

	CLEANUP(buffer_deinit) struct buffer text = listing.text;
	const char *found = text.size ? (const char *)text.data : "";

	return strcmp(found, expected) == 0 ? NULL : error_create("the waits are %s", found);
}

TEST(the_delay_after_a_wake_up_is_a_wait_for_a_cpu)
{
	ASSERT_WAITS("20-50 other/other;50-55 cpu/;", OUT(20, .count = 1), WAKE(50, .count = 1),
		     IN(55, .count = 1));
}

TEST(a_wait_is_cut_to_the_time_of_sampling)
{
	ASSERT_WAITS("10-20000 other/;", OUT(1, .count = 1), ROUND(21000), IN(22000, .count = 1));
	ASSERT_WAITS("", OUT(1, .count = 1), WAKE(5, .count = 1), IN(6, .count = 1), ROUND(30));
}

TEST(a_return_that_the_kernel_did_not_report_follows_from_the_run_time)
{
	ASSERT_WAITS("20-50 other/other;50-55 cpu/;60-70 cpu/;", OUT(20, .count = 1),
		     WAKE(50, .count = 1),
		     OUT(60, .count = 2, .run_time = 5 * MILLISECOND, .flags = SWITCH_RUNNABLE),
		     IN(70, .count = 2));
}

TEST(an_exit_ends_a_wait_whose_return_was_not_reported)
{
	ASSERT_WAITS("20-50 other/other;50-51 cpu/;", OUT(20, .count = 1), WAKE(50, .count = 1),
		     { 51, EVENT_EXIT }, ROUND(90));
}

TEST(a_wait_does_not_grow_over_lost_records)
{
	ASSERT_WAITS("", OUT(20, .count = 1), WAKE(500, .count = 9), IN(501, .count = 9),
		     ROUND(600));
	ASSERT_WAITS("500-501 cpu/;", OUT(20, .count = 1),
		     OUT(500, .count = 9, .flags = SWITCH_RUNNABLE), IN(501, .count = 9));
	ASSERT_WAITS("", LOSS(15), OUT(20, .count = 1), EXIT(500));
}

TEST(a_thread_that_is_woken_on_its_way_off_the_cpu_waits_only_for_one)
{
	ASSERT_WAITS("20-30 cpu/;", WAKE(20, .count = 0), OUT(20, .count = 1), IN(30, .count = 1));
}

TEST(throttling_is_the_part_of_a_wait_that_the_cgroups_clock_counted)
{
	ASSERT_WAITS("20-90 throttled/;90-120 cpu/;",
		     OUT(20, .count = 1, .flags = SWITCH_RUNNABLE, .throttled_time = SECOND),
		     IN(120, .count = 1, .throttled_time = SECOND + 70 * MILLISECOND));
}

TEST(every_piece_of_a_long_wait_gets_its_waker)
{
	ASSERT_WAITS("20-5000 other/other;+5000-10000 other/other;+10000-12000 other/other;",
		     OUT(20, .count = 1), ROUND(5000), ROUND(7000), ROUND(10000),
		     WAKE(12000, .count = 1), IN(12000, .count = 1));
}
