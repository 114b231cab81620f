#include <zlib.h>

#include "common/clock.h"
#include "common/cursor.h"
#include "formats/exporter.h"
#include "formats/pprof/pprof.h"
#include "formats/protobuf.h"
#include "profile/build/container.h"
#include "tests/unit/fake_stream.h"
#include "tests/unit/unit.h"

#define ID "3f4b0c1d2e3f4a5b6c7d8e9f0a1b2c3d4e5f6a7b8c9d0e1f2a3b4c5d6e7f8a9b"
#define HARDWARE(event)                                                                            \
	{                                                                                          \
		.type = PERF_TYPE_HARDWARE, .config = (event)                                      \
	}

#define ASSERT_HAS(text, part) CU_ASSERT_PTR_NOT_NULL(strstr(text, part))

struct fixture {
	struct profile_options options;
	struct export_options export;
	struct profile *profile;
	struct fake_stream stream;
	char *output;
};

static void fixture_deinit(struct fixture *fixture)
{
	profile_destroy(fixture->profile);
	fake_stream_deinit(&fixture->stream);
	free(fixture->output);
}

static struct error *start(struct fixture *fixture, const struct counter_info *counters,
			   uint32_t count)
{
	if (!fixture->profile)
		TRY(profile_create(&fixture->options, &fixture->profile));
	return fake_stream_begin(&fixture->stream, profile_sink(fixture->profile), counters, count);
}

static struct error *add(struct fixture *fixture, const char *stack, uint64_t period)
{
	return fake_stream_sample(&fixture->stream, stack, period);
}

/* The output, or the error's message. */
static const char *export(struct fixture *fixture, const struct exporter *exporter)
{
	struct view view;
	size_t size;

	free(take(fixture->output));
	FILE *out = open_memstream(&fixture->output, &size);
	struct error *error = view_init(&view, fixture->profile, &fixture->export.view);

	fixture->export.title = "test";
	if (!error)
		error = exporter->write(&view, &fixture->export, out);
	if (error)
		fputs(error->message, out);
	error_destroy(error);
	fclose(out);
	return fixture->output;
}

static const char *folded(struct fixture *fixture)
{
	return export(fixture, &folded_exporter);
}

static const char *text(struct fixture *fixture)
{
	return export(fixture, &text_exporter);
}

TEST(stacks_weigh_their_periods_unless_asked_otherwise)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	for (int i = 0; i < 1000; i++)
		REQUIRE_OK(add(&fixture, "main|often", 1));
	REQUIRE_OK(add(&fixture, "main|heavy", 5000));
	CU_ASSERT_EQUAL(fixture.profile->entries.count, 2);
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;main;heavy 5000\napp;main;often 1000\n");
	fixture.export.view.counts_samples = true;
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;main;heavy 1\napp;main;often 1000\n");
}

TEST(gaps_are_shown_as_gaps)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	fixture.stream.event.sample.truncation = TRUNCATION_NO_RULE;
	REQUIRE_OK(add(&fixture, "?1a|a;b\n|kernel?1|kernel?2", 1));
	REQUIRE_OK(add(&fixture, "?1a|a;b\n|kernel?3", 1));
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;[truncated];app+0x1a;a:b\\x0a;[kernel] 2\n");
}

TEST(late_names_rename_earlier_frames)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	REQUIRE_OK(add(&fixture, "main|jit?1000", 1));
	REQUIRE_OK(add(&fixture, "main|jit?1008", 2));
	REQUIRE_OK(add(&fixture, "main|jit?1010", 4));
	REQUIRE_OK(fake_stream_late_name(&fixture.stream, "Run", 0x1000, 0x10));
	REQUIRE_OK(add(&fixture, "main|jit:Run", 8));
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;main;Run 11\napp;main;[jit]+0x1010 4\n");
	CU_ASSERT_EQUAL(quality_unnamed(&fixture.profile->quality), 1);
}

