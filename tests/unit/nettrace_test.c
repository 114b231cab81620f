#include <errno.h>

#include "common/clock.h"
#include "formats/nettrace/clr.h"
#include "tests/unit/unit.h"

#define TICKS_PER_SECOND 1000
#define EVENT_COUNT 3

static void write_text(struct buffer *out, const char *text)
{
	do
		buffer_u16(out, *text);
	while (*text++);
}

static void begin_object(struct buffer *out, const char *type, uint32_t version)
{
	buffer_append(out, "\5\5\1", 3);
	buffer_u32(out, version);
	buffer_u32(out, version);
	buffer_u32(out, strlen(type));
	buffer_append(out, type, strlen(type));
	buffer_u8(out, 6);
}

/* Empties `body`. */
static void write_block(struct buffer *out, const char *type, struct buffer *body)
{
	begin_object(out, type, 2);
	buffer_u32(out, body->size);
	buffer_align(out, 4);
	buffer_append(out, body->data, body->size);
	buffer_u8(out, 6);
	body->size = 0;
}

/* With an uncompressed header, which only the oldest runtimes write. */
static void write_blob(struct buffer *body, uint32_t type, uint32_t sequence,
		       const struct buffer *payload)
{
	static const uint8_t zeros[32];

	if (!body->size) {
		buffer_u32(body, 20);
		buffer_append(body, zeros, 16);
	}
	buffer_u32(body, 76 + payload->size);
	buffer_u32(body, type);
	buffer_u32(body, sequence);
	buffer_u64(body, 7); /* the thread, twice */
	buffer_u64(body, 7);
	buffer_u32(body, 0);
	buffer_u32(body, 1); /* the stack */
	buffer_u64(body, sequence);
	buffer_append(body, zeros, 32);
	buffer_u32(body, payload->size);
	buffer_append(body, payload->data, payload->size);
	buffer_align(body, 4);
}

/* Three events, numbered 1, 2 and 5. */
static void write_trace(struct buffer *out, uint32_t version)
{
	static const uint16_t date[] = { 2026, 1, 4, 1, 0, 0, 0, 0 };
	CLEANUP(buffer_deinit) struct buffer body = {};
	CLEANUP(buffer_deinit) struct buffer payload = {};

	buffer_append(out, "Nettrace\x14\0\0\0!FastSerialization.1", 32);
	begin_object(out, "Trace", version);
	buffer_append(out, date, sizeof(date));
	buffer_u64(out, 0);
	buffer_u64(out, TICKS_PER_SECOND);
	buffer_append(out, (uint32_t[]){ 8, 42, 2, 1000000 }, 16);
	buffer_u8(out, 6);

	buffer_u32(&payload, 1);
	write_text(&payload, "Microsoft-DotNETCore-SampleProfiler");
	buffer_u32(&payload, 0);
	write_blob(&body, 0, 0, &payload);
	write_block(out, "MetadataBlock", &body);
	buffer_append(&body, (uint32_t[]){ 1, 1, 8, 0x1234, 0 }, 20);
	write_block(out, "StackBlock", &body);
	buffer_u32(&body, 0);
	write_block(out, "FutureBlock", &body);
	payload.size = 3;
	write_blob(&body, 1, 1, &payload);
	write_blob(&body, 1, 2, &payload);
	write_blob(&body, 1, 5, &payload);
	write_block(out, "EventBlock", &body);
	buffer_u8(out, 1);
}

struct tally_of_events {
	int count;
	uint64_t last_time;
	uint64_t last_address;
};

static struct error *count_event(void *context, struct nettrace_event *event)
{
	struct tally_of_events *seen = context;

	seen->count += event->provider == NETTRACE_SAMPLER;
	seen->last_time = event->time;
	seen->last_address = cursor_u64(&event->stack);
	return NULL;
}

static struct error *parse(const void *data, size_t size, struct tally_of_events *seen)
{
	OWNED(nettrace_parser) parser = NULL;

	*seen = (struct tally_of_events){};
	TRY(nettrace_parser_create(count_event, seen, &parser));
	TRY(nettrace_parser_feed(parser, data, size));
	return nettrace_parser_finish(parser);
}

TEST(a_stream_may_arrive_a_byte_at_a_time)
{
	CLEANUP(buffer_deinit) struct buffer trace = {};
	OWNED(nettrace_parser) parser = NULL;
	struct tally_of_events seen = {};

	write_trace(&trace, 5);
	REQUIRE_OK(nettrace_parser_create(count_event, &seen, &parser));
	for (size_t i = 0; i < trace.size; i++)
		REQUIRE_OK(nettrace_parser_feed(parser, &trace.data[i], 1));
	REQUIRE_OK(nettrace_parser_finish(parser));
	CU_ASSERT_EQUAL(seen.count, EVENT_COUNT);
	CU_ASSERT_EQUAL(seen.last_time, 5 * MILLISECOND);
	CU_ASSERT_EQUAL(seen.last_address, 0x1234);
	CU_ASSERT_EQUAL(nettrace_parser_take_lost(parser), 2);
	CU_ASSERT_EQUAL(nettrace_parser_header(parser)->pid, 42);
	CU_ASSERT_EQUAL(nettrace_parser_header(parser)->wall_time, 1767225600 * SECOND);
}

TEST(a_cut_anywhere_gives_the_whole_events)
{
	CLEANUP(buffer_deinit) struct buffer trace = {};
	struct tally_of_events seen;
	int previous = 0;

	write_trace(&trace, 4);
	for (size_t size = 0; size < trace.size; size++) {
		ASSERT_FAILS(parse(trace.data, size, &seen), "cut off");
		CU_ASSERT(seen.count == previous || seen.count == previous + 1);
		previous = seen.count;
	}
	CU_ASSERT_EQUAL(previous, EVENT_COUNT);
}

