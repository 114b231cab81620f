/*
 * A kind of server. To add one, define a row, and list it in push.c and in `enum push_format`.
 * send() runs on the pusher's thread, beside the others, so they must not share what they change.
 */
#pragma once

#include "agent/push/courier.h"
#include "agent/push/options.h"
#include "agent/push/spool.h"
#include "profile/view/view.h"

/* What lives as long as the pushing does. */
struct push_context {
	const struct push_options *options;
	struct spool *spool;
	struct metrics *metrics;
	const struct logger *logger;
	void *state; /* the destination's own */
};

struct pushed_window {
	struct view *view;   /* with the servers' names for its columns; encode() may change it */
	uint64_t start_time; /* wall time */
	uint64_t duration;
	size_t max_size; /* of a request, before compression */
};

struct destination {
	const char *name; /* for --push-format. The spool stores it, so never rename. */
	uint32_t detail;  /* what a window's profile must keep */
	/* These three may be NULL. */
	struct error *(*create)(struct push_context *context);
	void (*destroy)(void *state);
	/* Changes a sample before it is summed. What it points at holds until the next call. */
	struct error *(*relabel)(const struct push_context *context, struct sample *sample);

	/* Adds the window's requests to the spool. */
	struct error *(*encode)(const struct push_context *context,
				const struct pushed_window *window);
	/*
	 * Posts the profiles, settles each with the courier, and leaves in `item` those that are to
	 * be tried again. An error means that the item can never be sent.
	 */
	struct error *(*send)(const struct push_context *context, struct courier *courier,
			      struct spooled *item);
};

extern const struct destination pyroscope_destination;
extern const struct destination otlp_destination;