TEST(a_symbol_filter_waits_for_late_names)
{
	char *wanted = "Run";
	struct filter filter = { .symbols = { &wanted, 1, 1 } };
	CLEANUP(fixture_deinit) struct fixture fixture = { .options.filter = &filter };

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	REQUIRE_OK(add(&fixture, "main|jit?1000", 1));
	REQUIRE_OK(add(&fixture, "main|jit?2000", 1));
	REQUIRE_OK(add(&fixture, "main|Runner", 2));
	REQUIRE_OK(fake_stream_late_name(&fixture.stream, "Run (int)", 0x1000, 0x10));
	REQUIRE_OK(sink_finish(fixture.stream.sink));
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;main;Run (int) 1\n");
	ASSERT_HAS(text(&fixture), "(25.00% of all)");
}

TEST(an_async_method_is_found_by_its_raw_name)
{
	char *wanted = "Cart.<Pay>d__5:MoveNext";
	struct filter filter = { .symbols = { &wanted, 1, 1 } };
	CLEANUP(fixture_deinit) struct fixture fixture = { .options.filter = &filter };

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	REQUIRE_OK(add(&fixture, "main|jit:Cart.<Pay>d__5:MoveNext ()", 1));
	REQUIRE_OK(add(&fixture, "main|jit:Cart:Pay (int)", 2));
	REQUIRE_OK(add(&fixture, "main|jit:Cart.<Payment>d__6:MoveNext ()", 4));
	REQUIRE_OK(sink_finish(fixture.stream.sink));
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;main;Cart:Pay 1\n");
	fixture.export.text.row_filter = &filter;
	ASSERT_HAS(text(&fixture), "Cart:Pay");
	fixture.export.text = (struct text_options){ .layout = TEXT_CALLERS, .function = wanted };
	ASSERT_HAS(text(&fixture), "main");
}

TEST(tiers_merge_unless_asked_for)
{
	for (int apart = 0; apart <= 1; apart++) {
		CLEANUP(fixture_deinit) struct fixture fixture = {};

		fixture.options.detail = apart ? DETAIL_TIERS : 0;
		REQUIRE_OK(start(&fixture, &fake_clock, 1));
		REQUIRE_OK(add(&fixture, "jit:Run@Tier0", 1));
		REQUIRE_OK(add(&fixture, "jit:Run@Tier1", 2));
		CU_ASSERT_STRING_EQUAL(folded(&fixture),
				       apart ? "app;Run [Tier0] 1\napp;Run [Tier1] 2\n"
					     : "app;Run 3\n");
	}
}

TEST(streams_merge_by_name_whatever_their_ids)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	REQUIRE_OK(add(&fixture, "main|first", 1));
	REQUIRE_OK(sink_finish(fixture.stream.sink));
	fake_stream_deinit(&fixture.stream);
	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	REQUIRE_OK(add(&fixture, "start|second", 2));
	REQUIRE_OK(add(&fixture, "main|first", 4));
	CU_ASSERT_EQUAL(fixture.profile->events.count, 1);
	CU_ASSERT_EQUAL(fixture.profile->entries.count, 2);
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;main;first 5\napp;start;second 2\n");
}

TEST(recursion_counts_once_in_a_total)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	REQUIRE_OK(add(&fixture, "main|walk|walk|walk", 1));
	REQUIRE_OK(add(&fixture, "main|walk|walk|visit", 2));
	REQUIRE_OK(add(&fixture, "main|other|visit", 1));
	ASSERT_HAS(text(&fixture), "   25.00%   75.00%  app     walk\n");

	fixture.export.text = (struct text_options){ .layout = TEXT_CALLERS, .function = "visit" };
	ASSERT_HAS(text(&fixture), "   75.00%   75.00%  visit\n"
				   "   50.00%           |-walk\n"
				   "   50.00%           | walk\n"
				   "   50.00%           | main\n"
				   "   25.00%           `-other\n");
	fixture.export.text.function = "Visi";
	ASSERT_HAS(text(&fixture), "did you mean 'visit'?");
}

