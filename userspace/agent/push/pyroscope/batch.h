/* The PushRequest of Pyroscope's push.proto, with one profile in each series. */
#pragma once

#include "common/cursor.h"
#include "common/vector.h"
#include "stream/label.h"

/* A zeroed struct is empty. */
struct batch {
	struct buffer request;
	uint32_t profile_count;
	size_t plain_size; /* with its profiles uncompressed, as the server counts it */
};

static inline void batch_deinit(struct batch *batch)
{
	buffer_deinit(&batch->request);
	*batch = (struct batch){};
}

/* What adding this profile would add to `plain_size`. */
size_t batch_cost(struct label_set origin, struct cursor gzipped);
/* Adds the labels that /ingest would add, and an id by which the server can tell a repeat. */
void batch_add(struct batch *batch, struct label_set origin, const char *sample_type,
	       struct cursor gzipped);

/* It points into a request. */
struct batched {
	struct cursor field; /* a request of its own, and any run of them is one too */
	struct cursor labels;
	struct cursor gzipped;
	size_t plain_size;
};

typedef VECTOR(struct batched) batched_vector;

struct error *batch_split(const struct buffer *request, batched_vector *out);
/* Takes the first off a profile's `labels`. */
bool batched_next_label(struct cursor *labels, struct cursor *name, struct cursor *value);

static inline bool cursor_is_text(struct cursor bytes, const char *text)
{
	return bytes.size == strlen(text) &&
	       memcmp(bytes.data ?: (void *)"", text, bytes.size) == 0;
}
