#include "formats/perf/write/output.h"

#include <errno.h>
#include <string.h>

#include "common/file.h"

void perf_output_deinit(struct perf_output *output)
{
	for (size_t i = 0; i < FEATURE_COUNT; i++)
		buffer_deinit(&output->features[i]);
	buffer_deinit(&output->staged);
	ZSTD_freeCCtx(output->compressor);
}

/* 0, or an errno value. */
static int write_at(int fd, uint64_t offset, const void *data, size_t size)
{
	if (lseek(fd, offset, SEEK_SET) < 0)
		return errno;
	return file_write_all(fd, data, size);
}

static struct error *check_write(const struct perf_output *output, int code)
{
	return code ? error_from_errno(code, "cannot write %s", output->path) : NULL;
}

/* Appends the table and the sections that follow the data, and sets the header's bits. */
static void append_features(const struct perf_output *output, const struct buffer *build_ids,
			    struct perf_file_header *header, struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer contents = {};
	struct perf_section sections[FEATURE_COUNT];
	size_t count = 0;

	for (unsigned int feature = 0; feature < FEATURE_COUNT; feature++) {
		const struct buffer *bytes =
			feature == PERF_FEATURE_BUILD_ID ? build_ids : &output->features[feature];

		if (!bytes || !bytes->size || bytes->failed)
			continue;
		sections[count++] = (struct perf_section){ contents.size, bytes->size };
		buffer_append(&contents, bytes->data, bytes->size);
		header->features[0] |= UINT64_C(1) << feature;
		buffer_align(&contents, sizeof(uint64_t));
	}
	for (size_t i = 0; i < count; i++)
		sections[i].offset +=
			header->data.offset + header->data.size + count * sizeof(*sections);
	buffer_append(out, sections, count * sizeof(*sections));
	buffer_append(out, contents.data, contents.size);
	out->failed |= contents.failed;
}

/*
 * New records overwrite the features. So this writes a header that lists no features, then the
 * records and the features, then a header that lists both. Returns 0 or an errno value.
 */
static int extend_file(struct perf_output *output, const struct buffer *build_ids)
{
	struct perf_file_header header = output->header;
	uint64_t end = header.data.offset + header.data.size;
	struct buffer *staged = &output->staged;
	int fd = output->fd;
	uint64_t data_size = header.data.size + staged->size;

	header.data.size = data_size;
	append_features(output, build_ids, &header, staged);
	if (staged->failed)
		return ENOMEM;
	int code = write_at(fd, 0, &output->header, sizeof(header));

	code = code ?: write_at(fd, end, staged->data, staged->size);
	code = code ?: write_at(fd, 0, &header, sizeof(header));
	if (!code) {
		output->header.data.size = data_size;
		output->size = end + staged->size;
	}
	return code;
}

/* Puts the features back where they were, which needs no new space. */
static void roll_back(struct perf_output *output)
{
	buffer_deinit(&output->staged);
	if (ftruncate(output->fd, output->size) == 0)
		extend_file(output, NULL);
}

struct error *perf_output_commit(struct perf_output *output, const struct buffer *build_ids)
{
	struct buffer *staged = &output->staged;
	int code;

	TRY_ALLOC(!staged->failed);
	if (output->is_pipe) {
		code = file_write_all(output->fd, staged->data, staged->size);
		output->size += staged->size;
	} else if ((code = extend_file(output, build_ids))) {
		roll_back(output);
	}
	staged->size = 0;
	return check_write(output, code);
}

static struct error *compress_chunk(struct perf_output *output, const uint8_t *data, size_t size)
{
	struct perf_event_header header = { .type = PERF_TOOL_COMPRESSED };
	ZSTD_inBuffer in = { .src = data, .size = size };
	ZSTD_outBuffer out = { .dst = buffer_extend(&output->staged, UINT16_MAX),
			       .size = UINT16_MAX,
			       .pos = sizeof(header) };

	TRY_ALLOC(out.dst);
	size_t left = ZSTD_compressStream2(output->compressor, &out, &in, ZSTD_e_flush);

	if (left)
		return error_create("cannot compress %s: %s", output->path,
				    ZSTD_getErrorName(left));
	header.size = out.pos;
	memcpy(out.dst, &header, sizeof(header));
	output->staged.size -= out.size - out.pos;
	return NULL;
}

/* All chunks form one zstd stream, but each holds whole records. */
static struct error *compress_records(struct perf_output *output, const struct buffer *records)
{
	for (size_t start = 0, end = 0; start < records->size; start = end) {
		while (end < records->size) {
			const struct perf_event_header *record =
				(const void *)(records->data + end);

			if (end > start && end + record->size - start > COMPRESSED_CHUNK_SIZE)
				break;
			end += record->size;
		}
		TRY(compress_chunk(output, records->data + start, end - start));
	}
	return NULL;
}

struct error *perf_output_stage(struct perf_output *output, const struct record_buffer *records)
{
	TRY_ALLOC(!records->bytes.failed);
	if (output->compressor)
		return compress_records(output, &records->bytes);
	buffer_append(&output->staged, records->bytes.data, records->bytes.size);
	return NULL;
}