TEST(a_group_gives_ratios_for_each_function)
{
	struct counter_info group[] = {
		{ "cycles", HARDWARE(PERF_COUNT_HW_CPU_CYCLES), .is_read = true },
		{ "instructions", HARDWARE(PERF_COUNT_HW_INSTRUCTIONS), .is_read = true },
		{ "cache-misses", HARDWARE(PERF_COUNT_HW_CACHE_MISSES), .is_read = true },
		{ "cache-references", HARDWARE(PERF_COUNT_HW_CACHE_REFERENCES), .is_read = true },
	};
	CLEANUP(fixture_deinit) struct fixture fixture = {};
	struct sample *sample = &fixture.stream.event.sample;

	for (size_t i = 0; i < ARRAY_SIZE(group); i++)
		counter_classify(&group[i]);
	REQUIRE_OK(start(&fixture, group, 4));
	sample->group_size = 4;
	sample->group_periods = (uint64_t[]){ 1000, 3500, 0, 60 };
	REQUIRE_OK(add(&fixture, "compute", 1000));
	sample->group_periods = (uint64_t[]){ 1000, 500, 20, 20 };
	REQUIRE_OK(add(&fixture, "chase", 1000));
	REQUIRE_OK(sink_tally(fixture.stream.sink, 0, (struct tally){ TALLY_TIME_ENABLED, 0, 10 }));
	REQUIRE_OK(sink_tally(fixture.stream.sink, 0, (struct tally){ TALLY_TIME_RUNNING, 0, 4 }));
	const char *report = text(&fixture);

	ASSERT_HAS(report, "cycles: 2 samples, 2,000 cycles\n");
	ASSERT_HAS(report, "instructions: 2 samples, 4,000 events, 2.00 IPC\n");
	ASSERT_HAS(report,
		   "cache-misses: 1 sample, 20 events, 5.00 per 1000 instructions, 25.00% of");
	ASSERT_HAS(report, "ran 40.0% of the time");
	ASSERT_HAS(report, "3.50               0.00  app     compute\n");
	ASSERT_HAS(report, "0.50              40.00  app     chase\n");
	fixture.export.view.events = "branches";
	ASSERT_HAS(text(&fixture), "no event 'branches'; it has cycles, instructions");
}

TEST(the_halves_of_a_hybrid_cpu_share_a_column)
{
	static const struct counter_info halves[] = {
		{ "cpu_core/cycles/u", HARDWARE(UINT64_C(4) << 32), .leader = 0 },
		{ "cpu_atom/cycles/u", HARDWARE(UINT64_C(8) << 32), .leader = 1 },
	};
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture, halves, 2));
	REQUIRE_OK(add(&fixture, "work", 1));
	fixture.stream.event.sample.counter = 1;
	REQUIRE_OK(add(&fixture, "work", 2));
	ASSERT_HAS(text(&fixture), "# cycles:u: 2 samples, 3 events");
	fixture.export.view.events = "cpu_atom/cycles/u";
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;work 2\n");
}

TEST(wall_time_adds_blocked_time_to_running_time)
{
	static const struct counter_info counters[] = {
		{ "cycles",
		  { .freq = 1, .sample_freq = 1000 },
		  .unit = UNIT_CYCLES,
		  .role = ROLE_CYCLES },
		{ .name = "offcpu-time",
		  .leader = 1,
		  .kind = COUNTER_OFF_CPU,
		  .unit = UNIT_NANOSECONDS },
	};
	CLEANUP(fixture_deinit) struct fixture fixture = {};

	REQUIRE_OK(start(&fixture, counters, 2));
	REQUIRE_OK(add(&fixture, "run", 77));
	fixture.stream.event.sample.counter = 1;
	REQUIRE_OK(add(&fixture, "sleep", 3 * MILLISECOND));
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;run 77\n");
	fixture.export.view.time = VIEW_OFF_CPU;
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;sleep 3000000\n");
	fixture.export.view.time = VIEW_WALL;
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;run 1000000\napp;sleep 3000000\n");
	ASSERT_HAS(text(&fixture), "4.00 ms of wall-clock time");
}

