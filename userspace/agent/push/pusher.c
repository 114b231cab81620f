#include "agent/push/pusher.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/hash.h"
#include "common/thread.h"

#define FIRST_PAUSE (500 * MILLISECOND)
#define LONGEST_PAUSE (60 * SECOND)
#define LONGEST_ASKED_PAUSE (600 * SECOND)
#define MOST_DOUBLINGS 5 /* of the wait of profiles that the server has deferred */
#define BACKLOG_ITEMS_PER_WINDOW 8
#define STOP_TIMEOUT (3 * SECOND)
#define DEFERRAL_LOG_INTERVAL (60 * SECOND)
/* By default Pyroscope takes nothing older. */
#define SERVER_MAX_AGE (3600 * SECOND)

struct pusher {
	const struct destination *destination;
	const struct push_context *context;
	struct courier courier;
	pthread_t thread;
	bool has_thread;

	uint64_t pause;        /* 0 while the server works */
	uint64_t backlog_time; /* of its next attempt */
	uint64_t quiet_until;  /* as the server has asked, or 0 */
	bool has_logged_outage;
	uint64_t next_deferral_log;
};

static void log_setback(struct pusher *pusher, const struct spooled *item)
{
	const struct attempt *attempt = &pusher->courier.attempt;
	const struct logger *logger = pusher->context->logger;
	const char *url = pusher->context->options->http.url;

	if (pusher->has_logged_outage)
		return;
	if (attempt->worst == PUSH_UNAVAILABLE ||
	    (attempt->worst == PUSH_FAILED && !attempt->has_progress && !item->failure_count)) {
		pusher->has_logged_outage = true;
		log_warning(logger, "cannot push to %s: %s; profiles wait in the spool", url,
			    attempt->cause);
	} else if (clock_now() >= pusher->next_deferral_log) {
		pusher->next_deferral_log = clock_now() + DEFERRAL_LOG_INTERVAL;
		log_warning(logger, "%s does not take all profiles: %s; the rest wait in the spool",
			    url, attempt->cause);
	}
}

/* Each pause is cut by up to half at random, so that a fleet does not come back in step. */
static void back_off(struct pusher *pusher)
{
	const struct attempt *attempt = &pusher->courier.attempt;
	uint64_t now = clock_now();

	if (attempt->is_of_backlog)
		pusher->pause = min_u64(2 * pusher->pause, LONGEST_PAUSE);
	pusher->pause = pusher->pause ?: FIRST_PAUSE;
	pusher->backlog_time =
		max_u64(pusher->backlog_time,
			now + pusher->pause - hash_combine(now, getpid()) % (pusher->pause / 2));
	if (attempt->retry_after)
		pusher->quiet_until = now + min_u64(attempt->retry_after, LONGEST_ASKED_PAUSE);
	spool_postpone(pusher->context->spool);
}

static void note_progress(struct pusher *pusher)
{
	const struct push_context *context = pusher->context;

	if (pusher->has_logged_outage)
		log_warning(context->logger, "%s answers again", context->options->http.url);
	if (pusher->pause && !pusher->courier.attempt.is_of_backlog)
		pusher->backlog_time = 0;
	pusher->has_logged_outage = false;
	pusher->pause = 0;
}

static void handle_setback(struct pusher *pusher, struct spooled *item)
{
	const struct attempt *attempt = &pusher->courier.attempt;
	bool may_be_at_fault = attempt->worst != PUSH_UNAVAILABLE;

	if (may_be_at_fault && item->id + SERVER_MAX_AGE < clock_read(CLOCK_REALTIME)) {
		courier_refuse(&pusher->courier, item->profile_count, attempt->cause,
			       "; what is an hour old is not tried again");
		item->profile_count = 0;
		return;
	}
	log_setback(pusher, item);
	metrics_add(pusher->context->metrics, METRIC_PUSH_RETRIES, 1);
	/* The server works, so the rest of the backlog need not wait. */
	if (attempt->worst == PUSH_DEFERRED)
		item->due_time = clock_now() + (pusher->context->options->interval
						<< min_u64(item->failure_count, MOST_DOUBLINGS));
	else
		back_off(pusher);
	item->failure_count += may_be_at_fault;
}

