#include "formats/perf/read/input.h"

#include <errno.h>
#include <inttypes.h>

#include "common/cursor.h"
#include "formats/perf/format.h"

#define FETCH_SIZE (256 * 1024)
#define LARGEST_TRACING_DATA (64 << 20)
#define SIMPLEPERF_FIRST_TYPE 32768

void perf_input_init(struct perf_input *input, const struct reader_input *file, uint64_t start,
		     uint64_t end)
{
	*input = (struct perf_input){ .file = file, .fetched = start, .end = end, .offset = start };
	if (!file->size) {
		buffer_append(&input->raw.bytes, file->head + start, file->head_size - start);
		input->fetched = file->head_size;
	}
}

void perf_input_deinit(struct perf_input *input)
{
	buffer_deinit(&input->raw.bytes);
	buffer_deinit(&input->unpacked.bytes);
	buffer_deinit(&input->aligned);
	ZSTD_freeDCtx(input->decompressor);
}

static size_t window_left(const struct read_window *window)
{
	return window->bytes.size - window->position;
}

/* Drops what has been used, and returns room for FETCH_SIZE more that `size` does not count yet. */
static void *window_room(struct read_window *window)
{
	buffer_consume(&window->bytes, window->position);
	window->position = 0;
	void *room = buffer_extend(&window->bytes, FETCH_SIZE);

	if (room)
		window->bytes.size -= FETCH_SIZE;
	return room;
}

/* Takes the next record if it is all there. */
static struct error *window_take(struct perf_input *input, struct read_window *window,
				 const struct perf_event_header **record)
{
	struct perf_event_header header;

	*record = NULL;
	if (window_left(window) < sizeof(header))
		return NULL;
	const uint8_t *start = window->bytes.data + window->position;

	memcpy(&header, start, sizeof(header));
	if (header.size < sizeof(header) || !header.type)
		return error_create("%s is damaged at offset %" PRIu64
				    ": a record has type %u and size %u",
				    input->file->path, input->offset, header.type, header.size);
	if (window_left(window) < header.size)
		return NULL;
	window->position += header.size;
	if ((uintptr_t)start % sizeof(uint64_t)) {
		input->aligned.size = 0;
		buffer_append(&input->aligned, start, header.size);
		TRY_ALLOC(!input->aligned.failed);
		start = input->aligned.data;
	}
	*record = (const void *)start;
	return NULL;
}

static struct error *fetch(struct perf_input *input, bool *has_more)
{
	const struct reader_input *file = input->file;
	size_t size = min_u64(FETCH_SIZE, input->end - input->fetched);
	void *room = window_room(&input->raw);

	TRY_ALLOC(room);
	ssize_t count = TEMP_FAILURE_RETRY(file->size ? pread(file->fd, room, size, input->fetched)
						      : read(file->fd, room, size));

	if (count < 0)
		return error_from_errno(errno, "cannot read %s at offset %" PRIu64, file->path,
					input->fetched);
	input->raw.bytes.size += count;
	input->fetched += count;
	*has_more = count > 0;
	if (file->progress)
		file->progress(file->progress_context, input->fetched, file->size);
	return NULL;
}

/* The bytes after a record that its size does not count. */
static uint64_t payload_size(const struct perf_event_header *record)
{
	struct cursor body = cursor_over(record + 1, record->size - sizeof(*record));

	if (record->type == PERF_TOOL_AUXTRACE)
		return cursor_u64(&body);
	if (record->type == PERF_TOOL_TRACING_DATA)
		return cursor_u32(&body);
	/* simpleperf keeps the high half of its own records' sizes in `misc`. */
	return record->type > SIMPLEPERF_FIRST_TYPE ? (uint64_t)record->misc << 16 : 0;
}

