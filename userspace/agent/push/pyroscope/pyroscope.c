/* Grafana Pyroscope: a pprof profile for each series and event, in as few requests as hold them. */
#include "agent/push/pyroscope/batch.h"
#include "agent/push/pyroscope/sender.h"
#include "agent/push/pyroscope/series.h"
#include "formats/partition.h"
#include "formats/pprof/pprof.h"
#include "profile/view/labels.h"

/* The server's defaults. It would cut the leaves off a deeper stack. */
#define MAX_STACKS 16000
#define MAX_DEPTH 1000

struct pyroscope {
	struct series_table series;
	struct sender sender;
};

/* One window's encoding. */
struct encoder {
	const struct push_context *context;
	const struct pushed_window *window;
	struct batch batch;
	struct label_set origin; /* of the profile under way */
};

static struct error *create(struct push_context *context)
{
	struct pyroscope *pyroscope = malloc(sizeof(*pyroscope));

	TRY_ALLOC(pyroscope);
	*pyroscope = (struct pyroscope){ { context->options, context->metrics, context->logger } };
	context->state = pyroscope;
	return NULL;
}

static void destroy(void *state)
{
	struct pyroscope *pyroscope = state;

	series_table_deinit(&pyroscope->series);
	sender_deinit(&pyroscope->sender);
	free(pyroscope);
}

static struct error *relabel(const struct push_context *context, struct sample *sample)
{
	struct pyroscope *pyroscope = context->state;

	return series_relabel(&pyroscope->series, sample);
}

static struct error *spool_batch(struct encoder *encoder)
{
	struct batch *batch = &encoder->batch;

	if (batch->profile_count)
		TRY(spool_add(encoder->context->spool, batch->profile_count, &batch->request));
	batch_deinit(batch);
	return NULL;
}

static struct error *add_profile(void *context, const struct buffer *profile, size_t stack_count)
{
	struct encoder *encoder = context;
	struct cursor gzipped = cursor_over(profile->data, profile->size);

	(void)stack_count;
	if (encoder->batch.plain_size + batch_cost(encoder->origin, gzipped) >
	    encoder->window->max_size)
		TRY(spool_batch(encoder));
	batch_add(&encoder->batch, encoder->origin, encoder->window->view->columns->name, gzipped);
	return NULL;
}

static void append_origin(const void *argument, const struct profile_context *context,
			  struct buffer *key)
{
	const struct encoder *encoder = argument;
	struct label_set origin =
		series_origin(encoder->context->options,
			      profile_label_set(encoder->window->view->profile, context->labels));

	buffer_append(key, origin.bytes, origin.size);
}

/* The view has one column. */
static struct error *encode_event(struct encoder *encoder)
{
	CLEANUP(partition_deinit) struct partition origins = {};
	const struct pushed_window *window = encoder->window;
	struct pprof_options options = {
		.start_time = window->start_time,
		.duration = window->duration,
		.max_stacks = MAX_STACKS,
		.max_size = window->max_size,
		.max_depth = MAX_DEPTH,
		.emit = add_profile,
		.context = encoder,
	};

	TRY(partition_init(&origins, window->view, append_origin, encoder));

	const struct entry_group *groups = origins.all.groups.items;
	size_t total = origins.all.groups.count;

	for (size_t first = 0, next; first < total; first = next) {
		next = partition_next(&origins, groups + first, groups + total) - groups;
		options.omitted_labels = encoder->origin = partition_key(&origins, groups + first);
		TRY(pprof_encode_groups(window->view, groups + first, next - first, &options));
	}
	return NULL;
}

static void encoder_deinit(struct encoder *encoder)
{
	batch_deinit(&encoder->batch);
}

static struct error *encode(const struct push_context *context, const struct pushed_window *window)
{
	CLEANUP(encoder_deinit) struct encoder encoder = { context, window };
	struct pyroscope *pyroscope = context->state;
	struct view *view = window->view;
	size_t column_count = view->column_count;

	series_table_end_window(&pyroscope->series);
	view->column_count = 1;
	for (size_t i = 0; i < column_count; i++) {
		view->columns[0] = view->columns[i];
		TRY(encode_event(&encoder));
	}
	return spool_batch(&encoder);
}

static struct error *send_item(const struct push_context *context, struct courier *courier,
			       struct spooled *item)
{
	struct pyroscope *pyroscope = context->state;

	return sender_send(&pyroscope->sender, context, courier, item);
}

const struct destination pyroscope_destination = {
	.name = "pyroscope",
	.detail = DETAIL_LABELS,
	.create = create,
	.destroy = destroy,
	.relabel = relabel,
	.encode = encode,
	.send = send_item,
};
