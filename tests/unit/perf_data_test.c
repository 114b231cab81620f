/* Writes streams, reads them back, and compares what a sink sees on each side. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "formats/perf/format.h"
#include "formats/perf/write/writer.h"
#include "pipeline/namer.h"
#include "pipeline/tracker.h"
#include "session/replay.h"
#include "tests/unit/unit.h"

#define PID 4000
#define JIT_START UINT64_C(0x40000000)
#define JIT_SIZE 0x10000

/* A stage that describes each event on a line. */
struct transcript {
	struct sink sink;
	struct buffer text;
	struct buffer warnings;
	size_t samples;
};

static void transcript_deinit(struct transcript *transcript)
{
	buffer_deinit(&transcript->text);
	buffer_deinit(&transcript->warnings);
}

static void describe_frame(struct buffer *out, const struct site *site, uint64_t address)
{
	const struct symbol *symbol = site->symbol;

	buffer_printf(out, " %" PRIx64 "=", address);
	if (!symbol) {
		buffer_printf(out, "?%d",
			      site->module ? site->module->unnamed_cause : UNNAMED_UNMAPPED);
		return;
	}
	buffer_printf(out, "%s+%" PRIu64 "(%s,%s)", symbol->name, site->offset - symbol->offset,
		      site->module->path, symbol->variant ?: "");
	for (uint32_t i = 0; i < symbol->line_count; i++)
		buffer_printf(out, "%s:%u@%u", symbol->lines[i].file, symbol->lines[i].line,
			      symbol->lines[i].offset);
}

static void describe_sample(struct buffer *out, const struct event *event)
{
	const struct sample *sample = &event->sample;

	buffer_printf(out,
		      "%s/%s %d/%d cpu %d at %" PRIu64 " in %s: counter %u period %" PRIu64
		      " flags %x cut %d data %" PRIx64,
		      sample->process_name, sample->thread_name, event->pid, event->tid, event->cpu,
		      event->time, sample->cgroup ?: "-", sample->counter, sample->period,
		      sample->flags, sample->truncation, sample->data_address);
	struct label_set labels = sample->labels;

	for (struct label label; label_set_next(&labels, &label);)
		buffer_printf(out, " %s=%s/%d", label.key, label.text, label.is_number);
	buffer_printf(out, " weight %" PRIu64 " from %" PRIx64, sample->weight,
		      sample->data_source);
	for (uint32_t i = 0; i < sample->branch_count; i++)
		buffer_printf(out, " %llx>%llx", sample->branches[i].from, sample->branches[i].to);
	for (uint32_t i = 0; i < sample->group_size; i++)
		buffer_printf(out, " [%" PRIu64 "]", sample->group_periods[i]);
	for (uint32_t i = 0; i < sample->depth; i++)
		describe_frame(out, stack_site(&sample->stack, i), sample->addresses[i]);
	buffer_printf(out, "\n");
}

static struct error *transcript_begin(struct sink *sink, const struct stream_info *info)
{
	struct buffer *out = &container_of(sink, struct transcript, sink)->text;

	buffer_printf(out, "%s %s %" PRIu64 "\n", info->machine, info->hostname,
		      info->anchor_wall_time);
	for (uint32_t i = 0; i < info->counter_count; i++) {
		const struct counter_info *counter = &info->counters[i];

		buffer_printf(out, "%s %u %d%d%d\n", counter->name, counter->leader,
			      counter->is_read, counter->kind, counter->unit);
	}
	return NULL;
}

static struct error *transcript_consume(struct sink *sink, struct event *event)
{
	struct transcript *transcript = container_of(sink, struct transcript, sink);
	struct buffer *out = &transcript->text;
	const struct runtime_event *runtime = &event->runtime;

	transcript->samples += event->kind == EVENT_SAMPLE;
	if (event->kind == EVENT_SAMPLE)
		describe_sample(out, event);
	else if (event->kind == EVENT_TALLY)
		buffer_printf(out, "tally %d %u %" PRIu64 "\n", event->tally.kind,
			      event->tally.counter, event->tally.amount);
	else if (event->kind == EVENT_NOTICE)
		buffer_printf(out, "notice %d %s\n", event->pid, event->notice);
	else if (event->kind == EVENT_LATE_NAME)
		buffer_printf(out, "late %s %" PRIx64 "\n", event->late_name->symbol->name,
			      event->late_name->symbol->offset);
	else if (event->kind == EVENT_RUNTIME)
		buffer_printf(out, "runtime %u %" PRIu64 " %" PRIu64 " %s %.*s\n", runtime->kind,
			      runtime->duration, runtime->value, runtime->name,
			      (int)runtime->detail_size,
			      runtime->detail_size ? (const char *)runtime->detail : "");
	return sink_consume(sink->next, event);
}