TEST(damage_anywhere_is_survived)
{
	CLEANUP(buffer_deinit) struct buffer trace = {};
	struct tally_of_events seen;

	write_trace(&trace, 4);
	for (size_t i = 0; i < trace.size; i++) {
		trace.data[i] ^= 0xff;
		OWNED(error) error = parse(trace.data, trace.size, &seen);

		CU_ASSERT(!error || error->code == EBADMSG || error->code == ENOTSUP);
		trace.data[i] ^= 0xff;
	}
}

TEST(other_versions_are_refused_by_name)
{
	static const char version_7[32] = "Nettrace\0\0\0\0\7";
	CLEANUP(buffer_deinit) struct buffer trace = {};
	struct tally_of_events seen;

	write_trace(&trace, 7);
	ASSERT_FAILS(parse(trace.data, trace.size, &seen), "version 7");
	ASSERT_FAILS(parse(trace.data + 8, trace.size - 8, &seen), "NetPerf");
	ASSERT_FAILS(parse(version_7, sizeof(version_7), &seen), "version 7");
}

TEST(strings_become_utf8)
{
	static const uint16_t units[] = { 'a', 0xf6, 0x20ac, 0xd83d, 0xde00, 0xd83d, 'b', 0 };
	CLEANUP(buffer_deinit) struct buffer text = {};
	struct cursor cursor = cursor_over(units, sizeof(units));

	CU_ASSERT_STRING_EQUAL(text_read_utf16(&cursor, &text), "aö€\U0001f600\ufffdb");
}

/* Writes what the decoder makes as "load@TIME " and "gc GENERATION for DURATION@TIME ". */
struct transcript {
	struct sink sink;
	struct clr_decoder *decoder;
	struct buffer text;
};

static struct error *transcribe(struct sink *sink, struct event *event)
{
	struct buffer *text = &container_of(sink, struct transcript, sink)->text;

	if (event->kind == EVENT_CODE_LOAD)
		buffer_printf(text, "%s@%d ", event->code.name, (int)event->time);
	else if (event->kind == EVENT_RUNTIME && event->runtime.kind == RUNTIME_GC)
		buffer_printf(text, "gc %d for %d@%d ", (int)event->runtime.value,
			      (int)event->runtime.duration, (int)event->time);
	return NULL;
}

static const struct sink_operations transcribing = { .consume = transcribe };

static void transcript_deinit(struct transcript *transcript)
{
	clr_decoder_destroy(transcript->decoder);
	buffer_deinit(&transcript->text);
}

TEST(each_collection_is_one_event)
{
	/* The time, the event's id and its fields, in an order that several threads might give. */
	static const uint32_t steps[][6] = {
		{ 10, 9, 1 },          { 14, 3 },    { 11, 1, 1, 0, 0, 0 }, /* a young collection */
		{ 20, 9, 0 },          { 21, 3 }, /* not for the collector */
		{ 30, 9, 1 },          { 32, 3 },    { 40, 9, 6 },          { 45, 3 },
		{ 31, 1, 2, 2, 0, 1 }, { 50, 2, 2 }, /* a background one, with two pauses */
	};
	CLEANUP(transcript_deinit) struct transcript out = { .sink.operations = &transcribing };

	REQUIRE_OK(clr_decoder_create(&out.sink, &out.decoder));
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		struct nettrace_event event = { .provider = NETTRACE_RUNTIME,
						.time = steps[i][0],
						.id = steps[i][1],
						.payload = cursor_over(&steps[i][2], 16) };

		REQUIRE_OK(clr_decoder_add(out.decoder, &event));
	}
	REQUIRE_OK(clr_decoder_settle(out.decoder, 42));
	REQUIRE_OK(clr_decoder_settle(out.decoder, UINT64_MAX));
	CU_ASSERT_STRING_EQUAL(out.text.data, "gc 0 for 4@14 gc 2 for 7@45 ");
}

static struct error *add_method(struct clr_decoder *decoder, bool is_listed, const char *name,
				uint64_t start, bool is_dynamic)
{
	CLEANUP(buffer_deinit) struct buffer payload = {};

	buffer_append(&payload, (uint64_t[]){ 1, 1, start }, 24);
	buffer_append(&payload, (uint32_t[]){ 16, 0, 0x8 | is_dynamic }, 12);
	write_text(&payload, "");
	write_text(&payload, name);
	write_text(&payload, "");
	struct nettrace_event event = { .provider = is_listed ? NETTRACE_RUNDOWN : NETTRACE_RUNTIME,
					.id = 143 + is_listed,
					.time = 70 + is_listed,
					.payload = cursor_over(payload.data, payload.size) };

	return clr_decoder_add(decoder, &event);
}

TEST(a_listed_method_reaches_back_only_as_far_as_is_certain)
{
	CLEANUP(transcript_deinit) struct transcript out = { .sink.operations = &transcribing };
	bool has_more;

	REQUIRE_OK(clr_decoder_create(&out.sink, &out.decoder));
	REQUIRE_OK(add_method(out.decoder, true, "permanent", 0x100, false));
	REQUIRE_OK(add_method(out.decoder, true, "dynamic", 0x200, true));
	REQUIRE_OK(add_method(out.decoder, true, "recent", 0x300, true));
	REQUIRE_OK(add_method(out.decoder, false, "recent", 0x300, true));
	REQUIRE_OK(clr_decoder_announce_listed(out.decoder, 60, SIZE_MAX, &has_more));
	CU_ASSERT_FALSE(has_more);
	CU_ASSERT_STRING_EQUAL(out.text.data, "recent@70 permanent@0 dynamic@60 ");
}
