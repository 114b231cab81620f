#include "profile/quality/quality.h"
#include "tests/unit/fake_stream.h"
#include "tests/unit/unit.h"

struct fixture {
	struct quality quality;
	struct sink *stage;
	struct fake_stream stream;
	struct buffer text;
};

static struct error *fixture_init(struct fixture *fixture)
{
	TRY(quality_stage_create(&fixture->quality, NULL, &fixture->stage));
	return fake_stream_begin(&fixture->stream, fixture->stage, &fake_clock, 1);
}

static void fixture_deinit(struct fixture *fixture)
{
	sink_destroy(fixture->stage);
	quality_deinit(&fixture->quality);
	fake_stream_deinit(&fixture->stream);
	buffer_deinit(&fixture->text);
}

static const char *summary(struct fixture *fixture)
{
	fixture->text.size = 0;
	quality_describe(&fixture->quality, &fixture->text);
	return (const char *)fixture->text.data;
}

TEST(a_clean_stream_takes_one_line)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(fixture_init(&fixture));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|work", 1));
	fixture.stream.event.sample.flags = SAMPLE_UNWOUND_IN_KERNEL;
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|work", 1));
	CU_ASSERT_STRING_EQUAL(summary(&fixture),
			       "mixprof: 2 samples, 0 lost, 0 throttled, 0 "
			       "truncated, 0 unnamed; 50.0% unwound in the kernel\n");
}

TEST(every_shortfall_has_a_cause_and_a_remedy)
{
	struct quality quality = { .samples = 1, .guessed = 1, .ambiguous = 1 };
	struct shortfall shortfalls[MAX_SHORTFALLS];

	for (int i = 0; i < TRUNCATION_COUNT; i++)
		quality.truncated[i] = i;
	for (int i = 0; i < UNNAMED_CAUSE_COUNT; i++)
		quality.final_unnamed.leaf[i] = quality.final_unnamed.caller[i] = 1;
	for (int i = 0; i < TALLY_KIND_COUNT; i++)
		quality.tallies[i] = 1;
	quality.tallies[TALLY_TIME_ENABLED] = 2;
	size_t count = quality_shortfalls(&quality, shortfalls);

	CU_ASSERT(count >= TRUNCATION_COUNT + 2 * UNNAMED_CAUSE_COUNT + 7);
	for (size_t i = 0; i < count; i++)
		CU_ASSERT(shortfalls[i].cause && shortfalls[i].remedy);
	CU_ASSERT_STRING_EQUAL(shortfalls[count - 1].kind, "multiplexed");
}

TEST(late_names_move_samples_out_of_the_unnamed_counts)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};
	const struct quality *quality = &fixture.quality;

	REQUIRE_OK(fixture_init(&fixture));
	for (int i = 0; i < 3; i++)
		REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|jit?2000|jit?10ff", 1));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "?50|jit?1100", 1));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|jit?1101", 1));
	CU_ASSERT_EQUAL(quality_unnamed(quality), 5);

	REQUIRE_OK(fake_stream_late_name(&fixture.stream, "leaf", 0x10ff, 2));
	CU_ASSERT_EQUAL(quality_unnamed(quality), 1);
	CU_ASSERT_EQUAL(quality_unnamed_counts(quality).caller[UNNAMED_JIT], 3);
	CU_ASSERT_EQUAL(quality_unnamed_counts(quality).caller[UNNAMED_STRIPPED], 1);

	REQUIRE_OK(fake_stream_late_name(&fixture.stream, "vast", 0x2000, UINT64_MAX));
	CU_ASSERT_EQUAL(quality_unnamed(quality), 1);
	CU_ASSERT_EQUAL(quality_unnamed_counts(quality).caller[UNNAMED_JIT], 0);
}

TEST(a_late_name_does_not_reach_an_earlier_stream)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(fixture_init(&fixture));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "jit?1000", 1));
	REQUIRE_OK(fake_stream_begin(&fixture.stream, fixture.stage, &fake_clock, 1));
	REQUIRE_OK(fake_stream_late_name(&fixture.stream, "other", 0x1000, 16));
	CU_ASSERT_EQUAL(quality_unnamed(&fixture.quality), 1);
}

TEST(notices_are_distinct_capped_and_escaped)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(fixture_init(&fixture));
	for (int i = 0; i < 200; i++)
		REQUIRE_OK(sink_notice(fixture.stage, 0, 0, "\033[2J %d", i / 2));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|?10", 1));
	CU_ASSERT_EQUAL(fixture.quality.notices.values.count, 64);
	CU_ASSERT(fixture.quality.omitted_notices > 0);
	CU_ASSERT_PTR_NULL(strchr(summary(&fixture), '\033'));
	CU_ASSERT_PTR_NOT_NULL(strstr(summary(&fixture), "most often /bin/app"));
}