static const struct sink_operations transcript_operations = { .begin = transcript_begin,
							      .consume = transcript_consume };

static const char *text_of(const struct buffer *buffer)
{
	return buffer->size ? (const char *)buffer->data : "";
}

static void keep_warning(void *context, const char *message)
{
	buffer_printf(context, "%s\n", message);
}

static struct error *read_back(const char *path, struct transcript *transcript)
{
	struct logger logger = { keep_warning, &transcript->warnings };
	struct replay_options options = { .logger = &logger, .path = path };
	OWNED(replay) replay = NULL;

	transcript->sink.operations = &transcript_operations;
	TRY(replay_create(&options, &replay));
	return replay_run(replay, &transcript->sink);
}

/* tracker -> namer -> transcript -> writer. Failure is sticky. */
struct recorder {
	char path[32];
	int fd;
	struct symbolizer *symbolizer;
	struct sink *tracker;
	struct sink *namer;
	struct sink *writer;
	struct transcript transcript;
	struct error *error;
	uint64_t now;
};

static void recorder_deinit(struct recorder *recorder)
{
	sink_destroy(recorder->tracker);
	sink_destroy(recorder->namer);
	sink_destroy(recorder->writer);
	symbolizer_destroy(recorder->symbolizer);
	transcript_deinit(&recorder->transcript);
	error_destroy(recorder->error);
	close(recorder->fd);
	unlink(recorder->path);
}

static void emit(struct recorder *recorder, struct event event)
{
	event.pid = event.pid ?: PID;
	event.tid = event.tid ?: event.pid;
	event.time = recorder->now += MILLISECOND;
	recorder->error = recorder->error ?: sink_consume(recorder->tracker, &event);
}

static void start_program(struct recorder *recorder, int pid, const char *name)
{
	emit(recorder, (struct event){ EVENT_NAME, pid, .name = { name, true } });
	emit(recorder, (struct event){ EVENT_MAPPING, pid,
				       .mapping = { JIT_START, JIT_SIZE, .path = "//anon" } });
}

static struct error *recorder_start(struct recorder *recorder, bool is_pipe, int compression_level)
{
	static const struct counter_info counters[] = {
		{ "cpu-clock",
		  { .sample_type = PERF_SAMPLE_ADDR | PERF_SAMPLE_BRANCH_STACK |
				   PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC,
		    .branch_sample_type = PERF_SAMPLE_BRANCH_ANY },
		  .kind = COUNTER_WALL_CLOCK,
		  .unit = UNIT_NANOSECONDS },
		{ "cycles:u", .leader = 1, .is_read = true },
		{ "instructions:u", .leader = 1, .is_read = true },
		{ "alloc", .leader = 3, .kind = COUNTER_ALLOCATION, .unit = UNIT_BYTES },
	};
	static const struct stream_info info = { counters,
						 ARRAY_SIZE(counters),
						 ARCH_X86_64,
						 "x86_64",
						 "host",
						 .anchor_time = 1,
						 .anchor_wall_time = 1700000000 * SECOND };

	*recorder = (struct recorder){ .path = "/tmp/perf-data-test-XXXXXX", .now = SECOND };
	recorder->fd = mkstemp(recorder->path);
	struct perf_data_writer_options options = { .fd = recorder->fd,
						    .path = recorder->path,
						    .is_pipe = is_pipe,
						    .compression_level = compression_level };

	TRY(symbolizer_create(&(struct symbolizer_options){}, &recorder->symbolizer));
	TRY(perf_data_writer_create(&options, &recorder->writer));
	recorder->transcript.sink = (struct sink){ &transcript_operations, recorder->writer };
	TRY(namer_create(recorder->symbolizer, true, &recorder->transcript.sink, &recorder->namer));
	TRY(tracker_create(recorder->symbolizer, false, recorder->namer, &recorder->tracker));
	TRY(sink_begin(recorder->tracker, &info));
	start_program(recorder, PID, "app");
	return NULL;
}

