#include "common/clock.h"
#include "mixprof.h"
#include "tests/unit/unit.h"

static struct error *internal(struct mixprof_error *error)
{
	return (struct error *)error;
}

static struct error *try_open(const void *options)
{
	struct mixprof_session *session;
	struct error *error = internal(mixprof_session_open(options, NULL, &session));

	CU_ASSERT_EQUAL(!session, !!error);
	mixprof_session_close(session);
	return error;
}

TEST(a_struct_without_its_size_is_refused)
{
	ASSERT_FAILS(try_open(&(struct mixprof_options){}), "mixprof_options.size is 0");
	ASSERT_FAILS(internal(mixprof_read("perf.data", NULL, &(struct mixprof_summary){})),
		     "mixprof_summary.size is 0");
}

TEST(a_newer_struct_is_refused_only_if_it_uses_a_new_field)
{
	struct {
		struct mixprof_options known;
		uint64_t added;
	} options = { { .size = sizeof(options), .max_stack = 5000 }, 1 };

	ASSERT_FAILS(try_open(&options), "sets a field that libmixprof");
	options.added = 0;
	ASSERT_FAILS(try_open(&options), "the limit is 4096");
}

TEST(the_fields_past_an_older_struct_are_not_read)
{
	struct mixprof_options options = {
		.size = offsetof(struct mixprof_options, frequency),
		.events = "no-such-event",
		.max_stack = 5000,
	};

	ASSERT_FAILS(try_open(&options), "no-such-event");
}

static bool count_to_three(void *context, const struct mixprof_sample *sample)
{
	CU_ASSERT_EQUAL(sample->pid, getpid());
	CU_ASSERT(sample->depth > 0 && sample->period > 0);
	return ++*(int *)context < 3;
}

TEST(a_session_on_its_own_process_ends_when_the_callback_has_enough)
{
	int pid = getpid();
	int calls = 0;
	struct mixprof_options options = { .size = sizeof(options), .pids = &pid, .pid_count = 1 };
	struct mixprof_callbacks callbacks = { sizeof(callbacks), &calls, count_to_three, NULL };
	struct mixprof_summary summary = { .size = sizeof(summary) };
	struct mixprof_session *session;

	SKIP_UNLESS(MAY_SAMPLE);
	REQUIRE_OK(internal(mixprof_session_open(&options, &callbacks, &session)));
	for (int round = 0; round < 1000 && !mixprof_session_is_over(session); round++) {
		uint64_t until = clock_read(CLOCK_THREAD_CPUTIME_ID) + 5 * MILLISECOND;

		while (clock_read(CLOCK_THREAD_CPUTIME_ID) < until)
			continue;
		REQUIRE_OK(internal(mixprof_session_poll(session)));
	}
	REQUIRE_OK(internal(mixprof_session_finish(session, &summary)));
	CU_ASSERT_EQUAL(calls, 3);
	CU_ASSERT_EQUAL(summary.samples, 3);
	ASSERT_FAILS(internal(mixprof_session_poll(session)), "has finished");
	mixprof_session_close(session);
}
