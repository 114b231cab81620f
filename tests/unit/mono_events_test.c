/* The fixtures hold one of each record that version 1 of the hook wrote for RuntimeEvents.cs. */
#include <fcntl.h>
#include <sys/mman.h>

#include "common/file.h"
#include "formats/jit/jitdump.h"
#include "formats/jit/mono_events.h"
#include "tests/unit/unit.h"

#define FIXTURE "tests/fixtures/hook-v1"
#define FIXTURE_RECORDS 18
#define METHOD "Shop.Cart:Total (int)"

struct contents {
	size_t count;
	uint32_t kinds; /* a bit for each */
	uint64_t unloaded_bytes;
	uint64_t method_size;
};

static struct error *read_stream(const struct buffer *file, size_t size, struct contents *out)
{
	int fd = memfd_create("events", MFD_CLOEXEC);
	CLEANUP(mono_events_deinit) struct mono_events events;
	struct event event;
	bool found;

	*out = (struct contents){};
	file_write_all(fd, file->data, size);
	TRY(mono_events_init(&events, fd));
	for (;; out->count++) {
		TRY(mono_events_next(&events, &event, &found));
		if (!found)
			return NULL;
		if (event.kind == EVENT_CODE_UNLOAD) {
			out->unloaded_bytes += event.unload.size;
			continue;
		}
		out->kinds |= 1U << event.runtime.kind;
		if (strcmp(event.runtime.name, METHOD) == 0 && event.runtime.detail_size)
			out->method_size = event.runtime.value;
	}
}

TEST(version_1_of_the_event_stream_opens)
{
	CLEANUP(buffer_deinit) struct buffer file = {};
	struct contents contents;

	REQUIRE_OK(file_read(FIXTURE ".events", SIZE_MAX, &file));
	REQUIRE_OK(read_stream(&file, file.size, &contents));
	CU_ASSERT_EQUAL(contents.count, FIXTURE_RECORDS);
	CU_ASSERT_EQUAL(contents.kinds, (2U << RUNTIME_AOT_LOAD) - 1);
	CU_ASSERT_EQUAL(contents.unloaded_bytes, 65536);
	CU_ASSERT_EQUAL(contents.method_size, 680);
}

TEST(a_stream_that_is_still_growing_gives_its_whole_records)
{
	CLEANUP(buffer_deinit) struct buffer file = {};
	struct contents contents;
	size_t count = 0;

	REQUIRE_OK(file_read(FIXTURE ".events", SIZE_MAX, &file));
	for (size_t size = sizeof(struct mono_events_header); size < file.size; size++) {
		REQUIRE_OK(read_stream(&file, size, &contents));
		REQUIRE(contents.count == count || contents.count == count + 1);
		count = contents.count;
	}
	CU_ASSERT_EQUAL(count, FIXTURE_RECORDS - 1);
}

TEST(damage_and_later_versions_are_named)
{
	CLEANUP(buffer_deinit) struct buffer file = {};
	struct contents contents;

	REQUIRE_OK(file_read(FIXTURE ".events", SIZE_MAX, &file));
	file.data[sizeof(struct mono_events_header)] = 1;
	ASSERT_FAILS(read_stream(&file, file.size, &contents), "damaged record at offset 48");
	file.data[offsetof(struct mono_events_header, version)] = 2;
	ASSERT_FAILS(read_stream(&file, file.size, &contents), "has version 2");
}

static void close_dump(struct jitdump *dump)
{
	jitdump_reset(dump, -1);
}

TEST(version_1_of_the_hooks_jitdump_opens)
{
	cleanup_close int fd = open(FIXTURE ".dump", O_RDONLY | O_CLOEXEC);
	CLEANUP(close_dump) struct jitdump dump = { .wants_lines = true };
	struct jitdump_load load;

	jitdump_reset(&dump, fd);
	file_tail_refresh(&dump.tail);
	REQUIRE(jitdump_next(&dump, UINT64_MAX, &load));
	CU_ASSERT_STRING_EQUAL(load.code.name, "(trampoline) generic_trampoline_jit");
	REQUIRE(jitdump_next(&dump, UINT64_MAX, &load));
	CU_ASSERT_STRING_EQUAL(load.code.name, METHOD);
	REQUIRE(load.code.size == 680 && load.code.line_count == 4);
	CU_ASSERT_EQUAL(load.code.lines[1].line, 26);
	CU_ASSERT(!jitdump_next(&dump, UINT64_MAX, &load) && !dump.damage);
}
