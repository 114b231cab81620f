#include "agent/push/pusher.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/clock.h"
#include "common/hash.h"
#include "common/thread.h"

#define SMALLEST_SIZE_LIMIT 1024
#define FIRST_PAUSE (500 * MILLISECOND)
#define LONGEST_PAUSE (60 * SECOND)
#define LONGEST_ASKED_PAUSE (600 * SECOND)
#define STOP_TIMEOUT (3 * SECOND)
#define REFUSAL_LOG_INTERVAL (60 * SECOND)
/* By default Pyroscope takes nothing older. */
#define SERVER_MAX_AGE (3600 * SECOND)

struct pusher {
	const char *url;
	struct http *http;
	struct spool *spool;
	struct metrics *metrics;
	const struct logger *logger;
	int wake_fd;
	pthread_t thread;
	bool has_thread;
	_Atomic uint64_t deadline; /* UINT64_MAX until the stop */

	uint64_t pause; /* 0 while the server works */
	uint64_t retry_time;
	uint64_t next_refusal_log;
	_Atomic uint64_t size_limit;
};

static bool is_stopping(const struct pusher *pusher)
{
	return pusher->deadline != UINT64_MAX;
}

static void wait_for_wake(struct pusher *pusher, int timeout_ms)
{
	eventfd_t count;

	if (poll(&(struct pollfd){ .fd = pusher->wake_fd, .events = POLLIN }, 1, timeout_ms) > 0)
		eventfd_read(pusher->wake_fd, &count);
}

/* Each pause is cut by up to half at random, so that a fleet does not come back in step. */
static void back_off(struct pusher *pusher, const char *cause, uint64_t asked_pause)
{
	uint64_t now = clock_now();

	if (!pusher->pause)
		log_warning(pusher->logger, "cannot push to %s: %s; profiles wait in the spool",
			    pusher->url, cause);
	pusher->pause = pusher->pause ? min_u64(2 * pusher->pause, LONGEST_PAUSE) : FIRST_PAUSE;

	uint64_t pause = pusher->pause - hash_combine(now, getpid()) % (pusher->pause / 2);

	pusher->retry_time = now + max_u64(pause, min_u64(asked_pause, LONGEST_ASKED_PAUSE));
	metrics_add(pusher->metrics, METRIC_PUSH_RETRIES, 1);
}

static bool may_pass_later(long status, const struct spooled *profile)
{
	/* A profile that makes the server fail must not hold up the others for ever. */
	if (status == 500)
		return profile->id + SERVER_MAX_AGE > clock_read(CLOCK_REALTIME);
	return status == 408 || status == 429 || (status > 501 && status != 505);
}

static const char *remedy_for(long status)
{
	if (status == 401 || status == 403)
		return "; check the credentials and --tenant";
	if (status == 413)
		return "; later profiles will be smaller, and --max-push sets their size from the "
		       "start";
	return status < 400 || status == 404 ? "; check the URL" : "";
}

static void count_refusal(struct pusher *pusher, long status, const char *description)
{
	metrics_add(pusher->metrics, METRIC_PUSHES_REFUSED, 1);
	if (clock_now() < pusher->next_refusal_log)
		return;
	pusher->next_refusal_log = clock_now() + REFUSAL_LOG_INTERVAL;
	log_warning(pusher->logger, "dropping a profile that %s refused: %s%s", pusher->url,
		    description, remedy_for(status));
}

/* Halves from the refused profile's own size, so that a backlog of large ones halves it once. */
static void lower_size_limit(struct pusher *pusher, const struct spooled *profile)
{
	uint32_t size = 0;

	/* A gzip file ends in its uncompressed size. */
	if (profile->body_size >= sizeof(size))
		memcpy(&size, profile->body + profile->body_size - sizeof(size), sizeof(size));
	pusher->size_limit = min_u64(pusher->size_limit, max_u64(size / 2, SMALLEST_SIZE_LIMIT));
}

/* False if the profile has to be tried again after a pause. */
static bool push(struct pusher *pusher, const struct spooled *profile)
{
	struct http_answer answer;
	char description[sizeof(answer.text) + 32];
	OWNED(error)
	error = http_post(pusher->http, profile->query, profile->body, profile->body_size, &answer);

	if (error) {
		back_off(pusher, error->message, 0);
		return false;
	}
	snprintf(description, sizeof(description), "status %ld%s%s", answer.status,
		 *answer.text ? ", " : "", answer.text);
	if (may_pass_later(answer.status, profile)) {
		back_off(pusher, description, answer.retry_after);
		return false;
	}
	if (pusher->pause)
		log_warning(pusher->logger, "%s answers again", pusher->url);
	pusher->pause = 0;
	if (answer.status == 413)
		lower_size_limit(pusher, profile);
	if (answer.status / 100 == 2)
		metrics_add(pusher->metrics, METRIC_PUSHES_ACCEPTED, 1);
	else
		count_refusal(pusher, answer.status, description);
	spool_remove(pusher->spool, profile->id);
	return true;
}

static void empty_spool(struct pusher *pusher)
{
	CLEANUP(spooled_deinit) struct spooled profile = {};
	bool goes_on = true;

	while (goes_on && clock_now() < pusher->deadline)
		goes_on = spool_peek(pusher->spool, &profile) && push(pusher, &profile);
}

static void *run(void *argument)
{
	struct pusher *pusher = argument;

	for (;;) {
		bool is_last_turn = is_stopping(pusher);

		if (clock_now() >= pusher->retry_time) {
			pusher->retry_time = 0;
			empty_spool(pusher);
		}
		if (is_last_turn)
			return NULL;
		uint64_t left = pusher->retry_time - min_u64(pusher->retry_time, clock_now());

		wait_for_wake(pusher, pusher->retry_time ? (int)(left / MILLISECOND) + 1 : -1);
	}
}

struct error *pusher_create(const struct http_options *options, struct spool *spool,
			    struct metrics *metrics, const struct logger *logger,
			    struct pusher **out)
{
	OWNED(pusher) pusher = malloc(sizeof(*pusher));

	TRY_ALLOC(pusher);
	*pusher = (struct pusher){
		.url = options->url,
		.spool = spool,
		.metrics = metrics,
		.logger = logger,
		.wake_fd = -1,
		.deadline = UINT64_MAX,
		.size_limit = UINT64_MAX,
	};
	TRY(http_create(options, &pusher->deadline, &pusher->http));
	pusher->wake_fd = eventfd(0, EFD_CLOEXEC);

	int code = pusher->wake_fd < 0 ? errno
				       : thread_start(&pusher->thread, "mixprof-push", run, pusher);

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
		pusher->deadline = clock_now() + STOP_TIMEOUT;
		pusher_wake(pusher);
		pthread_join(pusher->thread, NULL);
	}
	http_destroy(pusher->http);
	close_pointer(&pusher->wake_fd);
	free(pusher);
}

void pusher_wake(struct pusher *pusher)
{
	eventfd_write(pusher->wake_fd, 1);
}

uint64_t pusher_size_limit(const struct pusher *pusher)
{
	return pusher->size_limit;
}
