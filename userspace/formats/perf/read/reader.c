/* Reads any little-endian perf.data: perf's, simpleperf's or our own, from a file or a pipe. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "formats/perf/format.h"
#include "formats/perf/read/entries.h"
#include "formats/perf/read/parts.h"
#include "stream/order.h"

/* The most bytes in one round of sorting: in a file that marks rounds, and in one that does not. */
#define LARGEST_ROUND (256 << 20)
#define MADE_UP_ROUND (16 << 20)
#define QUEUE_OVERHEAD 64 /* bytes a record */

struct origin {
	const char *path;
	uint64_t offset;
};

struct queued_record {
	struct origin origin;
	uint64_t bytes[];
};

struct perf_reader {
	struct reader_input *file;
	struct sink *sink;
	struct perf_header header;
	struct perf_input input;
	struct perf_parts parts;
	struct perf_names names;
	struct perf_translator translator;
	bool has_begun;
	bool has_late_names;
	enum symbol_choice wanted_symbols; /* those that a first pass has not defined */
	bool has_end_entry;
	bool has_recorder; /* one was writing the file when reading began */
	uint64_t damaged_records;

	bool needs_ordering;
	bool has_rounds;
	struct order_queue queue;
	uint64_t latest_time;
	uint64_t safe_time; /* the latest before the last round ended */
	size_t round_size;
};

static void perf_reader_destroy(struct perf_reader *reader)
{
	const struct order_item *items;

	if (!reader)
		return;
	for (size_t count = order_queue_release(&reader->queue, UINT64_MAX, &items); count--;)
		free((void *)items[count].record);
	order_queue_deinit(&reader->queue);
	perf_translator_deinit(&reader->translator);
	perf_names_deinit(&reader->names);
	perf_parts_deinit(&reader->parts);
	perf_input_deinit(&reader->input);
	perf_header_deinit(&reader->header);
	free(reader);
}
DEFINE_OWNED(perf_reader)

/* Tells of the first damaged record, and counts the rest. Consumes `damage`, which may be NULL. */
static struct error *skip_damage(struct perf_reader *reader, struct origin origin,
				 struct error *damage)
{
	if (!damage || damage->code == ENOMEM)
		return damage;
	if (!reader->damaged_records++)
		log_warning(reader->file->logger, "%s is damaged at offset %" PRIu64 ": %s",
			    origin.path, origin.offset, damage->message);
	error_destroy(damage);
	return NULL;
}

static struct error *define_ahead(void *context, enum entry_kind kind, struct cursor *fields)
{
	if (kind == ENTRY_MODULE)
		return perf_names_add_module(context, fields);
	return kind == ENTRY_SYMBOL ? perf_names_add_symbol(context, fields, LATE_SYMBOLS) : NULL;
}

/* Begins the stream at the first record that needs it, since a pipe's events come as records. */
static struct error *begin(struct perf_reader *reader)
{
	struct perf_header *header = &reader->header;
	struct reader_input *file = reader->file;
	const struct perf_event_attr *attr = &header->events[0].attr;

	if (reader->has_begun)
		return NULL;
	if (!header->event_count)
		return error_create(
			"%s is cut off or damaged: it describes no event before offset %" PRIu64,
			file->path, reader->input.offset);
	reader->has_begun = true;
	TRY(perf_header_settle(header));
	reader->translator = (struct perf_translator){
		.header = header,
		.sink = reader->sink,
		.names = file->has_own_names ? &reader->names : NULL,
		.decoder = { .arch = header->info.arch,
			     .addresses_are_adjusted = file->has_own_names },
	};
	reader->needs_ordering = !file->has_own_names && attr->sample_id_all;
	reader->wanted_symbols = TIMELY_SYMBOLS | LATE_SYMBOLS;
	if (reader->has_late_names && file->size) {
		TRY(perf_entries_of_file(file, header, NULL, define_ahead, &reader->names));
		reader->wanted_symbols = TIMELY_SYMBOLS;
	}
	return sink_begin(reader->sink, &header->info);
}

static struct error *deliver(struct perf_reader *reader, const struct perf_event_header *record,
			     struct origin origin)
{
	struct error *damage = NULL;

	TRY(perf_translate(&reader->translator, record, &damage));
	return skip_damage(reader, origin, damage);
}

static struct error *release(struct perf_reader *reader, uint64_t time)
{
	const struct order_item *items;
	size_t count = order_queue_release(&reader->queue, time, &items);
	struct error *error = NULL;

	for (size_t i = 0; i < count; i++) {
		cleanup_free struct queued_record *queued = (void *)items[i].record;

		error = error ?: deliver(reader, (const void *)queued->bytes, queued->origin);
	}
	return error;
}

/*
 * perf drains each CPU once a round, so a record can come one round late but not two. Records up
 * to the latest time of the round before are therefore all here, and can be released.
 */
static struct error *end_round(struct perf_reader *reader)
{
	uint64_t time = reader->safe_time;

	reader->safe_time = reader->latest_time;
	reader->round_size = 0;
	return release(reader, time);
}

static struct error *add_kernel_record(struct perf_reader *reader,
				       const struct perf_event_header *record, struct origin origin)
{
	TRY(begin(reader));
	uint64_t time =
		reader->needs_ordering ? perf_translator_time(&reader->translator, record) : 0;

	if (!time || time == UINT64_MAX)
		return deliver(reader, record, origin);

	struct queued_record *queued = malloc(sizeof(*queued) + record->size);

	if (!queued || !order_queue_push(&reader->queue, time, queued)) {
		free(queued);
		return error_no_memory();
	}
	queued->origin = origin;
	memcpy(queued->bytes, record, record->size);
	reader->latest_time = max_u64(reader->latest_time, time);
	reader->round_size += record->size + QUEUE_OVERHEAD;
	if (reader->round_size > (reader->has_rounds ? LARGEST_ROUND : MADE_UP_ROUND))
		return end_round(reader);
	return NULL;
}

