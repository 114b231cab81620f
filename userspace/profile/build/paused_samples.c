#include "profile/build/paused_samples.h"

void paused_samples_deinit(struct paused_samples *paused)
{
	vector_deinit(&paused->recent);
	vector_deinit(&paused->amounts);
	hash_map_deinit(&paused->sessions);
	hash_map_deinit(&paused->stripped);
}

struct error *paused_samples_add(struct paused_samples *paused, const struct event *event,
				 uint32_t entry, struct amount amount)
{
	if (event->sample.flags & SAMPLE_MAY_HIDE_GC)
		TRY_ALLOC(hash_map_insert(&paused->stripped, event->pid));
	if (event->sample.runtime != RUNTIME_ID_DOTNET && event->sample.runtime != RUNTIME_ID_MONO)
		return NULL;
	paused->latest_time = max_u64(paused->latest_time, event->time);
	paused->disorder = max_u64(paused->disorder, paused->latest_time - event->time);

	struct recent_sample sample = { event->time, paused->latest_time, event->pid, entry,
					amount };

	if (paused->recent.count < MAX_RECENT_SAMPLES)
		TRY_ALLOC(vector_push(&paused->recent, sample));
	paused->recent.items[paused->added++ % MAX_RECENT_SAMPLES] = sample;
	return NULL;
}

static struct recent_sample *recent_at(const struct paused_samples *paused, size_t age)
{
	return &paused->recent.items[(paused->added - 1 - age) % MAX_RECENT_SAMPLES];
}

/* How many of the recent samples came once the stream had passed `time`. */
static size_t count_later(const struct paused_samples *paused, uint64_t time)
{
	size_t low = 0;

	for (size_t high = paused->recent.count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (recent_at(paused, middle)->latest_time > time)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct error *paused_samples_note(struct paused_samples *paused, const struct event *event)
{
	uint64_t start = event->time - min_u64(event->runtime.duration, event->time);

	TRY_ALLOC(hash_map_insert(&paused->sessions, event->pid));
	if (event->runtime.kind != RUNTIME_GC)
		return NULL;
	for (size_t age = count_later(paused, event->time + paused->disorder),
		    end = count_later(paused, start);
	     age < end; age++) {
		struct recent_sample *sample = recent_at(paused, age);

		if (sample->pid != event->pid || sample->time <= start ||
		    sample->time > event->time)
			continue;
		while (paused->amounts.count <= sample->entry)
			TRY_ALLOC(vector_push(&paused->amounts, (struct amount){}));
		amount_add(&paused->amounts.items[sample->entry], sample->amount);
		/* Pauses may overlap. */
		sample->amount = (struct amount){};
	}
	return NULL;
}

void paused_samples_next_stream(struct paused_samples *paused)
{
	paused->recent.count = paused->added = 0;
	paused->latest_time = paused->disorder = 0;
}
