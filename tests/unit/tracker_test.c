#include "common/clock.h"
#include "pipeline/tracker.h"
#include "tests/unit/symbolizer_fixture.h"

#define NO_SUCH_PID (1 << 22) /* the kernel's ids are all below this */

struct exit_counter {
	struct sink sink;
	int count;
};

static struct error *count_exit(struct sink *sink, struct event *event)
{
	container_of(sink, struct exit_counter, sink)->count += event->kind == EVENT_EXIT;
	return NULL;
}

static struct error *start_process(struct sink *tracker, int pid)
{
	struct event event = { EVENT_NAME, pid, pid, .name = { "app", .is_exec = true } };

	return sink_consume(tracker, &event);
}

static struct error *pass_seconds(struct sink *tracker)
{
	for (int second = 0; second < 4; second++) {
		struct event round = { EVENT_ROUND, .time = clock_now() + second * SECOND };

		TRY(sink_consume(tracker, &round));
	}
	return NULL;
}

static void check_lost_exits(int count, bool is_reported)
{
	OWNED(symbolizer) symbolizer = symbolizer_with((struct symbolizer_options){});
	struct exit_counter exits = { SINK(NULL, .consume = count_exit) };
	OWNED(sink) tracker = NULL;

	REQUIRE_OK(tracker_create(symbolizer, true, &exits.sink, &tracker));
	REQUIRE_OK(start_process(tracker, getpid()));
	for (int i = 0; i < count; i++)
		REQUIRE_OK(start_process(tracker, NO_SUCH_PID + i));
	REQUIRE_OK(sink_tally(tracker, 0, (struct tally){ TALLY_LOST_SIDE_BAND, 0, is_reported }));
	REQUIRE(symbolizer_change_id(symbolizer, NO_SUCH_PID));
	REQUIRE_OK(pass_seconds(tracker));
	CU_ASSERT_EQUAL(exits.count, count);
	CU_ASSERT_FALSE(symbolizer_change_id(symbolizer, NO_SUCH_PID));
	CU_ASSERT(symbolizer_change_id(symbolizer, getpid()) != 0);
}

TEST(a_process_whose_exit_was_lost_is_forgotten)
{
	check_lost_exits(1, true);
}

TEST(lost_exits_cannot_pile_up_when_the_loss_is_never_reported)
{
	check_lost_exits(5000, false);
}
