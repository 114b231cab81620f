#include "formats/perf/write/writer.h"

#include <stdatomic.h>

#include <fcntl.h>

#include "common/clock.h"
#include "formats/perf/write/queue.h"
#include "formats/perf/write/side_band.h"

#define ROUND_INTERVAL (500 * MILLISECOND)
#define FLUSH_SIZE (1 << 20)
#define DEEPEST_STACK 7000 /* keeps a sample within a compressed chunk */

struct writer {
	struct sink sink;
	const struct logger *logger;
	const struct stream_info *info;
	struct write_queue queue;
	struct catalog catalog;
	struct side_band side_band;
	struct write_batch batch; /* the one being filled */
	struct recorded_labels labels;
	uint64_t totals[MAX_COUNTERS];
	uint64_t round_time;
	bool has_open_round;
};

static struct error *check_queue(struct writer *writer, bool waits)
{
	struct error *error = worker_check(&writer->queue.worker, waits);
	OWNED(error) cache_error = atomic_exchange(&writer->queue.cache_error, NULL);

	if (cache_error)
		log_warning(writer->logger,
			    "%s; stock perf will lack some names until 'mixprof symbols' succeeds",
			    cache_error->message);
	return error;
}

static struct error *flush(struct writer *writer, bool ends_round)
{
	TRY(catalog_publish(&writer->catalog));
	writer->batch.ends_round = ends_round;
	writer->has_open_round = !ends_round;
	write_queue_submit(&writer->queue, &writer->batch);
	return check_queue(writer, false);
}

static size_t batch_size(const struct write_batch *batch)
{
	return batch->definitions.bytes.size + batch->records.bytes.size;
}

/* perf takes each counter's period as the growth of its running total. */
static void write_totals(struct writer *writer, const struct sample *sample, struct buffer *out)
{
	uint32_t count =
		min_u64(sample->group_size ?: 1, writer->info->counter_count - sample->counter);

	buffer_u64(out, count);
	for (uint32_t i = 0; i < count; i++) {
		uint32_t counter = sample->counter + i;

		writer->totals[counter] += i ? sample->group_periods[i] : sample->period;
		buffer_u64(out, writer->totals[counter]);
		buffer_u64(out, counter_sample_id(counter));
	}
}

static void write_callchain(const struct sample *sample, struct buffer *out)
{
	uint32_t user_depth = sample->depth - sample->kernel_depth;
	bool is_truncated = sample->truncation != TRUNCATION_NONE;
	bool has_user_part = user_depth || is_truncated;

	buffer_u64(out, sample->depth + (sample->kernel_depth > 0) + has_user_part + is_truncated);
	if (sample->kernel_depth) {
		buffer_u64(out, PERF_CONTEXT_KERNEL);
		buffer_append(out, sample->addresses, sample->kernel_depth * sizeof(uint64_t));
	}
	if (has_user_part)
		buffer_u64(out, PERF_CONTEXT_USER);
	if (user_depth)
		buffer_append(out, sample->addresses + sample->kernel_depth,
			      user_depth * sizeof(uint64_t));
	if (is_truncated)
		buffer_u64(out, TRUNCATED_ADDRESS);
}

