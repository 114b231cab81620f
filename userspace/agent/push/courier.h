/*
 * Posts a destination's requests at a pace that a server can take, counts what became of their
 * profiles, and notes for the pusher how each attempt went. It is for the pusher's thread, except
 * where it says otherwise.
 */
#pragma once

#include "agent/metrics/metrics.h"
#include "agent/push/http.h"
#include "common/log.h"

/* From best to worst. From PUSH_DEFERRED on, the profiles are to be tried again. */
enum push_result {
	PUSH_ACCEPTED,
	PUSH_REFUSED,     /* for good */
	PUSH_DEFERRED,    /* these profiles, though the server may take others */
	PUSH_FAILED,      /* perhaps because of these profiles, and perhaps of the server */
	PUSH_UNAVAILABLE, /* the server */
	PUSH_UNSENT,      /* the agent is stopping */
};

/* The sending of one item of the spool. */
struct attempt {
	bool is_of_backlog;
	bool has_progress; /* the server has judged some profiles */
	enum push_result worst;
	char cause[256]; /* of that */
	uint64_t retry_after;
};

struct courier {
	struct attempt attempt;      /* the pusher starts each */
	_Atomic uint64_t deadline;   /* UINT64_MAX until the stop; for any thread */
	_Atomic uint64_t size_limit; /* UINT64_MAX until a request is too large; for any thread */

	/* Private. */
	const char *url;
	struct http *http;
	struct metrics *metrics;
	const struct logger *logger;
	int wake_fd;
	uint64_t next_request_time[2]; /* by `is_of_backlog` */
	uint64_t next_refusal_log;
};

/* All arguments are borrowed. Deinit it after a failure too. */
struct error *courier_init(struct courier *courier, const struct http_options *options,
			   struct metrics *metrics, const struct logger *logger);
void courier_deinit(struct courier *courier);

/* Sleeps until `time`, which may be UINT64_MAX, or until any thread calls courier_wake(). */
void courier_sleep(struct courier *courier, uint64_t time);
void courier_wake(struct courier *courier);

static inline bool courier_is_stopping(const struct courier *courier)
{
	return courier->deadline != UINT64_MAX;
}

/* `plain_size` is what the server's rate limit counts. False, already noted, if no answer came. */
bool courier_post(struct courier *courier, const struct http_request *request, size_t plain_size,
		  struct http_answer *answer);
/* Says what the answer means for that many profiles. */
void courier_settle(struct courier *courier, enum push_result result, uint32_t profile_count,
		    const struct http_answer *answer);
/* Counts and logs profiles that will not be tried again. */
void courier_refuse(struct courier *courier, uint32_t profile_count, const char *cause,
		    const char *remedy);
/* Has later windows make requests of half this size. */
void courier_note_too_large(struct courier *courier, size_t plain_size);
