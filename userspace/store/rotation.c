#include "store/rotation.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#include "formats/perf/write/writer.h"
#include "store/index.h"
#include "store/recordings.h"
#include "store/window.h"
#include "stream/known_labels.h"

/* A file is closed at 1/8 of the size limit, so that deleting the oldest loses little. */
#define FILES_IN_LIMIT 8
#define RETRY_INTERVAL (5 * SECOND)

struct rotation {
	struct sink sink;
	struct rotation_options options;
	const struct folder *folder;
	struct rotation_totals totals;
	const struct logger *logger;
	const char *repeated_notice;
	struct window window;

	struct sink *writer; /* NULL after a failure, until the next window */
	int fd;
	char name[FILE_NAME_SIZE];
	char path[PATH_MAX];
	uint64_t earlier_size; /* of the other files */
	struct contents contents;
	struct index_writer index;

	uint64_t given;     /* samples that the writer has taken */
	uint64_t written;   /* those of them that are in its file */
	uint64_t unwritten; /* lost samples that no file reports yet */
	bool is_failing;
};

static struct rotation *rotation_of(struct sink *sink)
{
	return container_of(sink, struct rotation, sink);
}

static struct error *delete_old_files(struct rotation *rotation)
{
	CLEANUP(vector_deinit) own_file_vector files = {};
	const struct rotation_options *options = &rotation->options;
	uint64_t room = options->max_size - options->max_size / FILES_IN_LIMIT;
	uint64_t now = clock_read(CLOCK_REALTIME);

	TRY(folder_list(rotation->folder, RECORDING_NAME_SHAPE, &files));
	rotation->earlier_size = rotation->index.size;
	vector_for_each(file, &files)
		rotation->earlier_size += file->size;
	vector_for_each(file, &files) {
		if (rotation->earlier_size <= room && file->wall_time + options->max_age >= now)
			continue;
		folder_remove(rotation->folder, file->name);
		rotation->earlier_size -= file->size;
		rotation->totals.files_deleted++;
	}
	return NULL;
}

static void choose_name(struct rotation *rotation)
{
	uint64_t wall_time = rotation->window.info.anchor_wall_time;

	do {
		recording_name(wall_time, rotation->name);
		wall_time += MILLISECOND;
	} while (folder_has(rotation->folder, rotation->name));
	snprintf(rotation->path, sizeof(rotation->path), "%s/%s", rotation->folder->path,
		 rotation->name);
}

static struct error *open_file(struct rotation *rotation)
{
	uint64_t time = rotation->window.info.anchor_time;

	choose_name(rotation);
	rotation->given = rotation->written = 0;
	rotation->fd = folder_begin_file(rotation->folder);
	if (rotation->fd < 0)
		return error_from_errno(errno, "cannot write %s", rotation->path);

	struct perf_data_writer_options options = {
		.logger = rotation->logger,
		.fd = rotation->fd,
		.path = rotation->path,
		.compression_level = rotation->options.compression_level,
	};

	TRY(perf_data_writer_create(&options, &rotation->writer));
	TRY(sink_begin(rotation->writer, &rotation->window.info));

	int code = folder_name_file(rotation->folder, rotation->name);

	if (code)
		return error_from_errno(code, "cannot write %s", rotation->path);
	rotation->totals.files_started++;
	if (rotation->repeated_notice && *rotation->repeated_notice)
		TRY(sink_notice(rotation->writer, time, 0, "%s", rotation->repeated_notice));
	return sink_tally(rotation->writer, time,
			  (struct tally){ TALLY_LOST_UNWRITTEN, 0, rotation->unwritten });
}

static void release_file(struct rotation *rotation)
{
	sink_destroy(take(rotation->writer));
	close_pointer(&rotation->fd);
	contents_deinit(&rotation->contents);
}

static void count_unwritten(struct rotation *rotation, uint64_t samples)
{
	rotation->unwritten += samples;
	rotation->totals.samples_unwritten += samples;
}

/* Consumes `error`. The writer has left the file whole, as of its last good write. */
static void abandon_file(struct rotation *rotation, struct error *error)
{
	if (!rotation->is_failing)
		log_warning(rotation->logger,
			    "%s; samples are counted as lost until a new file can be written",
			    error->message);
	error_destroy(error);
	release_file(rotation);
	folder_remove(rotation->folder, UNFINISHED_NAME);
	if (!rotation->written)
		folder_remove(rotation->folder, rotation->name);
	count_unwritten(rotation, rotation->given - rotation->written);
	rotation->totals.write_failures++;
	rotation->is_failing = true;
	rotation_end_file_by(&rotation->sink, clock_now() + RETRY_INTERVAL);
}