static struct error *recorder_finish(struct recorder *recorder)
{
	return take(recorder->error) ?: sink_finish(recorder->tracker);
}

static void end_round(struct recorder *recorder)
{
	recorder->now += SECOND;
	emit(recorder, (struct event){ .kind = EVENT_ROUND });
}

static void load(struct recorder *recorder, uint64_t offset, uint64_t size, const char *name,
		 bool is_late)
{
	emit(recorder, (struct event){ EVENT_CODE_LOAD, .code = { JIT_START + offset, size, name,
								  .is_late = is_late } });
}

static void sample_at(struct recorder *recorder, int pid, uint64_t offset)
{
	uint64_t address = JIT_START + offset;

	emit(recorder,
	     (struct event){ EVENT_SAMPLE, pid,
			     .sample = { .period = 1, .addresses = &address, .depth = 1 } });
}

static void assert_round_trip(struct recorder *recorder)
{
	CLEANUP(transcript_deinit) struct transcript read = {};

	REQUIRE_OK(recorder_finish(recorder));
	REQUIRE_OK(read_back(recorder->path, &read));
	CU_ASSERT(read.samples > 0);
	CU_ASSERT_STRING_EQUAL(text_of(&read.text), text_of(&recorder->transcript.text));
	CU_ASSERT_STRING_EQUAL(text_of(&read.warnings), "");
}

static void record_one_of_everything(struct recorder *recorder)
{
	static const struct code_line lines[] = { { 0, 7, "a.cs" },
						  { 8, 9, "a.cs" },
						  { 12, 0, "b.cs" } };
	const uint64_t kernel = UINT64_C(0xffffffff81000000);
	const uint64_t stack[] = { kernel + 5, JIT_START + 9, 0x400010, JIT_START + 0x900,
				   0x123456 };

	emit(recorder,
	     (struct event){ EVENT_MAPPING, KERNEL_PID,
			     .mapping = { kernel, 0x1000, .path = "[kernel.kallsyms]_text" } });
	emit(recorder, (struct event){ EVENT_MAPPING,
				       .mapping = { 0x400000, 0x1000, 0x2000, "/no/such/file" } });
	emit(recorder, (struct event){ EVENT_CODE_LOAD,
				       .code = { JIT_START, 32, "A:B (int; \"\xff\")", "Tier1",
						 .lines = lines, .line_count = 3 } });
	emit(recorder, (struct event){ EVENT_CGROUP, .cgroup = { 77, "/system.slice/app" } });
	emit(recorder, (struct event){ EVENT_NAME, .tid = PID + 1, .name.text = "worker" });
	for (enum truncation cause = 0; cause < TRUNCATION_COUNT; cause++) {
		struct sample sample = { .flags = SAMPLE_IN_KERNEL_MODE | SAMPLE_GUESSED |
						  (cause & 1 ? SAMPLE_UNWOUND_IN_KERNEL
							     : SAMPLE_EXACT_ADDRESS),
					 .period = 1000 + cause,
					 .data_address = 0xabc,
					 .cgroup_id = 77,
					 .addresses = stack,
					 .depth = ARRAY_SIZE(stack),
					 .kernel_depth = 1,
					 .truncation = cause };

		emit(recorder,
		     (struct event){ EVENT_SAMPLE, .tid = PID + 1, .cpu = 3, .sample = sample });
	}
	end_round(recorder);
	for (uint64_t i = 0; i < 3; i++)
		emit(recorder,
		     (struct event){ EVENT_SAMPLE,
				     .sample = { .counter = 1,
						 .period = 10 + i,
						 .group_periods = (uint64_t[]){ 10 + i, i * 7 },
						 .group_size = 2,
						 .addresses = stack + 1,
						 .depth = 1 } });
	emit(recorder, (struct event){ EVENT_SAMPLE, .cpu = UNKNOWN_CPU,
				       .sample = { .counter = 3, .truncation = TRUNCATION_ABI } });
	emit(recorder, (struct event){ EVENT_TALLY, .tally = { TALLY_LOST_IN_QUEUE, 1, 42 } });
	emit(recorder, (struct event){ EVENT_NOTICE, .notice = "something fell short" });
	emit(recorder,
	     (struct event){ EVENT_RUNTIME, .runtime = { 999, 5, 6, "name", "detail", 6 } });
}