static struct error *add_event_entry(struct perf_reader *reader, struct cursor *fields)
{
	struct event event;

	if (!extension_read_event(fields, &event) || fields->failed)
		return NULL;
	if (event.kind == EVENT_TALLY && event.tally.counter >= reader->header.info.counter_count)
		event.tally.counter = 0;
	return sink_consume(reader->sink, &event);
}

static struct error *add_entry(void *context, enum entry_kind kind, struct cursor *fields)
{
	struct perf_reader *reader = context;

	if (kind == ENTRY_STREAM) {
		reader->file->has_own_names |= !reader->has_begun;
		return perf_header_add_stream_entry(&reader->header, fields,
						    &reader->has_late_names);
	}
	if (kind == ENTRY_LABELS)
		return extension_read_labels(fields, &reader->names.labels);
	/* An unknown entry may precede the stream's, so it must not begin the stream. */
	if (kind >= ENTRY_MODULE && kind <= ENTRY_END)
		TRY(begin(reader));
	switch (kind) {
	case ENTRY_MODULE:
		return perf_names_add_module(&reader->names, fields);
	case ENTRY_SYMBOL:
		return perf_names_add_symbol(&reader->names, fields, reader->wanted_symbols);
	case ENTRY_UNNAMED_FUNCTION:
		return perf_names_add_unnamed_function(&reader->names, fields);
	case ENTRY_EVENT:
		return add_event_entry(reader, fields);
	case ENTRY_END:
		reader->has_end_entry = true;
		return NULL;
	default:
		return NULL;
	}
}

static struct error *add_record(struct perf_reader *reader, const struct perf_input *input,
				const struct perf_event_header *record)
{
	struct origin origin = { input->file->path, input->offset };
	bool is_damaged;

	if (record->type < PERF_TOOL_FIRST)
		return add_kernel_record(reader, record, origin);
	if (record->type == PERF_TOOL_FINISHED_ROUND) {
		reader->has_rounds = true;
		return end_round(reader);
	}
	if (record->type == PERF_TOOL_TRACING_DATA)
		return skip_damage(
			reader, origin,
			perf_header_add_tracing_data(&reader->header, input->tracing_data));
	TRY(perf_entries_of_record(reader->file, record, add_entry, reader, &is_damaged));
	if (is_damaged)
		return skip_damage(reader, origin,
				   error_create("an entry of mixprof's is malformed"));

	struct error *error = perf_header_add_record(&reader->header, record);

	if (error && error->code == E2BIG) {
		error_destroy(error);
		return error_create("%s has more events than the %d that mixprof reads",
				    reader->file->path, MAX_COUNTERS);
	}
	return skip_damage(reader, origin, error);
}

static struct error *read_parts(struct perf_reader *reader)
{
	const struct perf_event_header *record;
	const struct perf_input *input;

	TRY(perf_parts_open(&reader->parts, reader->file, &reader->translator));
	while ((record = perf_parts_next(&reader->parts, &input)))
		TRY(add_record(reader, input, record));
	return NULL;
}

/* Consumes `damage`, which says why reading stopped early and may be NULL. */
static struct error *finish(struct perf_reader *reader, struct error *damage)
{
	const struct reader_input *file = reader->file;
	bool is_growing = reader->has_recorder && !reader->has_end_entry;

	if (damage && (!reader->header.event_count || damage->code))
		return damage;
	if (damage && !is_growing)
		log_warning(file->logger, "%s; using what comes before", damage->message);
	else if (!is_growing &&
		 (reader->header.is_unfinished || (file->has_own_names && !reader->has_end_entry)))
		log_warning(file->logger,
			    "%s ends at offset %" PRIu64
			    " unfinished: its recorder was killed, or is still running",
			    file->path, reader->input.offset);
	error_destroy(damage);
	TRY(begin(reader));
	if (reader->header.has_parts)
		TRY(read_parts(reader));
	TRY(release(reader, UINT64_MAX));
	if (reader->damaged_records > 1)
		log_warning(file->logger, "skipped %" PRIu64 " damaged records in %s",
			    reader->damaged_records, file->path);
	if (is_growing)
		TRY(sink_notice(reader->sink, reader->translator.now, 0,
				"%s is being recorded, so its last moments are yet to come",
				file->path));
	TRY(perf_translator_finish(&reader->translator));
	return sink_finish(reader->sink);
}

static bool has_recorder(const struct reader_input *file)
{
	struct flock lock = { .l_type = F_RDLCK };

	return file->size && fcntl(file->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static struct error *read_perf_data(struct reader_input *file, struct sink *sink)
{
	OWNED(perf_reader) reader = calloc(1, sizeof(*reader));

	TRY_ALLOC(reader);
	reader->file = file;
	reader->sink = sink;
	reader->has_recorder = has_recorder(file);
	reader->names.symbolizer = file->symbolizer;
	TRY(perf_header_read(&reader->header, file));
	perf_input_init(&reader->input, file, reader->header.data_start, reader->header.data_end);
	for (;;) {
		const struct perf_event_header *record;
		struct error *damage = perf_input_next(&reader->input, &record);

		if (damage || !record)
			return finish(reader, damage);
		TRY(add_record(reader, &reader->input, record));
	}
}

static bool needs_seeking(const uint8_t *head, size_t size)
{
	return !perf_header_is_pipe_mode(head, size);
}

const struct reader perf_data_reader = {
	.name = "perf.data",
	.recognizes = perf_header_recognizes,
	.needs_seeking = needs_seeking,
	.read = read_perf_data,
};
