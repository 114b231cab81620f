#include "formats/pprof/slice.h"

#define ZLIB_CONST
#include <zlib.h>

#include "common/cursor.h"
#include "formats/pprof/pprof.h"
#include "formats/protobuf.h"

#define LARGEST_PROFILE (64 << 20)

enum use {
	USED_LOCATION = 1,
	USED_FUNCTION = 2,
	USED_STRING = 4,
};

/* Rows keep their ids, so only the unused ones need finding. */
struct slicer {
	const struct pprof_whole *whole;
	struct pprof_range range;
	uint8_t *uses; /* by id, of which there are fewer than the profile has bytes */
};

struct field {
	unsigned key;
	uint64_t number;
	struct cursor bytes;
};

static bool next_field(struct cursor *message, struct field *field)
{
	if (!cursor_remaining(message))
		return false;
	uint64_t tag = cursor_uleb128(message);

	*field = (struct field){ .key = tag >> 3, .number = cursor_uleb128(message) };
	if (tag & 7)
		field->bytes = cursor_slice(message, field->number);
	return !message->failed;
}

static struct field find_field(struct cursor message, unsigned key)
{
	for (struct field field; next_field(&message, &field);) {
		if (field.key == key)
			return field;
	}
	return (struct field){};
}

static struct cursor fields_of(const struct pprof_whole *whole)
{
	return cursor_over(whole->plain.data, whole->plain.size);
}

/* A gzip file ends with the size of its contents. */
static bool decompress(const uint8_t *gzipped, size_t size, struct buffer *plain)
{
	struct cursor trailer = cursor_over(gzipped, size);
	z_stream stream = { .next_in = gzipped, .avail_in = size };

	cursor_seek(&trailer, size - sizeof(uint32_t));
	stream.avail_out = cursor_u32(&trailer);
	if (!stream.avail_out || stream.avail_out > LARGEST_PROFILE)
		return false;
	stream.next_out = buffer_extend(plain, stream.avail_out);
	if (!stream.next_out || inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
		return false;
	bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END && !stream.avail_out;

	inflateEnd(&stream);
	return is_whole;
}

bool pprof_unpack(struct pprof_whole *whole, const void *gzipped, size_t size)
{
	if (!decompress(gzipped, size, &whole->plain))
		return false;
	struct cursor profile = fields_of(whole);

	whole->time = find_field(profile, PROFILE_TIME_NANOS).number;
	for (struct field field; next_field(&profile, &field);)
		whole->stack_count += field.key == PROFILE_SAMPLE;
	return !profile.failed;
}

static void mark(struct slicer *slicer, uint64_t id, enum use use)
{
	if (id < slicer->whole->plain.size)
		slicer->uses[id] |= use;
}

static void mark_string(struct slicer *slicer, struct cursor message, unsigned key)
{
	mark(slicer, find_field(message, key).number, USED_STRING);
}

/* `index` counts the earlier fields with the same key. */
static bool is_kept(const struct slicer *slicer, const struct field *field, size_t index)
{
	if (field->key == PROFILE_SAMPLE)
		return index - slicer->range.first_stack < slicer->range.stack_count;
	if (field->key == PROFILE_STRING_TABLE)
		return slicer->uses[index] & USED_STRING;
	if (field->key != PROFILE_LOCATION && field->key != PROFILE_FUNCTION)
		return true;
	bool is_location = field->key == PROFILE_LOCATION;
	uint64_t id = find_field(field->bytes, is_location ? LOCATION_ID : FUNCTION_ID).number;

	return id < slicer->whole->plain.size &&
	       slicer->uses[id] & (is_location ? USED_LOCATION : USED_FUNCTION);
}

static void mark_uses(struct slicer *slicer, struct field field)
{
	struct cursor message = field.bytes;

	switch (field.key) {
	case PROFILE_SAMPLE:
		message = find_field(message, SAMPLE_LOCATION_ID).bytes;
		while (cursor_remaining(&message))
			mark(slicer, cursor_uleb128(&message), USED_LOCATION);
		break;
	case PROFILE_LOCATION:
		for (struct field line; next_field(&message, &line);) {
			if (line.key == LOCATION_LINE)
				mark(slicer, find_field(line.bytes, LINE_FUNCTION_ID).number,
				     USED_FUNCTION);
		}
		break;
	case PROFILE_FUNCTION:
		mark_string(slicer, message, FUNCTION_NAME);
		mark_string(slicer, message, FUNCTION_FILENAME);
		break;
	case PROFILE_MAPPING:
		mark_string(slicer, message, MAPPING_FILENAME);
		mark_string(slicer, message, MAPPING_BUILD_ID);
		break;
	case PROFILE_SAMPLE_TYPE:
	case PROFILE_PERIOD_TYPE:
		mark_string(slicer, message, VALUE_TYPE_TYPE);
		mark_string(slicer, message, VALUE_TYPE_UNIT);
		break;
	default:
		mark(slicer, field.number, USED_STRING);
	}
}

static void copy_fields(struct slicer *slicer, unsigned key, struct buffer *out)
{
	struct cursor profile = fields_of(slicer->whole);
	size_t index = 0;

	for (struct field field; next_field(&profile, &field);) {
		if (field.key != key)
			continue;
		if (!is_kept(slicer, &field, index++)) {
			/* Strings are known by their places. */
			if (key == PROFILE_STRING_TABLE)
				wire_bytes(out, key, "", 0);
			continue;
		}
		if (field.bytes.data)
			wire_bytes(out, key, field.bytes.data, field.bytes.size);
		else
			wire_number(out, key, field.number);
		if (key != PROFILE_STRING_TABLE && key != PROFILE_PERIOD &&
		    key != PROFILE_DURATION_NANOS)
			mark_uses(slicer, field);
	}
}

bool pprof_slice(const struct pprof_whole *whole, struct pprof_range range, struct buffer *gzipped)
{
	/* Each comes before all that it refers to. */
	static const unsigned keys[] = {
		PROFILE_SAMPLE,         PROFILE_LOCATION,
		PROFILE_FUNCTION,       PROFILE_MAPPING,
		PROFILE_SAMPLE_TYPE,    PROFILE_PERIOD_TYPE,
		PROFILE_PERIOD,         PROFILE_COMMENT,
		PROFILE_DURATION_NANOS, PROFILE_DEFAULT_SAMPLE_TYPE,
		PROFILE_STRING_TABLE,
	};
	CLEANUP(buffer_deinit) struct buffer plain = {};
	cleanup_free uint8_t *uses = calloc(whole->plain.size, 1);
	struct slicer slicer = { whole, range, uses };

	if (!uses)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		copy_fields(&slicer, keys[i], &plain);
	wire_number(&plain, PROFILE_TIME_NANOS, range.time);
	OWNED(error) error = plain.failed ? error_no_memory() : pprof_compress(&plain, gzipped);

	return !error;
}