static void sample_with_labels(struct recorder *recorder, unsigned number, size_t padding)
{
	CLEANUP(buffer_deinit) struct buffer labels = {};
	CLEANUP(buffer_deinit) struct buffer text = {};

	buffer_printf(&text, "%u", number);
	REQUIRE_OK(label_set_put(&labels, (struct label){ "span", text_of(&text), true }));
	buffer_printf(&text, "%*s", (int)padding, "");
	REQUIRE_OK(label_set_put(&labels, (struct label){ "note", text_of(&text), false }));
	emit(recorder,
	     (struct event){ EVENT_SAMPLE, .sample = { .counter = 3,
						       .period = 64,
						       .labels = { labels.data, labels.size } } });
}

/* The writer's table holds 65,536 sets or 4 MiB, and each limit is passed once. */
TEST(labels_survive_when_their_table_fills)
{
	for (int variant = 0; variant < 2; variant++) {
		CLEANUP(recorder_deinit) struct recorder recorder = {};

		REQUIRE_OK(recorder_start(&recorder, variant, variant));
		for (unsigned i = 0; i < (variant ? 200 : 66000); i++) {
			sample_with_labels(&recorder, i, variant ? 30000 : 0);
			if (i % 50 == 0) {
				sample_with_labels(&recorder, 0, 0);
				sample_at(&recorder, PID, 0);
			}
		}
		assert_round_trip(&recorder);
	}
}

TEST(every_field_survives_files_pipes_and_compression)
{
	for (int mode = 0; mode < 4; mode++) {
		CLEANUP(recorder_deinit) struct recorder recorder;

		REQUIRE_OK(recorder_start(&recorder, mode & 1, mode & 2));
		record_one_of_everything(&recorder);
		assert_round_trip(&recorder);
	}
}

static void record_churn(struct recorder *recorder, unsigned int steps)
{
	unsigned int seed = 1;

	for (unsigned int step = 0; step < steps; step++) {
		uint64_t offset = rand_r(&seed) % 4096;
		uint64_t stack[6];
		char name[32];

		snprintf(name, sizeof(name), "method%u", step);
		if (rand_r(&seed) % 4 == 0)
			load(recorder, offset, 1 + rand_r(&seed) % (step % 16 ? 64 : 1024), name,
			     false);
		if (rand_r(&seed) % 16 == 0)
			emit(recorder, (struct event){ EVENT_CODE_UNLOAD,
						       .unload = { JIT_START + offset, 256 } });
		if (step % 1000 == 999)
			start_program(recorder, PID, name);
		if (step % 100 == 99)
			end_round(recorder);
		for (size_t i = 0; i < ARRAY_SIZE(stack); i++)
			stack[i] = JIT_START - 32 + rand_r(&seed) % 4096;
		emit(recorder,
		     (struct event){ EVENT_SAMPLE, .sample = { .period = 1,
							       .addresses = stack,
							       .depth = ARRAY_SIZE(stack) } });
	}
}

TEST(reused_and_nested_addresses_never_show_a_stale_name)
{
	CLEANUP(recorder_deinit) struct recorder recorder;

	REQUIRE_OK(recorder_start(&recorder, false, 1));
	record_churn(&recorder, 5000);
	assert_round_trip(&recorder);
}

TEST(a_process_keeps_its_names_after_exits_and_long_silences)
{
	CLEANUP(recorder_deinit) struct recorder recorder;
	uint64_t address = JIT_START;

	REQUIRE_OK(recorder_start(&recorder, false, 0));
	load(&recorder, 0, 16, "work", false);
	emit(&recorder, (struct event){ EVENT_FORK, .tid = PID + 1, .fork = { PID, PID } });
	sample_at(&recorder, PID, 0);
	emit(&recorder, (struct event){ .kind = EVENT_EXIT });
	for (int i = 0; i < 3; i++) {
		recorder.now += 100 * SECOND;
		end_round(&recorder);
		emit(&recorder, (struct event){ EVENT_SAMPLE, .tid = PID + 1,
						.sample = { .addresses = &address, .depth = 1 } });
	}
	assert_round_trip(&recorder);
}