static void write_sample(struct writer *writer, const struct event *event)
{
	const struct sample *sample = &event->sample;
	uint64_t type = writer->queue.output.attrs[sample->counter].sample_type;
	bool is_kernel =
		sample->depth ? sample->kernel_depth : sample->flags & SAMPLE_IN_KERNEL_MODE;
	uint16_t misc = (is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER) |
			(sample->flags & SAMPLE_EXACT_ADDRESS ? PERF_RECORD_MISC_EXACT_IP : 0);
	uint32_t labels =
		extension_write_labels(&writer->batch.records, &writer->labels, sample->labels);
	struct buffer *out = record_begin(&writer->batch.records, PERF_RECORD_SAMPLE, misc);

	buffer_u64(out, counter_sample_id(sample->counter));
	buffer_u64(out, sample->depth ? sample->addresses[0] : 0);
	buffer_u32(out, event->pid);
	buffer_u32(out, event->tid);
	buffer_u64(out, event->time);
	if (type & PERF_SAMPLE_ADDR)
		buffer_u64(out, sample->data_address);
	buffer_u32(out, event->cpu);
	buffer_u32(out, (sample->flags & EXTENSION_FLAG_MASK) |
				sample->runtime << EXTENSION_RUNTIME_SHIFT |
				sample->lack << EXTENSION_LACK_SHIFT |
				sample->truncation << EXTENSION_TRUNCATION_SHIFT);
	buffer_u64(out, sample->period);
	if (type & PERF_SAMPLE_READ)
		write_totals(writer, sample, out);
	write_callchain(sample, out);
	if (type & PERF_SAMPLE_RAW) {
		buffer_u32(out, align_up(sample->raw_size + sizeof(uint32_t), sizeof(uint64_t)) -
					sizeof(uint32_t));
		buffer_append(out, sample->raw, sample->raw_size);
		buffer_align(out, sizeof(uint64_t));
	}
	if (type & PERF_SAMPLE_BRANCH_STACK) {
		buffer_u64(out, sample->branch_count);
		buffer_append(out, sample->branches,
			      sample->branch_count * sizeof(*sample->branches));
	}
	if (type & PERF_SAMPLE_WEIGHT)
		buffer_u64(out, sample->weight);
	if (type & PERF_SAMPLE_DATA_SRC)
		buffer_u64(out, sample->data_source);
	buffer_u64(out, sample->cgroup_id);
	/* perf ignores what follows the fields that the attr lists. */
	if (labels)
		buffer_u64(out, labels);
	record_end(&writer->batch.records);
}

/* Cuts a stack that a record cannot hold, or at an address that would read as a context marker. */
static void limit_depth(struct sample *sample)
{
	uint32_t room =
		DEEPEST_STACK -
		min_u64((sample->raw_size + sample->branch_count * sizeof(*sample->branches)) /
				sizeof(uint64_t),
			DEEPEST_STACK);
	uint32_t depth = 0;

	while (depth < sample->depth && depth < room && sample->addresses[depth] < PERF_CONTEXT_MAX)
		depth++;
	if (depth == sample->depth)
		return;
	sample->truncation = depth == room ? TRUNCATION_DEPTH : TRUNCATION_BAD_FRAME;
	sample->depth = depth;
	sample->kernel_depth = min_u64(sample->kernel_depth, depth);
}

static struct error *add_sample(struct writer *writer, struct event event)
{
	if (catalog_is_full(&writer->catalog)) {
		side_band_deinit(&writer->side_band);
		TRY(catalog_reset(&writer->catalog));
	}
	limit_depth(&event.sample);
	if (event.sample.branch_ends) {
		struct event ends = event;

		ends.sample = *event.sample.branch_ends;
		TRY(side_band_prepare(&writer->side_band, &ends));
	}
	TRY(side_band_prepare(&writer->side_band, &event));
	write_sample(writer, &event);
	writer->batch.samples++;
	return NULL;
}

static struct error *add_late_name(struct writer *writer, const struct event *event)
{
	struct catalog_module *module =
		hash_map_get(&writer->catalog.by_module_id, event->late_name->module->id);

	if (!module)
		return NULL;
	writer->batch.has_late_names = true;
	return catalog_add_symbol(&writer->catalog, module, event->late_name->symbol);
}

static void add_tally(struct writer *writer, const struct event *event)
{
	const struct tally *tally = &event->tally;

	extension_write_event(&writer->batch.records, event);
	if (!tally_is_of_lost_samples(tally->kind))
		return;
	/* So that stock perf tells of the loss too. */
	buffer_u64(record_begin(&writer->batch.records, PERF_RECORD_LOST_SAMPLES, 0),
		   tally->amount);
	side_band_end_record(&writer->batch.records, event,
			     tally->counter < writer->info->counter_count ? tally->counter : 0, 0);
}

