#include "agent/push/pyroscope/ingest.h"

#include <ctype.h>
#include <inttypes.h>

#include "agent/push/pyroscope/series.h"
#include "common/clock.h"
#include "common/gzip.h"
#include "common/protobuf_reader.h"
#include "formats/protobuf.h"

struct pprof_header {
	uint64_t start_time;
	uint64_t duration;
	char period_type[128];
};

static struct error *read_header(struct cursor gzipped, struct pprof_header *out)
{
	CLEANUP(buffer_deinit) struct buffer plain = {};

	TRY(gzip_decompress(gzipped.data, gzipped.size, &plain));

	struct cursor profile = cursor_over(plain.data, plain.size);
	struct cursor type = protobuf_find(profile, PROFILE_PERIOD_TYPE).bytes;
	uint64_t index = protobuf_find(type, VALUE_TYPE_TYPE).value;

	*out = (struct pprof_header){ protobuf_find(profile, PROFILE_TIME_NANOS).value,
				      protobuf_find(profile, PROFILE_DURATION_NANOS).value };
	for (struct protobuf_field field; protobuf_next(&profile, &field);) {
		if (field.number == PROFILE_STRING_TABLE && index-- == 0 && field.bytes.size)
			snprintf(out->period_type, sizeof(out->period_type), "%.*s",
				 (int)field.bytes.size, field.bytes.data);
	}
	return *out->period_type ? NULL : error_create("its profile is damaged");
}

static void append_escaped(struct buffer *out, struct cursor text, bool is_service)
{
	while (cursor_remaining(&text)) {
		int byte = cursor_u8(&text);
		bool is_plain = byte && strchr(SERVICE_CHARACTERS, byte);

		if (!is_plain && (is_service || iscntrl(byte) || strchr(",{}", byte)))
			buffer_u8(out, '_');
		else
			buffer_printf(out, is_plain && byte != '/' ? "%c" : "%%%02X", byte);
	}
}

struct error *ingest_append_path(const struct batched *profile, struct buffer *out)
{
	const char *separator = "";
	struct pprof_header header;
	struct cursor name;
	struct cursor value;

	TRY(read_header(profile->gzipped, &header));
	buffer_printf(out, INGEST_PATH "?name=");
	for (struct cursor labels = profile->labels; batched_next_label(&labels, &name, &value);) {
		if (cursor_is_text(name, SERVICE_NAME_LABEL))
			append_escaped(out, value, true);
	}
	buffer_printf(out, "%%7B");
	for (struct cursor labels = profile->labels; batched_next_label(&labels, &name, &value);) {
		if (cursor_is_text(name, SERVICE_NAME_LABEL) || cursor_is_text(name, SPY_LABEL) ||
		    cursor_is_text(name, "__name__") || cursor_is_text(name, "__delta__"))
			continue;
		buffer_printf(out, "%s", separator);
		append_escaped(out, name, false);
		buffer_printf(out, "%%3D");
		append_escaped(out, value, false);
		separator = "%2C";
	}
	buffer_printf(out, "%%7D&from=%" PRIu64 "&until=%" PRIu64 "&format=pprof&spyName=mixprof",
		      header.start_time / SECOND,
		      (header.start_time + header.duration + SECOND - 1) / SECOND);
	TRY_ALLOC(!out->failed);
	return NULL;
}

/* A request that a file of version 1 holds. */
struct old_request {
	struct buffer origin; /* a label set */
	struct cursor gzipped;
	struct pprof_header header;
};

static void old_request_deinit(struct old_request *request)
{
	buffer_deinit(&request->origin);
}

/* Parses SERVICE{KEY=VALUE,...}, which it changes. */
static bool parse_series(char *text, struct buffer *origin)
{
	const char *service = strsep(&text, "{");

	if (!text || !*service || !text_ends_with(text, "}"))
		return false;
	text[strlen(text) - 1] = '\0';
	label_set_append(origin, (struct label){ SERVICE_NAME_LABEL, service });
	for (char *value; (value = strsep(&text, ",")) && *value;) {
		const char *key = strsep(&value, "=");

		if (!value || !*key)
			return false;
		label_set_append(origin, (struct label){ key, value });
	}
	return true;
}

static struct error *parse_old_request(struct spooled *item, struct old_request *out)
{
	char *query = (char *)item->body.data;
	char *end = memchr(query, '\n', item->body.size);

	if (!end)
		return error_create("it is damaged");
	*end = '\0';
	out->gzipped = cursor_over(end + 1, item->body.size - (end + 1 - query));
	query[strcspn(query, "&")] = '\0';

	char *series = text_percent_decode(query + strlen("name="));

	if (!series || !parse_series(series, &out->origin))
		return error_create("its query is damaged");
	TRY_ALLOC(!out->origin.failed);
	return read_header(out->gzipped, &out->header);
}

static struct label_set origin_of(const struct old_request *request)
{
	return (struct label_set){ request->origin.data, request->origin.size };
}

static void add_to_batch(struct batch *batch, const struct old_request *request)
{
	batch_add(batch, origin_of(request), request->header.period_type, request->gzipped);
}

/* Returns the id of the last that it added, or else `id`. */
static uint64_t add_successors(struct spool *spool, uint64_t id, const struct pprof_header *first,
			       size_t max_size, struct batch *batch)
{
	CLEANUP(spooled_deinit) struct spooled next = {};

	for (; spool_peek_version_1(spool, id, &next); id = next.id) {
		CLEANUP(old_request_deinit) struct old_request request = {};
		OWNED(error) error = parse_old_request(&next, &request);

		/* The parts of a window start a little apart, but are of one length. */
		if (error || request.header.duration != first->duration ||
		    batch->plain_size + batch_cost(origin_of(&request), request.gzipped) > max_size)
			break;
		add_to_batch(batch, &request);
	}
	return id;
}

struct error *ingest_upgrade(struct spool *spool, struct spooled *item, size_t max_size)
{
	CLEANUP(old_request_deinit) struct old_request first = {};
	CLEANUP(batch_deinit) struct batch batch = {};

	TRY(parse_old_request(item, &first));
	add_to_batch(&batch, &first);

	size_t first_size = batch.request.size;
	uint64_t last_id = add_successors(spool, item->id, &first.header, max_size, &batch);

	TRY_ALLOC(!batch.request.failed);
	spooled_deinit(item);
	item->is_version_1 = false;
	item->profile_count = batch.profile_count;
	item->body = batch.request;
	batch.request = (struct buffer){};
	if (!spool_merge(spool, item, last_id)) {
		item->profile_count = 1;
		item->body.size = first_size;
	}
	return NULL;
}
