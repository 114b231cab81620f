#include "profile/build/waits.h"

#include "common/clock.h"
#include "stream/wait.h"

/* Pieces that are further apart had others between them, which a filter took out. */
#define LONGEST_GAP (100 * MILLISECOND)

struct latest_wait {
	uint32_t entry;
	int tid;
	uint64_t length;
	uint64_t end;
};

void waits_deinit(struct waits *waits)
{
	vector_deinit(&waits->ended);
	hash_map_free_all(&waits->latest);
}

void wait_totals_add(struct wait_totals *sum, const struct wait_totals *more)
{
	if (!more->count)
		return;
	sum->has_several_threads |=
		more->has_several_threads || (sum->count && sum->tid != more->tid);
	sum->tid = more->tid;
	sum->count += more->count;
	sum->time += more->time;
	sum->longest = max_u64(sum->longest, more->longest);
}

static struct error *extend(wait_totals_vector *totals, size_t count)
{
	while (totals->count < count)
		TRY_ALLOC(vector_push(totals, (struct wait_totals){}));
	return NULL;
}

static struct error *count_wait(wait_totals_vector *totals, const struct latest_wait *wait)
{
	TRY(extend(totals, wait->entry + 1UL));
	wait_totals_add(&totals->items[wait->entry],
			&(struct wait_totals){ 1, wait->length, wait->length, wait->tid });
	return NULL;
}

static bool continues(const struct latest_wait *wait, const struct event *event, uint32_t entry)
{
	uint64_t start = event->time - event->sample.period;

	if (sample_continues_wait(&event->sample))
		return start - wait->end + LONGEST_GAP <= 2 * LONGEST_GAP;
	/* Older recordings lack the flag. */
	return start == wait->end && entry == wait->entry;
}

struct error *waits_add(struct waits *waits, const struct event *event, uint32_t entry)
{
	struct latest_wait *wait = hash_map_get(&waits->latest, event->tid);
	uint64_t length = event->sample.period;

	if (!wait) {
		cleanup_free struct latest_wait *added = malloc(sizeof(*added));

		TRY_ALLOC(added && hash_map_put(&waits->latest, event->tid, added));
		wait = take(added);
	} else if (continues(wait, event, entry)) {
		length += wait->length;
	} else {
		TRY(count_wait(&waits->ended, wait));
	}
	*wait = (struct latest_wait){ entry, event->tid, length, event->time };
	return NULL;
}

struct error *waits_by_entry(const struct waits *waits, size_t count, wait_totals_vector *out)
{
	vector_for_each(totals, &waits->ended)
		TRY_ALLOC(vector_push(out, *totals));
	hash_map_for_each(latest, &waits->latest)
		TRY(count_wait(out, latest->pointer));
	return extend(out, count);
}
