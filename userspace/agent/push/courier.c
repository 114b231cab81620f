#include "agent/push/courier.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "common/clock.h"

/* Bytes a second, before compression. By default Pyroscope takes 4 MiB from a whole tenant. */
#define FRESH_RATE (2 << 20)
#define BACKLOG_RATE (256 << 10)
#define SMALLEST_SIZE_LIMIT 1024
#define REFUSAL_LOG_INTERVAL (60 * SECOND)

struct error *courier_init(struct courier *courier, const struct http_options *options,
			   struct metrics *metrics, const struct logger *logger)
{
	*courier = (struct courier){
		.deadline = UINT64_MAX,
		.size_limit = UINT64_MAX,
		.url = options->url,
		.metrics = metrics,
		.logger = logger,
		.wake_fd = eventfd(0, EFD_CLOEXEC),
	};
	if (courier->wake_fd < 0)
		return error_from_errno(errno, "cannot start pushing");
	return http_create(options, &courier->deadline, &courier->http);
}

void courier_deinit(struct courier *courier)
{
	http_destroy(courier->http);
	close_pointer(&courier->wake_fd);
}

void courier_sleep(struct courier *courier, uint64_t time)
{
	struct pollfd wake = { .fd = courier->wake_fd, .events = POLLIN };
	uint64_t left = time - min_u64(time, clock_now());
	eventfd_t count;

	if (poll(&wake, 1, time == UINT64_MAX ? -1 : (int)(left / MILLISECOND) + 1) > 0)
		eventfd_read(courier->wake_fd, &count);
}

void courier_wake(struct courier *courier)
{
	eventfd_write(courier->wake_fd, 1);
}

static void note_setback(struct attempt *attempt, enum push_result result, const char *cause)
{
	if (result < attempt->worst)
		return;
	attempt->worst = result;
	snprintf(attempt->cause, sizeof(attempt->cause), "%s", cause);
}

/* False if the agent stops first. Its last window goes at once. */
static bool await_turn(struct courier *courier, size_t plain_size)
{
	bool is_of_backlog = courier->attempt.is_of_backlog;
	uint64_t *turn = &courier->next_request_time[is_of_backlog];

	while (clock_now() < *turn && (is_of_backlog || !courier_is_stopping(courier))) {
		if (*turn >= courier->deadline)
			return false;
		courier_sleep(courier, *turn);
	}
	*turn = clock_now() + plain_size * SECOND / (is_of_backlog ? BACKLOG_RATE : FRESH_RATE);
	return clock_now() < courier->deadline;
}

bool courier_post(struct courier *courier, const struct http_request *request, size_t plain_size,
		  struct http_answer *answer)
{
	if (!await_turn(courier, plain_size)) {
		note_setback(&courier->attempt, PUSH_UNSENT, "");
		return false;
	}
	OWNED(error) error = http_post(courier->http, request, answer);

	if (error)
		note_setback(&courier->attempt, PUSH_UNAVAILABLE, error->message);
	return !error;
}

static const char *remedy_for(long status)
{
	if (status == 401 || status == 403)
		return "; check the credentials and --tenant";
	if (status == 413)
		return "; later profiles will be smaller, and --max-push sets their size from the "
		       "start";
	return status / 100 == 3 || status == 404 ? "; check the URL and --push-format" : "";
}

void courier_refuse(struct courier *courier, uint32_t profile_count, const char *cause,
		    const char *remedy)
{
	metrics_add(courier->metrics, METRIC_PUSHES_REFUSED, profile_count);
	if (clock_now() < courier->next_refusal_log)
		return;
	courier->next_refusal_log = clock_now() + REFUSAL_LOG_INTERVAL;
	log_warning(courier->logger,
		    "dropping %" PRIu32
		    " profile%s that %s refused: %s%s; more within a minute are only counted",
		    profile_count, profile_count == 1 ? "" : "s", courier->url, cause, remedy);
}

void courier_settle(struct courier *courier, enum push_result result, uint32_t profile_count,
		    const struct http_answer *answer)
{
	struct attempt *attempt = &courier->attempt;
	char cause[sizeof(attempt->cause)];

	snprintf(cause, sizeof(cause), "status %ld%s%s", answer->status, *answer->text ? ", " : "",
		 answer->text);
	attempt->has_progress |= result < PUSH_DEFERRED;
	if (result == PUSH_ACCEPTED)
		metrics_add(courier->metrics, METRIC_PUSHES_ACCEPTED, profile_count);
	else if (result == PUSH_REFUSED)
		courier_refuse(courier, profile_count, cause, remedy_for(answer->status));
	else
		note_setback(attempt, result, cause);
	if (result > PUSH_DEFERRED)
		attempt->retry_after = answer->retry_after;
}

/* Halves from the request's own size, so that a backlog of large ones halves the limit once. */
void courier_note_too_large(struct courier *courier, size_t plain_size)
{
	courier->size_limit =
		min_u64(courier->size_limit, max_u64(plain_size / 2, SMALLEST_SIZE_LIMIT));
}