TEST(more_processes_than_the_catalog_holds_keep_their_names)
{
	CLEANUP(recorder_deinit) struct recorder recorder;

	REQUIRE_OK(recorder_start(&recorder, false, 0));
	load(&recorder, 0, 16, "steady", false);
	for (int pid = PID + 1; pid < PID + 20000; pid++) {
		start_program(&recorder, pid, "brief");
		sample_at(&recorder, pid, 0);
		emit(&recorder, (struct event){ .kind = EVENT_EXIT, .pid = pid });
		if (pid % 500 == 0) {
			sample_at(&recorder, PID, 0);
			end_round(&recorder);
		}
	}
	assert_round_trip(&recorder);
}

TEST(a_late_name_reaches_earlier_samples)
{
	for (int is_pipe = 0; is_pipe < 2; is_pipe++) {
		CLEANUP(recorder_deinit) struct recorder recorder;
		CLEANUP(transcript_deinit) struct transcript read = {};

		REQUIRE_OK(recorder_start(&recorder, is_pipe, 1));
		sample_at(&recorder, PID, 0x104);
		end_round(&recorder);
		load(&recorder, 0x100, 16, "written_at_exit", true);
		REQUIRE_OK(recorder_finish(&recorder));
		REQUIRE_OK(read_back(recorder.path, &read));
		CU_ASSERT_PTR_NOT_NULL(
			strstr(text_of(&read.text), is_pipe ? "late written_at_exit 40000100"
							    : "40000104=written_at_exit+4"));
	}
}

/* The end of a process frees its lock, which tells readers that the file is being written. */
static void pretend_exit(const struct recorder *recorder)
{
	CU_ASSERT(fcntl(recorder->fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK }) == 0);
}

TEST(a_killed_recorder_leaves_all_before_its_last_round)
{
	CLEANUP(recorder_deinit) struct recorder recorder;
	CLEANUP(transcript_deinit) struct transcript read = {};

	REQUIRE_OK(recorder_start(&recorder, false, 1));
	record_one_of_everything(&recorder);
	end_round(&recorder);
	REQUIRE(!recorder.error);
	while (perf_data_writer_samples(recorder.writer) < recorder.transcript.samples)
		usleep(1000);
	pretend_exit(&recorder);
	REQUIRE_OK(read_back(recorder.path, &read));
	CU_ASSERT_STRING_EQUAL(text_of(&read.text), text_of(&recorder.transcript.text));
	CU_ASSERT_PTR_NOT_NULL(strstr(text_of(&read.warnings), "unfinished"));
}

TEST(samples_flow_while_the_reader_of_a_pipe_is_stuck)
{
	CLEANUP(recorder_deinit) struct recorder recorder;
	char bytes[4096] = "";
	int ends[2];

	REQUIRE_OK(recorder_start(&recorder, true, 0));
	REQUIRE(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, sizeof(bytes)) > 0);
	REQUIRE(write(ends[1], bytes, sizeof(bytes)) == sizeof(bytes));
	dup2(ends[1], recorder.fd);
	close(ends[1]);
	for (int round = 0; round < 3; round++) {
		sample_at(&recorder, PID, 0);
		end_round(&recorder);
	}
	CU_ASSERT_PTR_NULL(recorder.error);
	CU_ASSERT_EQUAL(recorder.transcript.samples, 3);
	close(ends[0]);
	ASSERT_FAILS(recorder_finish(&recorder), "Broken pipe");
	CU_ASSERT_EQUAL(perf_data_writer_samples(recorder.writer), 0);
}

static bool is_prefix(const struct transcript *part, const struct transcript *whole)
{
	return strncmp(text_of(&part->text), text_of(&whole->text), part->text.size) == 0;
}

