#include "profile/view/ranking.h"

#include "tests/unit/fake_stream.h"
#include "tests/unit/unit.h"

struct fixture {
	struct ranker *ranker;
	struct fake_stream stream;
	const struct ranking *ranking;
};

static void fixture_deinit(struct fixture *fixture)
{
	ranker_destroy(fixture->ranker);
	fake_stream_deinit(&fixture->stream);
}

static struct error *start(struct fixture *fixture)
{
	TRY(ranker_create(0, &fixture->ranker));
	fixture->ranking = ranker_ranking(fixture->ranker, 0);
	return fake_stream_begin(&fixture->stream, ranker_sink(fixture->ranker), &fake_clock, 1);
}

/* All zeros if there is none. */
static struct ranked_function named(const struct ranking *ranking, const char *name)
{
	vector_for_each(function, &ranking->functions) {
		if (strcmp(function->name, name) == 0)
			return *function;
	}
	return (struct ranked_function){};
}

static double call_weight(const struct ranking *ranking, const char *caller, const char *callee)
{
	vector_for_each(call, &ranking->calls) {
		if (strcmp(ranking->functions.items[call->caller].name, caller) == 0 &&
		    strcmp(ranking->functions.items[call->callee].name, callee) == 0)
			return call->total.weight;
	}
	return 0;
}

TEST(a_recursive_stack_counts_once_in_totals_and_calls)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|walk|walk|walk|leaf", 30));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|walk", 10));
	REQUIRE_OK(ranker_advance(fixture.ranker, 1, 1));
	CU_ASSERT_EQUAL(named(fixture.ranking, "walk").self, 10);
	CU_ASSERT_EQUAL(named(fixture.ranking, "walk").total.weight, 40);
	CU_ASSERT_EQUAL(call_weight(fixture.ranking, "main", "walk"), 40);
	CU_ASSERT_EQUAL(call_weight(fixture.ranking, "walk", "walk"), 30);
	CU_ASSERT_EQUAL(call_weight(fixture.ranking, "leaf", "walk"), 0);
}

TEST(old_samples_fade_and_are_forgotten)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|old", 100));
	REQUIRE_OK(ranker_advance(fixture.ranker, 0.5, 1));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|skipped", 100));
	REQUIRE_OK(ranker_skip(fixture.ranker));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|new", 100));
	REQUIRE_OK(ranker_advance(fixture.ranker, 0.5, 1));
	CU_ASSERT_EQUAL(named(fixture.ranking, "old").self, 50);
	CU_ASSERT_EQUAL(named(fixture.ranking, "new").self, 100);
	CU_ASSERT_EQUAL(call_weight(fixture.ranking, "main", "old"), 50);
	CU_ASSERT_EQUAL(fixture.ranking->whole, 150);
	CU_ASSERT_EQUAL(fixture.ranking->whole / fixture.ranking->seconds, 100);
	REQUIRE_OK(ranker_advance(fixture.ranker, 0.01, 1));
	CU_ASSERT_EQUAL(fixture.ranking->functions.count + fixture.ranking->calls.count, 0);
	CU_ASSERT_EQUAL(fixture.ranking->evicted, 0);
}

TEST(endless_new_functions_stay_within_the_caps_and_the_heaviest_stays)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};
	char stack[64];

	REQUIRE_OK(start(&fixture));
	REQUIRE_OK(fake_stream_sample(&fixture.stream, "main|hot", 1000));
	for (int i = 0; i < 4 * MAX_RANKED_CALLS; i++) {
		snprintf(stack, sizeof(stack), "main|a%d|b%d|c%d", i % 499, i % 503, i);
		REQUIRE_OK(fake_stream_sample(&fixture.stream, stack, 1));
		if (i % MAX_RANKED_CALLS == 0)
			REQUIRE_OK(ranker_advance(fixture.ranker, 1, 1));
	}
	REQUIRE_OK(ranker_advance(fixture.ranker, 1, 1));
	REQUIRE_OK(ranker_advance(fixture.ranker, 1, 1));
	CU_ASSERT_EQUAL(fixture.ranking->functions.count, MAX_RANKED_FUNCTIONS);
	CU_ASSERT(fixture.ranking->calls.count <= MAX_RANKED_CALLS);
	CU_ASSERT(fixture.ranking->evicted > 0);
	CU_ASSERT_EQUAL(named(fixture.ranking, "hot").self, 1000);
	CU_ASSERT_EQUAL(call_weight(fixture.ranking, "main", "hot"), 1000);
}