static void push_next(struct pusher *pusher, enum spool_queue queue)
{
	CLEANUP(spooled_deinit) struct spooled item = {};
	const struct push_context *context = pusher->context;
	struct attempt *attempt = &pusher->courier.attempt;

	if (!spool_take(context->spool, queue, &item))
		return;
	*attempt = (struct attempt){ .is_of_backlog = queue == SPOOL_BACKLOG };
	if (attempt->is_of_backlog)
		pusher->backlog_time =
			clock_now() + context->options->interval / BACKLOG_ITEMS_PER_WINDOW;

	struct error *error = pusher->destination->send(context, &pusher->courier, &item);

	if (error) {
		log_error(context->logger,
			  error_wrap(error, "dropping spool/%020" PRIu64 ".push", item.id));
		metrics_add(context->metrics, METRIC_PUSHES_DROPPED, item.profile_count);
		item.profile_count = 0;
	}
	if (attempt->has_progress || attempt->worst == PUSH_DEFERRED)
		note_progress(pusher);
	if (attempt->worst == PUSH_UNSENT)
		pusher->backlog_time = UINT64_MAX;
	else if (item.profile_count)
		handle_setback(pusher, &item);
	spool_give_back(context->spool, &item);
}

/* Makes an attempt if one is due. Returns when the next can be, or UINT64_MAX if nothing waits. */
static uint64_t step(struct pusher *pusher)
{
	struct spool *spool = pusher->context->spool;

	if (clock_now() < pusher->quiet_until)
		return pusher->quiet_until;
	if (pusher->quiet_until)
		spool_postpone(spool);
	pusher->quiet_until = 0;
	if (spool_due_time(spool, SPOOL_FRESH) != UINT64_MAX) {
		push_next(pusher, SPOOL_FRESH);
		return 0;
	}
	uint64_t due_time = spool_due_time(spool, SPOOL_BACKLOG);

	if (clock_now() < due_time)
		return courier_is_stopping(&pusher->courier) ? UINT64_MAX : due_time;
	if (clock_now() < pusher->backlog_time)
		return pusher->backlog_time;
	push_next(pusher, SPOOL_BACKLOG);
	return 0;
}

static void *run(void *argument)
{
	struct pusher *pusher = argument;
	struct courier *courier = &pusher->courier;

	while (clock_now() < courier->deadline) {
		/* The last window is in the spool before the stop is announced. */
		bool is_stopping = courier_is_stopping(courier);
		uint64_t time = step(pusher);

		if (time && is_stopping && (pusher->pause || time >= courier->deadline))
			break;
		if (time)
			courier_sleep(courier, time);
	}
	return NULL;
}

struct error *pusher_create(const struct destination *destination,
			    const struct push_context *context, struct pusher **out)
{
	OWNED(pusher) pusher = malloc(sizeof(*pusher));

	TRY_ALLOC(pusher);
	*pusher = (struct pusher){ destination, context };
	TRY(courier_init(&pusher->courier, &context->options->http, context->metrics,
			 context->logger));

	int code = thread_start(&pusher->thread, "mixprof-push", run, pusher);

	if (code)
		return error_from_errno(code, "cannot start pushing");
	pusher->has_thread = true;
	*out = take(pusher);
	return NULL;
}

void pusher_destroy(struct pusher *pusher)
{
	if (!pusher)
		return;
	if (pusher->has_thread) {
		pusher->courier.deadline = clock_now() + STOP_TIMEOUT;
		pusher_wake(pusher);
		pthread_join(pusher->thread, NULL);
	}
	courier_deinit(&pusher->courier);
	free(pusher);
}

void pusher_wake(struct pusher *pusher)
{
	courier_wake(&pusher->courier);
}

uint64_t pusher_size_limit(const struct pusher *pusher)
{
	return pusher->courier.size_limit;
}
