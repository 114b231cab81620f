#include "agent/push/pyroscope/sender.h"

#include "agent/push/pyroscope/ingest.h"
#include "agent/push/pyroscope/series.h"
#include "common/clock.h"
#include "common/text.h"

#define PUSH_PATH "/push.v1.PusherService/Push"
#define PROBE_INTERVAL (600 * SECOND)
#define MAX_SUSPECTS 4096
#define FAILED_INDEX "series with index "

/* The sending of one item. */
struct run {
	struct sender *sender;
	const struct push_context *context;
	struct courier *courier;
	/* What is left. The unsent go first next time, so no profile holds up another for long. */
	struct batch unsent;
	struct batch failed;
};

/* Some profiles that are next to each other in an array. */
struct slice {
	struct batched *items;
	size_t count;
};

void sender_deinit(struct sender *sender)
{
	hash_map_deinit(&sender->suspects);
}

static bool says(const struct http_answer *answer, const char *words)
{
	return memmem(answer->body.data, answer->body.size, words, strlen(words));
}

/* /ingest gives 422 for any failure, so only its text tells a bad profile from a passing fault. */
static bool is_invalid(const struct http_answer *answer)
{
	return answer->status == 400 || (answer->status == 422 && says(answer, "invalid_argument"));
}

static enum push_result judge(const struct http_answer *answer)
{
	long status = answer->status;

	if (status / 100 == 2)
		return PUSH_ACCEPTED;
	if (is_invalid(answer))
		return PUSH_REFUSED;
	if (status == 429 || status == 422)
		return says(answer, "series limit") && !answer->retry_after ? PUSH_DEFERRED
									    : PUSH_FAILED;
	if (status == 500)
		return PUSH_FAILED;
	return status == 408 || (status > 501 && status != 505) ? PUSH_UNAVAILABLE : PUSH_REFUSED;
}

/* Whether the server might take a part of the request. Its profiles are all of one age. */
static bool is_of_some_series(const struct http_answer *answer)
{
	return answer->status == 413 || judge(answer) == PUSH_DEFERRED ||
	       (is_invalid(answer) && !says(answer, "outside of ingestion window"));
}

/* Besides a server that lacks the path, this is what a gateway that guards it may say. */
static bool may_lack_path(long status)
{
	return status / 100 == 3 || status == 401 || (status >= 403 && status <= 405) ||
	       status == 415 || status == 501;
}

static size_t plain_size(struct slice slice)
{
	size_t size = 0;

	for (size_t i = 0; i < slice.count; i++)
		size += slice.items[i].plain_size;
	return size;
}

static void keep(struct batch *batch, struct slice slice)
{
	for (size_t i = 0; i < slice.count; i++)
		buffer_append(&batch->request, slice.items[i].field.data,
			      slice.items[i].field.size);
	batch->profile_count += slice.count;
}

static struct hash_entry *find_suspect(const struct sender *sender, const struct batched *profile)
{
	return hash_map_find_bytes(&sender->suspects, profile->labels.data, profile->labels.size);
}

static void suspect(struct sender *sender, const struct batched *profile)
{
	if (sender->suspects.count >= MAX_SUSPECTS)
		hash_map_deinit(&sender->suspects);
	hash_map_insert_bytes(&sender->suspects, profile->labels.data, profile->labels.size);
}

/* A server takes only so much at once, and does not say how much. */
static void adjust_burst_limit(struct run *run, struct slice slice,
			       const struct http_answer *answer)
{
	size_t *limit = &run->sender->burst_limit;

	if (answer->status == 429 && slice.count > 1)
		*limit = plain_size(slice) / 2;
	else if (judge(answer) == PUSH_ACCEPTED)
		*limit = *limit < run->context->options->max_request_size ? *limit + *limit / 4 : 0;
}

