#include "tests/fuzz/support.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <zlib.h>

#include "common/hash.h"
#include "formats/exporter.h"
#include "session/replay.h"

void fuzz_reached(void)
{
	static bool has_said;

	if (!has_said)
		fputs("An input got through the parser.\n", stderr);
	has_said = true;
}

void fuzz_require(struct error *error)
{
	if (!error)
		return;
	fprintf(stderr, "%s\n", error->message);
	abort();
}

static int fill_file(int fd, const uint8_t *data, size_t size)
{
	if (pwrite(fd, data, size, 0) != (ssize_t)size || ftruncate(fd, size) != 0)
		abort();
	return fd;
}

int fuzz_new_file(const uint8_t *data, size_t size)
{
	return fill_file(memfd_create("input", MFD_CLOEXEC), data, size);
}

int fuzz_file(const uint8_t *data, size_t size)
{
	static int fd = -1;

	if (fd < 0)
		fd = fuzz_new_file(NULL, 0);
	return fill_file(fd, data, size);
}

void fuzz_process_init(struct fuzz_process *self, const char *path, const uint8_t *data,
		       size_t size)
{
	static const struct stream_info info = { .arch = ARCH_HOST };
	struct targets *targets;

	fuzz_require(targets_create(0, &targets));

	struct target *target = targets_acquire(targets, getpid(), clock_now());

	*self = (struct fuzz_process){
		.context = { .options.targets = targets, .info = &info },
		.process = { .context = &self->context, .target = target, .share = &target->share },
	};
	target_identify(target);
	snprintf(self->path, sizeof(self->path), "%s", path);
	self->fd = mkostemps(self->path, strlen(strrchr(path, 'X') + 1), O_CLOEXEC);
	fill_file(self->fd, data, size);
}

void fuzz_process_deinit(struct fuzz_process *self)
{
	unlink(self->path);
	close(self->fd);
	event_queue_deinit(&self->process.queue);
	share_return_memory(self->process.share, self->process.charged_memory);
	target_release(self->process.target);
	targets_destroy(self->context.options.targets);
	hash_map_deinit(&self->context.advice_counts);
	hash_map_deinit(&self->context.advice_given);
}

void fuzz_touch(const void *data, size_t size)
{
	volatile uint64_t hash = data ? hash_bytes(data, size) : 0;

	(void)hash;
}

void fuzz_touch_text(const char *text)
{
	fuzz_touch(text, text ? strlen(text) : 0);
}

void fuzz_check_code(const struct code_info *code)
{
	assert(code->name && code->start + code->size >= code->start);
	fuzz_touch_text(code->name);
	fuzz_touch_text(code->variant);
	fuzz_touch(code->bytes, code->size);
	fuzz_touch(code->unwind_data, code->unwind_size);
	for (uint32_t i = 0; i < code->line_count; i++) {
		assert(i == 0 || code->lines[i - 1].offset <= code->lines[i].offset);
		fuzz_touch_text(code->lines[i].file);
	}
}

void fuzz_check_spans(const struct span_list *list)
{
	uint64_t position = list->start;

	vector_for_each(span, &list->spans) {
		assert(position <= span->start && span->start < span->end);
		position = span->end;
	}
	assert(position <= list->end);
	if (list->spans.count)
		fuzz_reached();
}

static struct error *stream(struct replay *replay, const struct exporter *exporter,
			    const struct export_options *options, FILE *out)
{
	OWNED(sink) sink = NULL;

	TRY(exporter->create_sink(options, out, &sink));
	return replay_run(replay, sink);
}

static struct error *compare_rows(const struct view *view, const struct exporter *exporter,
				  const struct export_options *options, FILE *out)
{
	CLEANUP(difference_deinit) struct difference difference = {};

	TRY(difference_init(&difference, (struct runs[]){ { view, 1 }, { view, 1 } },
			    &(struct difference_options){ &options->text.keys, .whole = "" }));
	return exporter->write_changed_rows(&difference, options, out);
}

static struct error *aggregate(struct replay *replay, const struct exporter *exporter,
			       const struct export_options *options, FILE *out)
{
	struct profile_options wanted = { .detail = exporter->detail,
					  .max_time_buckets = exporter->max_time_buckets };
	CLEANUP(buffer_deinit) struct buffer summary = {};
	OWNED(profile) profile = NULL;
	struct view view;

	TRY(profile_create(&wanted, &profile));
	profile_use_symbolizer(profile, options->symbolizer);
	TRY(replay_run(replay, profile_sink(profile)));
	if (profile->entries.count)
		fuzz_reached();
	quality_describe(&profile->quality, &summary);
	TRY(view_init(&view, profile, &options->view));
	/* It lists each sample, so a large count would pass for a hang. */
	if (exporter == &mlpd_exporter && view.columns[0].amount.samples > 100000)
		return NULL;
	if (exporter->write)
		TRY(exporter->write(&view, options, out));
	if (exporter->write_changed_rows)
		return compare_rows(&view, exporter, options, out);
	return exporter->write_difference ? exporter->write_difference(&view, &view, options, out)
					  : NULL;
}

static void touch_message(void *context, const char *message)
{
	(void)context;
	fuzz_touch_text(message);
}

static struct error *report(const char *path, uint64_t choice, FILE *out)
{
	static const struct logger logger = { touch_message, NULL };
	/* With a symfs, no file of this machine is read unless it has the right build-id. */
	struct replay_options input = { .logger = &logger, .path = path, .symfs = "/dev/null" };
	const struct exporter *exporter = exporters[choice % exporter_count];
	struct export_options options = {
		.logger = &logger,
		.title = path,
		.baseline_title = path,
		.text = { .layout = choice / exporter_count % TEXT_CALLERS,
			  .stack_count = 3,
			  .width = 80 },
	};
	OWNED(replay) replay = NULL;

	TRY(replay_create(&input, &replay));
	options.symbolizer = replay_symbolizer(replay);
	return exporter->create_sink ? stream(replay, exporter, &options, out)
				     : aggregate(replay, exporter, &options, out);
}

void fuzz_report(const struct reader *reader, const uint8_t *data, size_t size)
{
	char path[32];

	if (!reader->recognizes(data, min_u64(size, READER_MAGIC_SIZE)))
		return;
	FILE *out = fopen("/dev/null", "we");

	unsetenv("DEBUGINFOD_URLS");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fuzz_file(data, size));
	error_destroy(report(path, crc32(0, data, size), out));
	fclose(out);
}

size_t fuzz_aot_profile(const struct exporter *exporter, const struct runtime_event *events,
			size_t count)
{
	const struct export_options options = { .title = "" };
	cleanup_free char *bytes = NULL;
	OWNED(sink) sink = NULL;
	size_t size;
	FILE *out = open_memstream(&bytes, &size);

	fuzz_require(exporter->create_sink(&options, out, &sink));
	fuzz_require(sink_begin(sink, &(struct stream_info){}));
	for (size_t i = 0; i < count; i++)
		fuzz_require(
			sink_consume(sink, &(struct event){ EVENT_RUNTIME, .runtime = events[i] }));
	error_destroy(exporter->complete(sink));
	fclose(out);
	return size;
}