TEST(a_full_disk_leaves_a_whole_file)
{
	CLEANUP(recorder_deinit) struct recorder recorder;
	CLEANUP(transcript_deinit) struct transcript read = {};
	struct rlimit limit;

	REQUIRE_OK(recorder_start(&recorder, false, 0));
	REQUIRE(getrlimit(RLIMIT_FSIZE, &limit) == 0);
	sighandler_t handler = signal(SIGXFSZ, SIG_IGN);

	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 200000, limit.rlim_max });
	record_churn(&recorder, 2000);
	struct error *error = recorder_finish(&recorder);

	setrlimit(RLIMIT_FSIZE, &limit);
	signal(SIGXFSZ, handler);
	ASSERT_FAILS(error, "File too large");
	pretend_exit(&recorder);
	REQUIRE_OK(read_back(recorder.path, &read));
	CU_ASSERT_EQUAL(read.samples, perf_data_writer_samples(recorder.writer));
	CU_ASSERT(read.samples >= 99);
	CU_ASSERT(is_prefix(&read, &recorder.transcript));
	CU_ASSERT_PTR_NULL(strstr(text_of(&read.warnings), "damaged"));
}

TEST(a_file_cut_anywhere_gives_what_is_whole_and_names_the_offset)
{
	CLEANUP(recorder_deinit) struct recorder recorder;
	struct perf_file_header header;

	REQUIRE_OK(recorder_start(&recorder, false, 0));
	record_one_of_everything(&recorder);
	REQUIRE_OK(recorder_finish(&recorder));
	pretend_exit(&recorder);
	REQUIRE(pread(recorder.fd, &header, sizeof(header), 0) == sizeof(header));
	for (off_t size = perf_data_writer_size(recorder.writer) - 9; size > 8; size -= 29) {
		CLEANUP(transcript_deinit) struct transcript read = {};

		REQUIRE(ftruncate(recorder.fd, size) == 0);
		if ((uint64_t)size < header.data.offset) {
			ASSERT_FAILS(read_back(recorder.path, &read), "cut off");
			continue;
		}
		REQUIRE_OK(read_back(recorder.path, &read));
		REQUIRE(strstr(text_of(&read.warnings), "offset"));
		REQUIRE(!read.samples || is_prefix(&read, &recorder.transcript));
		REQUIRE((uint64_t)size < header.data.offset + header.data.size ||
			read.samples == recorder.transcript.samples);
	}
}

TEST(a_damaged_byte_never_adds_samples)
{
	for (int mode = 0; mode < 3; mode++) {
		CLEANUP(recorder_deinit) struct recorder recorder;

		REQUIRE_OK(recorder_start(&recorder, mode & 1, mode & 2));
		record_one_of_everything(&recorder);
		REQUIRE_OK(recorder_finish(&recorder));
		for (uint64_t offset = mode; offset < perf_data_writer_size(recorder.writer);
		     offset += 7) {
			CLEANUP(transcript_deinit) struct transcript read = {};
			uint8_t byte;

			REQUIRE(pread(recorder.fd, &byte, 1, offset) == 1);
			REQUIRE(pwrite(recorder.fd, &(uint8_t){ ~byte }, 1, offset) == 1);
			error_destroy(read_back(recorder.path, &read));
			REQUIRE(read.samples <= recorder.transcript.samples);
			REQUIRE(pwrite(recorder.fd, &byte, 1, offset) == 1);
		}
	}
}

TEST(branches_keep_the_names_of_code_that_no_stack_holds)
{
	CLEANUP(recorder_deinit) struct recorder recorder;
	CLEANUP(transcript_deinit) struct transcript read = { { &transcript_operations } };
	const struct perf_branch_entry branch = { JIT_START + 0x104, JIT_START + 0x200,
						  .mispred = 1 };
	const uint64_t address = JIT_START;
	OWNED(replay) replay = NULL;

	REQUIRE_OK(recorder_start(&recorder, false, 0));
	load(&recorder, 0, 16, "Sampled", false);
	load(&recorder, 0x100, 16, "Source", false);
	load(&recorder, 0x200, 16, "Target", false);
	emit(&recorder, (struct event){ EVENT_SAMPLE, .sample = { .period = 1,
								  .branch_count = 1,
								  .branches = &branch,
								  .weight = 300,
								  .data_source = 0x1042,
								  .addresses = &address,
								  .depth = 1 } });
	assert_round_trip(&recorder);

	struct replay_options options = { .path = recorder.path, .detail = SAMPLE_DETAIL_BRANCHES };

	REQUIRE_OK(replay_create(&options, &replay));
	REQUIRE_OK(replay_run(replay, &read.sink));
	CU_ASSERT(strstr(text_of(&read.text), "symbol_from=Source/") &&
		  strstr(text_of(&read.text), "symbol_to=Target/0 mispredict=Y"));
}