static void settle(struct run *run, struct slice slice, enum push_result result,
		   const struct http_answer *answer)
{
	struct sender *sender = run->sender;

	/* Otherwise a token that expires in an outage would take the whole backlog with it. */
	if (run->courier->attempt.is_of_backlog && (answer->status == 401 || answer->status == 403))
		result = PUSH_FAILED;
	courier_settle(run->courier, result, slice.count, answer);
	if (result >= PUSH_DEFERRED)
		keep(&run->failed, slice);
	for (size_t i = 0; result == PUSH_ACCEPTED && i < slice.count; i++)
		hash_map_remove_entry(&sender->suspects, find_suspect(sender, &slice.items[i]));
	if (slice.count > 1 || result == PUSH_ACCEPTED)
		return;
	if (is_of_some_series(answer) || answer->status == 429 || answer->status == 500)
		suspect(sender, slice.items);
	if (says(answer, "exceeds the size limit"))
		courier_note_too_large(run->courier, plain_size(slice));
}

static bool has_stopped(const struct run *run)
{
	return run->courier->attempt.worst > PUSH_DEFERRED;
}

static bool post(struct run *run, struct slice slice, const struct http_request *request,
		 struct http_answer *answer)
{
	if (has_stopped(run) || !courier_post(run->courier, request, plain_size(slice), answer)) {
		keep(&run->unsent, slice);
		return false;
	}
	if (answer->status == 413)
		courier_note_too_large(run->courier, plain_size(slice));
	return true;
}

static void follow_ingest(struct run *run, long status)
{
	const struct push_context *context = run->context;

	if (may_lack_path(status)) {
		run->sender->ingest_until = 0;
		return;
	}
	if (!run->sender->ingest_until)
		log_warning(context->logger,
			    "%s does not take " PUSH_PATH ", so each profile goes to " INGEST_PATH
			    " in a request of its own",
			    context->options->http.url);
	if (clock_now() >= run->sender->ingest_until)
		run->sender->ingest_until = clock_now() + PROBE_INTERVAL;
}

static struct error *send_to_ingest(struct run *run, struct slice slice)
{
	for (size_t i = 0; i < slice.count; i++) {
		CLEANUP(buffer_deinit) struct buffer path = {};
		struct slice one = { slice.items + i, 1 };
		struct http_request request = { INGEST_PATH, NULL, "application/octet-stream",
						.body = one.items->gzipped };
		struct http_answer answer;

		if (!has_stopped(run))
			TRY(ingest_append_path(one.items, &path));
		request.path = (const char *)path.data;
		if (!post(run, one, &request, &answer))
			continue;
		follow_ingest(run, answer.status);
		/* Then neither path works, and the rest would fare no better. */
		if (may_lack_path(answer.status))
			one.count = slice.count - i;
		settle(run, one, judge(&answer), &answer);
		i += one.count - 1;
	}
	return NULL;
}

/* Moves those that are not chosen to the front, in their order, and returns how many they are. */
static size_t move_to_end(struct slice slice,
			  bool (*is_chosen)(const void *argument, const struct batched *profile),
			  const void *argument)
{
	size_t count = 0;

	for (size_t i = 0; i < slice.count; i++) {
		struct batched profile = slice.items[i];

		if (is_chosen(argument, &profile))
			continue;
		slice.items[i] = slice.items[count];
		slice.items[count++] = profile;
	}
	return count;
}

/* Most of the server's complaints quote the series, in JSON. */
static bool is_quoted(const void *answer, const struct batched *profile)
{
	CLEANUP(buffer_deinit) struct buffer words = {};
	struct cursor labels = profile->labels;

	for (struct cursor name, value; batched_next_label(&labels, &name, &value);) {
		if (cursor_is_text(name, SERVICE_NAME_LABEL))
			buffer_printf(&words, SERVICE_NAME_LABEL "=\\\"%.*s\\\"", (int)value.size,
				      value.data);
	}
	return words.size && !words.failed && says(answer, (const char *)words.data);
}

/* An internal error lists the series that met it, and the server has stored the others. */
static bool lists_failures(const struct http_answer *answer)
{
	return answer->status == 500 && !answer->is_cut && says(answer, FAILED_INDEX);
}

