#include "agent/push/pyroscope/batch.h"

#include <sys/random.h>

#include "agent/push/pyroscope/series.h"
#include "common/gzip.h"
#include "common/protobuf_reader.h"
#include "formats/protobuf.h"

#define ADDED_LABELS_SIZE 100

enum {
	REQUEST_SERIES = 1,
	SERIES_LABELS = 1,
	SERIES_SAMPLES = 2,
	PAIR_NAME = 1,
	PAIR_VALUE = 2,
	RAW_SAMPLE_PROFILE = 1,
	RAW_SAMPLE_ID = 2,
};

/* The name that /ingest gives a profile, so that both ways lead to the same series. */
static const char *profile_name(const char *sample_type)
{
	static const char *const names[][2] = {
		{ "cpu", "process_cpu" }, { "alloc_", "memory" }, { "inuse_", "memory" },
		{ "mutex_", "mutex" },    { "block_", "block" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (strstr(sample_type, names[i][0]))
			return names[i][1];
	}
	return sample_type;
}

static void write_label(struct buffer *series, const char *name, const char *value)
{
	CLEANUP(buffer_deinit) struct buffer pair = {};

	wire_text(&pair, PAIR_NAME, name);
	wire_text(&pair, PAIR_VALUE, value);
	wire_nest(series, SERIES_LABELS, &pair);
}

/* A random UUID. With no randomness to be had, there is none, which the server allows. */
static void write_id(struct buffer *sample)
{
	uint16_t words[8];
	char text[sizeof("01234567-0123-0123-0123-0123456789ab")];

	if (getrandom(words, sizeof(words), GRND_NONBLOCK) != sizeof(words))
		return;
	snprintf(text, sizeof(text), "%04x%04x-%04x-4%03x-%04x-%04x%04x%04x", words[0], words[1],
		 words[2], words[3] & 0xfff, 0x8000 | (words[4] & 0x3fff), words[5], words[6],
		 words[7]);
	wire_text(sample, RAW_SAMPLE_ID, text);
}

size_t batch_cost(struct label_set origin, struct cursor gzipped)
{
	return origin.size + ADDED_LABELS_SIZE + gzip_plain_size(gzipped.data, gzipped.size);
}

void batch_add(struct batch *batch, struct label_set origin, const char *sample_type,
	       struct cursor gzipped)
{
	CLEANUP(buffer_deinit) struct buffer series = {};
	CLEANUP(buffer_deinit) struct buffer sample = {};

	batch->plain_size += batch_cost(origin, gzipped);
	batch->profile_count++;
	write_label(&series, "__name__", profile_name(sample_type));
	/* Otherwise the server takes allocations for running totals, and stores their changes. */
	write_label(&series, "__delta__", "false");
	if (!*label_set_find(origin, SPY_LABEL).text)
		write_label(&series, SPY_LABEL, "mixprof");
	for (struct label label; label_set_next(&origin, &label);)
		write_label(&series, label.key, label.text);
	wire_bytes(&sample, RAW_SAMPLE_PROFILE, gzipped.data, gzipped.size);
	write_id(&sample);
	wire_nest(&series, SERIES_SAMPLES, &sample);
	wire_nest(&batch->request, REQUEST_SERIES, &series);
}

/* The labels come first. */
static bool parse_series(struct cursor series, struct batched *out)
{
	struct protobuf_field field = {};

	out->labels = cursor_over(series.data, 0);
	while (protobuf_next(&series, &field) && field.number == SERIES_LABELS)
		out->labels.size = series.position;
	out->gzipped = protobuf_find(field.bytes, RAW_SAMPLE_PROFILE).bytes;
	out->plain_size = out->labels.size + gzip_plain_size(out->gzipped.data, out->gzipped.size);
	return !series.failed && out->labels.size && out->gzipped.size;
}

struct error *batch_split(const struct buffer *request, batched_vector *out)
{
	struct cursor rest = cursor_over(request->data, request->size);
	struct protobuf_field field;

	for (size_t start = 0; protobuf_next(&rest, &field); start = rest.position) {
		struct batched profile = { cursor_over(rest.data + start, rest.position - start) };

		rest.failed |= !parse_series(field.bytes, &profile);
		TRY_ALLOC(vector_push(out, profile));
	}
	return rest.failed ? error_create("it is damaged") : NULL;
}

bool batched_next_label(struct cursor *labels, struct cursor *name, struct cursor *value)
{
	struct protobuf_field pair;

	if (!protobuf_next(labels, &pair))
		return false;
	*name = protobuf_find(pair.bytes, PAIR_NAME).bytes;
	*value = protobuf_find(pair.bytes, PAIR_VALUE).bytes;
	return true;
}