/* Counts what has reached the file. Consumes `error`, the result of a call to the writer. */
static void count_progress(struct rotation *rotation, struct error *error)
{
	const struct sink *writer = rotation->writer;
	uint64_t written = writer ? perf_data_writer_samples(writer) : 0;

	if (writer)
		rotation->totals.folder_bytes =
			rotation->earlier_size + perf_data_writer_size(writer);
	if (written > rotation->written) {
		if (rotation->is_failing)
			log_warning(rotation->logger,
				    "writing again, after losing %" PRIu64 " samples",
				    rotation->unwritten);
		rotation->totals.samples_written += written - rotation->written;
		rotation->written = written;
		rotation->unwritten = 0;
		rotation->is_failing = false;
	}
	if (error)
		abandon_file(rotation, error);
}

static void note_contents(struct rotation *rotation, const struct event *event)
{
	const struct stream_info *info = &rotation->window.info;

	contents_add_time(&rotation->contents,
			  event->time - info->anchor_time + info->anchor_wall_time);
	if (event->kind == EVENT_SAMPLE)
		contents_add_service(&rotation->contents,
				     label_set_find(event->sample.labels, SERVICE_LABEL).text);
}

/* A recording without them is still whole, so a failure here is not one to report. */
static void write_contents(struct rotation *rotation)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	off_t size = lseek(rotation->fd, 0, SEEK_END);

	contents_encode(&rotation->contents, size, &bytes);
	if (size >= 0 && !bytes.failed && !file_write_all(rotation->fd, bytes.data, bytes.size))
		index_add(&rotation->index, rotation->name, &bytes);
}

static void close_file(struct rotation *rotation)
{
	if (rotation->writer)
		count_progress(rotation, sink_finish(rotation->writer));
	if (rotation->writer)
		write_contents(rotation);
	/* Otherwise this file and the next would both report the loss. */
	if (rotation->writer && !rotation->written)
		rotation->unwritten = 0;
	release_file(rotation);
}

static void start_file(struct rotation *rotation, uint64_t time)
{
	window_start(&rotation->window, time, rotation->options.interval);
	log_error(rotation->logger, delete_old_files(rotation));
	index_tidy(&rotation->index);
	count_progress(rotation, open_file(rotation));
}

static struct error *rotation_begin(struct sink *sink, const struct stream_info *info)
{
	rotation_of(sink)->window.info = *info;
	start_file(rotation_of(sink), info->anchor_time);
	return NULL;
}

static bool is_due(const struct rotation *rotation, uint64_t time)
{
	return time >= rotation->window.end_time ||
	       (rotation->writer && perf_data_writer_size(rotation->writer) >=
					    rotation->options.max_size / FILES_IN_LIMIT);
}

static bool rotation_ends_window(struct sink *sink, uint64_t time)
{
	return is_due(rotation_of(sink), time);
}

static struct error *rotation_consume(struct sink *sink, struct event *event)
{
	struct rotation *rotation = rotation_of(sink);
	bool is_sample = event->kind == EVENT_SAMPLE;

	if (event->kind == EVENT_ROUND && is_due(rotation, event->time)) {
		close_file(rotation);
		if (folder_is_deleted(rotation->folder))
			return error_create("%s has been deleted; start the agent again",
					    rotation->folder->path);
		start_file(rotation, event->time);
	} else if (rotation->writer) {
		struct error *error = sink_consume(rotation->writer, event);

		rotation->given += is_sample;
		if (is_sample || event->kind == EVENT_ROUND)
			note_contents(rotation, event);
		if (error || event->kind == EVENT_ROUND)
			count_progress(rotation, error);
	} else if (is_sample) {
		count_unwritten(rotation, 1);
	}
	return sink_consume(sink->next, event);
}

static struct error *rotation_finish(struct sink *sink)
{
	struct rotation *rotation = rotation_of(sink);

	close_file(rotation);
	if (rotation->unwritten)
		log_warning(rotation->logger, "the last %" PRIu64 " samples were never written",
			    rotation->unwritten);
	return NULL;
}

static void rotation_destroy(struct sink *sink)
{
	release_file(rotation_of(sink));
	index_writer_deinit(&rotation_of(sink)->index);
	free(rotation_of(sink));
}

struct error *rotation_create(const struct rotation_options *options, const struct folder *folder,
			      const struct logger *logger, struct sink **out)
{
	struct rotation rotation = {
		SINK(NULL, .begin = rotation_begin, .consume = rotation_consume,
		     .finish = rotation_finish, .destroy = rotation_destroy,
		     .ends_window = rotation_ends_window),
		.options = *options,
		.folder = folder,
		.logger = logger,
		.fd = -1,
		.index = { folder, -1 },
	};

	return sink_create(&rotation, sizeof(rotation), out);
}

const struct rotation_totals *rotation_totals(struct sink *sink)
{
	return &rotation_of(sink)->totals;
}

void rotation_end_file_by(struct sink *sink, uint64_t time)
{
	struct window *window = &rotation_of(sink)->window;

	window->end_time = min_u64(window->end_time, time);
}

void rotation_repeat_notice(struct sink *sink, const char *notice)
{
	rotation_of(sink)->repeated_notice = notice;
}