TEST(time_buckets_widen_and_lose_nothing)
{
	CLEANUP(fixture_deinit) struct fixture fixture = { .options.max_time_buckets = 16 };
	uint64_t period = 0;

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	for (int i = 0; i < 1000; i++)
		REQUIRE_OK(add(&fixture, i < 499 ? "early" : "late", 3));
	CU_ASSERT_EQUAL(fixture.profile->timeline.bucket_width, 100 * MILLISECOND);
	CU_ASSERT_EQUAL(fixture.profile->timeline.slices.count, 11);
	vector_for_each(slice, &fixture.profile->timeline.slices) {
		CU_ASSERT_EQUAL(slice->entry, slice->bucket >= 5);
		period += slice->amount.period;
	}
	CU_ASSERT_EQUAL(period, 3000);
}

TEST(a_window_is_judged_on_the_wall_clock)
{
	struct filter filter = { .since = SECOND + 2 * MILLISECOND,
				 .until = SECOND + 4 * MILLISECOND };
	CLEANUP(fixture_deinit) struct fixture fixture = { .options.filter = &filter };

	ASSERT_FAILS(start(&fixture, &fake_clock, 1), "no wall-clock time");
	fixture.stream.info.anchor_time = 5 * MILLISECOND;
	fixture.stream.info.anchor_wall_time = SECOND + 5 * MILLISECOND;
	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	for (int i = 0; i < 5; i++)
		REQUIRE_OK(add(&fixture, "work", 1 << i));
	CU_ASSERT_STRING_EQUAL(folded(&fixture), "app;work 6\n");
}

TEST(container_ids_come_from_cgroup_paths)
{
	static const char *const inside[] = {
		"/docker/" ID,
		"/system.slice/docker-" ID ".scope",
		"/kubepods/burstable/pod0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0/" ID,
		"/kubepods.slice/kubepods-pod0f1e.slice/cri-containerd-" ID ".scope",
		"/system.slice/containerd.service/kubepods-pod0f1e.slice:cri-containerd:" ID,
		"/kubepods.slice/crio-" ID ".scope/container",
		"/machine.slice/libpod-" ID ".scope/init.scope",
	};
	static const char *const outside[] = {
		NULL,
		"/",
		"/system.slice/docker.service",
		"/docker/" ID "0",
		"/machine.slice/libpod-conmon-" ID ".scope",
	};
	char id[CONTAINER_ID_LENGTH + 1];

	for (size_t i = 0; i < ARRAY_SIZE(inside); i++)
		CU_ASSERT(container_id_from_cgroup(inside[i], id) && strcmp(id, ID) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(outside); i++)
		CU_ASSERT(!container_id_from_cgroup(outside[i], id) && !*id);
}

TEST(samples_are_filtered_and_grouped_by_cgroup)
{
	char *wanted = "docker/";
	struct filter filter = { .cgroups = { &wanted, 1, 1 } };
	CLEANUP(fixture_deinit)
	struct fixture fixture = { .options = { DETAIL_CGROUP, &filter, 0 } };
	static const char *const cgroups[] = { "/docker/" ID, "/docker", "/dockerd", NULL };

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	for (size_t i = 0; i < ARRAY_SIZE(cgroups); i++) {
		fixture.stream.event.sample.cgroup = cgroups[i];
		REQUIRE_OK(add(&fixture, "work", i ? 1 : 3));
	}
	fixture.export.view.is_relative = true;
	REQUIRE_OK(table_keys_parse("container", &fixture.export.text.keys));
	ASSERT_HAS(text(&fixture), "   75.00%  3f4b0c1d2e3f\n   25.00%  -\n");
}

TEST(pauses_are_summarised)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};
	struct event event = { .kind = EVENT_RUNTIME, .pid = 10 };

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	for (uint64_t i = 200; i > 0; i--) {
		event.runtime =
			(struct runtime_event){ RUNTIME_GC, i * MILLISECOND, i == 7, .name = "" };
		REQUIRE_OK(sink_consume(fixture.stream.sink, &event));
		event.runtime = (struct runtime_event){ RUNTIME_HEAP_SIZE, 0, i << 20, .name = "" };
		REQUIRE_OK(sink_consume(fixture.stream.sink, &event));
	}
	const char *report = text(&fixture);

	ASSERT_HAS(report, "GC pauses  200, total 20.10 s");
	ASSERT_HAS(report, "median 100.50 ms, p99 198.00 ms, maximum 200.00 ms");
	ASSERT_HAS(report, "generation 0: 199, generation 1: 1");
	ASSERT_HAS(report, "peak 200.00 MiB, last 1.00 MiB");
	ASSERT_HAS(export(&fixture, &json_exporter), "\"p99_ns\": 198000000");
}