static struct error *check_end(const struct perf_input *input)
{
	if (input->fetched == input->end && (window_left(&input->raw) || input->to_skip))
		return error_create("%s is damaged at offset %" PRIu64
				    ": a record runs past the end of the data",
				    input->file->path, input->offset);
	if (window_left(&input->raw) || input->to_skip ||
	    (input->end != UINT64_MAX && input->fetched < input->end) ||
	    window_left(&input->unpacked))
		return error_create("%s is cut off at offset %" PRIu64, input->file->path,
				    input->offset);
	return NULL;
}

/* Fetching moves the record, so `*record` becomes a copy. */
static struct error *fetch_tracing_data(struct perf_input *input,
					const struct perf_event_header **record)
{
	static const struct perf_event_header header = { PERF_TOOL_TRACING_DATA, 0,
							 sizeof(header) };
	size_t size = min_u64(input->to_skip, LARGEST_TRACING_DATA);

	*record = &header;
	for (bool has_more = true; has_more && window_left(&input->raw) < size;)
		TRY(fetch(input, &has_more));
	input->tracing_data = cursor_over(input->raw.bytes.data + input->raw.position,
					  min_u64(size, window_left(&input->raw)));
	return NULL;
}

static struct error *next_raw(struct perf_input *input, const struct perf_event_header **record)
{
	for (bool has_more = true; has_more;) {
		uint64_t skipped = min_u64(input->to_skip, window_left(&input->raw));

		input->raw.position += skipped;
		input->to_skip -= skipped;
		if (!input->to_skip)
			input->offset = input->fetched - window_left(&input->raw);
		TRY(window_take(input, &input->raw, record));
		if (*record) {
			input->to_skip = payload_size(*record);
			return (*record)->type == PERF_TOOL_TRACING_DATA
				       ? fetch_tracing_data(input, record)
				       : NULL;
		}
		TRY(fetch(input, &has_more));
	}
	return check_end(input);
}

/* All compressed records form one zstd stream, whose records can cross from one to the next. */
static struct error *start_unpacking(struct perf_input *input,
				     const struct perf_event_header *record)
{
	size_t size = record->size - sizeof(*record);
	/* Not `record`, whose aligned copy the records inside it may overwrite. */
	struct cursor body = cursor_over(input->raw.bytes.data + input->raw.position - size, size);

	if (!input->decompressor)
		TRY_ALLOC(input->decompressor = ZSTD_createDCtx());
	if (record->type == PERF_TOOL_COMPRESSED2)
		body = cursor_slice(&body, cursor_u64(&body));
	if (body.failed)
		return error_create("%s is damaged at offset %" PRIu64
				    ": compressed data overruns its record",
				    input->file->path, input->offset);
	input->packed = (ZSTD_inBuffer){ .src = body.data, .size = body.size };
	input->may_unpack_more = true;
	return NULL;
}

static struct error *unpack(struct perf_input *input)
{
	ZSTD_outBuffer out = { .dst = window_room(&input->unpacked), .size = FETCH_SIZE };

	TRY_ALLOC(out.dst);
	size_t result = ZSTD_decompressStream(input->decompressor, &out, &input->packed);

	if (ZSTD_isError(result))
		return error_create("%s is damaged at offset %" PRIu64 ": zstd: %s",
				    input->file->path, input->offset, ZSTD_getErrorName(result));
	input->unpacked.bytes.size += out.pos;
	input->may_unpack_more = input->packed.pos < input->packed.size || out.pos == out.size;
	return NULL;
}

struct error *perf_input_next(struct perf_input *input, const struct perf_event_header **record)
{
	input->tracing_data = (struct cursor){};
	for (;;) {
		TRY(window_take(input, &input->unpacked, record));
		if (*record)
			return NULL;
		if (input->may_unpack_more) {
			TRY(unpack(input));
			continue;
		}
		TRY(next_raw(input, record));
		if (!*record || ((*record)->type != PERF_TOOL_COMPRESSED &&
				 (*record)->type != PERF_TOOL_COMPRESSED2))
			return NULL;
		TRY(start_unpacking(input, *record));
	}
}