static void settle_listed(struct run *run, struct slice slice, const struct http_answer *answer)
{
	char words[sizeof(FAILED_INDEX) + 24];

	for (size_t i = 0; i < slice.count; i++) {
		snprintf(words, sizeof(words), FAILED_INDEX "%zu ", i);
		settle(run, (struct slice){ slice.items + i, 1 },
		       says(answer, words) ? PUSH_FAILED : PUSH_ACCEPTED, answer);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): each call has fewer profiles than its caller. */
static struct error *send_slice(struct run *run, struct slice slice)
{
	CLEANUP(batch_deinit) struct batch batch = {};
	struct http_request request = { INGEST_PATH, PUSH_PATH, "application/proto" };
	struct http_answer answer;

	if (clock_now() < run->sender->ingest_until)
		return send_to_ingest(run, slice);
	keep(&batch, slice);
	TRY_ALLOC(!batch.request.failed);
	request.body = cursor_over(batch.request.data, batch.request.size);
	if (!post(run, slice, &request, &answer))
		return NULL;
	batch_deinit(&batch);
	if (may_lack_path(answer.status))
		return send_to_ingest(run, slice);
	if (judge(&answer) == PUSH_ACCEPTED)
		run->sender->ingest_until = 0;
	if (lists_failures(&answer)) {
		settle_listed(run, slice, &answer);
		return NULL;
	}
	/* An internal error that comes again may be one series' doing. */
	bool may_be_of_one = answer.status == 500 && run->sender->has_met_internal_error;

	run->sender->has_met_internal_error |= answer.status == 500;
	if (slice.count == 1 || !(is_of_some_series(&answer) || may_be_of_one)) {
		adjust_burst_limit(run, slice, &answer);
		settle(run, slice, judge(&answer), &answer);
		return NULL;
	}
	size_t count = move_to_end(slice, is_quoted, &answer);

	run->courier->attempt.has_progress |= !may_be_of_one;
	if (!count || count == slice.count)
		count = slice.count / 2;
	/* The culprit goes first, so that it is known even if a rate limit stops the rest. */
	TRY(send_slice(run, (struct slice){ slice.items + count, slice.count - count }));
	return send_slice(run, (struct slice){ slice.items, count });
}

static bool is_suspect(const void *sender, const struct batched *profile)
{
	return find_suspect(sender, profile);
}

/* The start of `rest` that makes one request. */
static struct slice next_slice(const struct run *run, struct slice rest, size_t max_count)
{
	size_t limit = min_u64(run->sender->burst_limit ?: SIZE_MAX, run->courier->size_limit);
	size_t size = rest.items[0].plain_size;
	size_t count = 1;

	while (count < min_u64(rest.count, max_count) &&
	       (size += rest.items[count].plain_size) <= limit)
		count++;
	return (struct slice){ rest.items, count };
}

static struct error *send_all(struct run *run, struct slice all)
{
	size_t trusted = move_to_end(all, is_suspect, run->sender);
	size_t suspects_at_once = 1;

	for (size_t done = 0; done < all.count;) {
		struct slice slice =
			next_slice(run, (struct slice){ all.items + done, all.count - done },
				   done < trusted ? trusted - done : suspects_at_once);

		TRY(send_slice(run, slice));
		/* Many are cleared at once when the cause is gone. */
		if (done >= trusted)
			suspects_at_once =
				is_suspect(run->sender, slice.items) ? 1 : 2 * slice.count;
		done += slice.count;
	}
	return NULL;
}

static void run_deinit(struct run *run)
{
	batch_deinit(&run->unsent);
	batch_deinit(&run->failed);
}

struct error *sender_send(struct sender *sender, const struct push_context *context,
			  struct courier *courier, struct spooled *item)
{
	CLEANUP(vector_deinit) batched_vector profiles = {};
	CLEANUP(run_deinit) struct run run = { sender, context, courier };

	if (item->is_version_1)
		TRY(ingest_upgrade(context->spool, item, context->options->max_request_size));
	TRY(batch_split(&item->body, &profiles));
	TRY(send_all(&run, (struct slice){ profiles.items, profiles.count }));
	sender->has_met_internal_error &= run.failed.profile_count > 0;
	TRY_ALLOC(!run.unsent.request.failed && !run.failed.request.failed);
	item->profile_count = run.unsent.profile_count + run.failed.profile_count;
	item->body.size = 0;
	buffer_append(&item->body, run.unsent.request.data, run.unsent.request.size);
	buffer_append(&item->body, run.failed.request.data, run.failed.request.size);
	return NULL;
}