struct parts {
	size_t count;
	size_t samples;
	size_t largest;
};

static struct error *count_part(void *context, const struct buffer *gzipped, size_t stack_count)
{
	struct parts *parts = context;
	uint8_t plain[8192];
	z_stream stream = { .next_in = gzipped->data,
			    .avail_in = gzipped->size,
			    .next_out = plain,
			    .avail_out = sizeof(plain) };

	CU_ASSERT_EQUAL(inflateInit2(&stream, MAX_WBITS + 16), Z_OK);
	CU_ASSERT_EQUAL(inflate(&stream, Z_FINISH), Z_STREAM_END);
	struct cursor cursor = cursor_over(plain, stream.total_out);
	size_t samples = 0;

	inflateEnd(&stream);
	while (cursor_remaining(&cursor)) {
		uint64_t tag = cursor_uleb128(&cursor);
		uint64_t value = cursor_uleb128(&cursor);

		if (tag & 2)
			cursor_bytes(&cursor, value);
		samples += tag >> 3 == PROFILE_SAMPLE;
	}
	CU_ASSERT(!cursor.failed && samples == stack_count);
	*parts = (struct parts){ parts->count + 1, parts->samples + samples,
				 max_u64(parts->largest, cursor.size) };
	return NULL;
}

TEST(pprof_splits_at_a_servers_limits)
{
	CLEANUP(fixture_deinit) struct fixture fixture = {};
	struct parts parts = {};
	struct pprof_options options = { .max_stacks = 30, .emit = count_part, .context = &parts };
	struct view view;
	char stack[32];

	REQUIRE_OK(start(&fixture, &fake_clock, 1));
	for (int i = 0; i < 100; i++) {
		snprintf(stack, sizeof(stack), "main|function_%d", i);
		REQUIRE_OK(add(&fixture, stack, 1));
	}
	REQUIRE_OK(view_init(&view, fixture.profile, &fixture.export.view));
	REQUIRE_OK(pprof_encode(&view, &options));
	CU_ASSERT(parts.count == 4 && parts.samples == 100 && parts.largest > 700);

	parts = (struct parts){};
	options.max_size = 700;
	REQUIRE_OK(pprof_encode(&view, &options));
	CU_ASSERT(parts.samples == 100 && parts.largest <= 700);
}

TEST(the_longest_extension_names_the_format)
{
	CU_ASSERT_PTR_EQUAL(exporter_for_path("a.JSON"), &json_exporter);
	CU_ASSERT_PTR_EQUAL(exporter_for_path("a.speedscope.json"), &speedscope_exporter);
	CU_ASSERT_PTR_EQUAL(exporter_for_path("a.pb.gz"), &pprof_exporter);
	CU_ASSERT_PTR_NULL(exporter_for_path("json"));
}

TEST(a_pause_finds_its_samples_among_those_of_a_process_that_is_ahead)
{
	CLEANUP(paused_samples_deinit) struct paused_samples paused = {};
	struct event sample = { EVENT_SAMPLE, .sample.runtime = RUNTIME_ID_DOTNET };
	struct event pause = { EVENT_RUNTIME, 1, .time = 30, .runtime = { RUNTIME_GC, 20 } };

	for (uint64_t time = 1; time <= 100; time++) {
		for (sample.pid = 1; sample.pid <= 2; sample.pid++) {
			sample.time = time + (sample.pid == 2 ? 50 : 0);
			REQUIRE_OK(paused_samples_add(&paused, &sample, sample.pid,
						      amount_of(1, time)));
		}
	}
	REQUIRE_OK(paused_samples_note(&paused, &pause));
	CU_ASSERT_EQUAL(paused_samples_of(&paused, 1).samples, 20);
	CU_ASSERT_EQUAL(paused_samples_of(&paused, 1).period, (11 + 30) * 20 / 2);
	CU_ASSERT_EQUAL(paused_samples_of(&paused, 2).samples, 0);
}