static struct error *reach_time(struct writer *writer, uint64_t time)
{
	TRY(check_queue(writer, false));
	writer->side_band.round_time = time;
	if (time < writer->round_time + ROUND_INTERVAL)
		return NULL;
	writer->round_time = time;
	side_band_sweep(&writer->side_band, time);
	return writer->has_open_round || batch_size(&writer->batch) ? flush(writer, true) : NULL;
}

static struct error *add_event(struct writer *writer, const struct event *event)
{
	switch (event->kind) {
	case EVENT_SAMPLE:
		return add_sample(writer, *event);
	case EVENT_EXIT:
		side_band_exit(&writer->side_band, event);
		return NULL;
	case EVENT_MAPPING:
		return catalog_note_mapping(&writer->catalog, &event->mapping);
	case EVENT_LATE_NAME:
		return add_late_name(writer, event);
	case EVENT_TALLY:
		add_tally(writer, event);
		return NULL;
	case EVENT_NOTICE:
	case EVENT_RUNTIME:
	case EVENT_FREE:
		extension_write_event(&writer->batch.records, event);
		return NULL;
	case EVENT_ROUND:
		return reach_time(writer, event->time);
	default:
		return NULL;
	}
}

static struct error *writer_consume(struct sink *sink, struct event *event)
{
	struct writer *writer = container_of(sink, struct writer, sink);

	TRY(add_event(writer, event));
	if (batch_size(&writer->batch) >= FLUSH_SIZE)
		TRY(flush(writer, false));
	return sink_consume(sink->next, event);
}

static struct error *writer_begin(struct sink *sink, const struct stream_info *info)
{
	struct writer *writer = container_of(sink, struct writer, sink);

	writer->info = info;
	return write_queue_start(&writer->queue, info);
}

static struct error *writer_finish(struct sink *sink)
{
	struct writer *writer = container_of(sink, struct writer, sink);

	side_band_deinit(&writer->side_band);
	TRY(catalog_reset(&writer->catalog));
	extension_write_end(&writer->batch.records);
	writer->batch.build_ids = &writer->catalog.build_ids;
	return flush(writer, true) ?: check_queue(writer, true);
}

static void writer_destroy(struct sink *sink)
{
	struct writer *writer = container_of(sink, struct writer, sink);

	write_queue_deinit(&writer->queue);
	side_band_deinit(&writer->side_band);
	catalog_deinit(&writer->catalog);
	recorded_labels_deinit(&writer->labels);
	write_batch_deinit(&writer->batch);
	free(writer);
}

struct error *perf_data_writer_create(const struct perf_data_writer_options *options,
				      struct sink **out)
{
	struct build_id_cache cache = { options->build_id_cache, options->cache_owner };
	struct writer *writer = malloc(sizeof(*writer));

	TRY_ALLOC(writer);
	/* Tells readers that the file is not abandoned. They test the lock without taking it. */
	fcntl(options->fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK });
	*writer = (struct writer){
		.sink = SINK(NULL, .begin = writer_begin, .consume = writer_consume,
			     .finish = writer_finish, .destroy = writer_destroy),
		.logger = options->logger,
		.queue = { { options->fd, options->path, options->is_pipe,
			     options->compression_level },
			   cache },
		.catalog = { cache, &writer->batch.definitions, &writer->batch.cache_updates },
		.side_band = { .records = &writer->batch.records, .catalog = &writer->catalog },
	};
	*out = &writer->sink;
	return NULL;
}

uint64_t perf_data_writer_size(const struct sink *writer)
{
	return container_of(writer, const struct writer, sink)->queue.bytes_written;
}

uint64_t perf_data_writer_samples(const struct sink *writer)
{
	return container_of(writer, const struct writer, sink)->queue.samples_written;
}