void perf_output_end_round(struct perf_output *output)
{
	struct perf_event_header mark = { .type = PERF_TOOL_FINISHED_ROUND, .size = sizeof(mark) };

	buffer_append(&output->staged, &mark, sizeof(mark));
}

struct error *perf_output_flag_late_names(struct perf_output *output)
{
	if (output->has_late_names || output->is_pipe)
		return NULL;
	output->has_late_names = true;
	int code = write_at(output->fd, output->header.data.offset + LATE_NAMES_FLAG_OFFSET,
			    &output->has_late_names, 1);

	return check_write(output, code);
}

/* The header, then each counter's id, then the attrs. */
static struct error *begin_file(struct perf_output *output, uint32_t count)
{
	CLEANUP(buffer_deinit) struct buffer start = {};
	struct perf_file_header *header = &output->header;

	header->size = sizeof(*header);
	header->attr_size = WRITTEN_ATTR_SIZE + sizeof(struct perf_section);
	header->attrs.offset = sizeof(*header) + count * sizeof(uint64_t);
	header->attrs.size = count * header->attr_size;
	header->data.offset = header->attrs.offset + header->attrs.size;
	buffer_append(&start, header, sizeof(*header));
	for (uint32_t i = 0; i < count; i++)
		buffer_u64(&start, counter_sample_id(i));
	for (uint32_t i = 0; i < count; i++) {
		buffer_append(&start, &output->attrs[i], WRITTEN_ATTR_SIZE);
		buffer_u64(&start, sizeof(*header) + i * sizeof(uint64_t));
		buffer_u64(&start, sizeof(uint64_t));
	}
	TRY_ALLOC(!start.failed);
	int code = write_at(output->fd, 0, start.data, start.size);

	output->size = start.size;
	return check_write(output, code);
}

/* A pipe has records for what a file keeps in sections. */
static void begin_pipe(struct perf_output *output, uint32_t count, struct record_buffer *records)
{
	struct buffer *out = &records->bytes;

	output->header.size = PERF_PIPE_HEADER_SIZE;
	buffer_append(out, &output->header, PERF_PIPE_HEADER_SIZE);
	for (uint32_t i = 0; i < count; i++) {
		record_begin(records, PERF_TOOL_ATTR, 0);
		buffer_append(out, &output->attrs[i], WRITTEN_ATTR_SIZE);
		buffer_u64(out, counter_sample_id(i));
		record_end(records);
	}
	for (unsigned int feature = 0; feature < FEATURE_COUNT; feature++) {
		const struct buffer *bytes = &output->features[feature];

		if (!bytes->size)
			continue;
		/* It follows a record that gives its size. */
		if (feature == PERF_FEATURE_TRACING_DATA) {
			buffer_u32(record_begin(records, PERF_TOOL_TRACING_DATA, 0),
				   align_up(bytes->size, sizeof(uint64_t)));
			record_end(records);
			buffer_append(out, bytes->data, bytes->size);
			buffer_align(out, sizeof(uint64_t));
			continue;
		}
		buffer_u64(record_begin(records, PERF_TOOL_FEATURE, 0), feature);
		buffer_append(out, bytes->data, bytes->size);
		record_end(records);
	}
}

/* The features are briefly absent during each commit, and then these name the events. */
static void write_event_names(struct record_buffer *records, const struct stream_info *info)
{
	for (uint32_t i = 0; i < info->counter_count; i++) {
		struct buffer *out = record_begin(records, PERF_TOOL_EVENT_UPDATE, 0);

		buffer_u64(out, PERF_UPDATE_NAME);
		buffer_u64(out, counter_sample_id(i));
		buffer_printf(out, "%.4096s%c", info->counters[i].name ?: "", '\0');
		record_end(records);
	}
}

struct error *perf_output_begin(struct perf_output *output, const struct stream_info *info)
{
	int level = output->compression_level;
	struct feature_source source = { info, output->attrs, level };
	struct record_buffer records = {};

	if (!info->counter_count || info->counter_count > MAX_COUNTERS)
		return error_create("a recording holds from 1 to %d events", MAX_COUNTERS);
	for (uint32_t i = 0; i < info->counter_count; i++)
		output->attrs[i] = perf_written_attr(info, i);
	for (unsigned int feature = 0; feature < FEATURE_COUNT; feature++) {
		perf_feature_write(&source, feature, &output->features[feature]);
		TRY_ALLOC(!output->features[feature].failed);
	}
	if (level) {
		TRY_ALLOC(output->compressor = ZSTD_createCCtx());
		ZSTD_CCtx_setParameter(output->compressor, ZSTD_c_compressionLevel, level);
	}
	memcpy(output->header.magic, PERF_MAGIC, PERF_MAGIC_SIZE);
	if (output->is_pipe)
		begin_pipe(output, info->counter_count, &records);
	else
		TRY(begin_file(output, info->counter_count));
	extension_write_stream(&records, info);
	write_event_names(&records, info);
	output->staged = records.bytes;
	return perf_output_commit(output, NULL);
}
