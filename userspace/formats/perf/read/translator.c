#include "formats/perf/read/translator.h"

#include <inttypes.h>

#include "common/clock.h"

#define ROUND_INTERVAL (250 * MILLISECOND)
/* In LOST_SAMPLES: the user's own filter dropped them. */
#define MISC_DROPPED_BY_FILTER (1 << 15)

void perf_translator_deinit(struct perf_translator *translator)
{
	perf_record_decoder_deinit(&translator->decoder);
	hash_map_deinit(&translator->totals);
}

/* The index of an event in the header, or NO_COUNTER. Records that perf makes up have id 0. */
static uint32_t event_with_id(const struct perf_header *header, uint64_t id)
{
	if (header->event_count == 1 || !id)
		return 0;
	const struct hash_entry *entry = hash_map_find(&header->event_by_id, id);

	return entry ? entry->number : NO_COUNTER;
}

/* perf requires that all events keep their id in the same place. */
static uint32_t event_of(const struct perf_header *header, const struct perf_event_header *record)
{
	if (header->event_count == 1)
		return 0;
	uint32_t index = event_with_id(header, perf_record_id(&header->events[0].attr, record));

	return index == NO_COUNTER && record->type != PERF_RECORD_SAMPLE ? 0 : index;
}

static uint32_t counter_of(const struct perf_header *header, uint32_t event)
{
	return event == NO_COUNTER ? NO_COUNTER : header->counter_by_event[event];
}

uint64_t perf_translator_time(const struct perf_translator *translator,
			      const struct perf_event_header *record)
{
	uint32_t index = event_of(translator->header, record);

	return index == NO_COUNTER
		       ? 0
		       : perf_record_time(&translator->header->events[index].attr, record);
}

/* With PERF_SAMPLE_READ, a period is how much a total grew. `has_counts` says if any did. */
static struct error *read_periods(struct perf_translator *translator,
				  const struct perf_event_attr *attr, struct event *event,
				  bool *has_counts)
{
	const struct perf_record_decoder *decoder = &translator->decoder;
	struct sample *sample = &event->sample;
	uint64_t *periods = translator->group_periods;
	uint32_t size = 1;

	periods[0] = 0;
	*has_counts = translator->names;
	for (size_t i = 0; i < decoder->read_ids.count; i++) {
		uint64_t id = decoder->read_ids.items[i];
		uint64_t total = decoder->read_values.items[i];
		uint32_t counter =
			id ? counter_of(translator->header, event_with_id(translator->header, id))
			   : sample->counter + i;

		if (counter < sample->counter || counter >= translator->header->info.counter_count)
			continue;
		/* An inherited counter has a total for each thread. */
		uint64_t key[] = { id, counter, attr->inherit ? event->tid : 0 };
		struct hash_entry *last =
			hash_map_insert_bytes(&translator->totals, key, sizeof(key));

		TRY_ALLOC(last);
		for (; size <= counter - sample->counter; size++)
			periods[size] = 0;
		periods[counter - sample->counter] =
			total >= last->number ? total - last->number : total;
		*has_counts |= total != last->number;
		last->number = total;
	}
	sample->period = periods[0];
	if (attr->read_format & PERF_FORMAT_GROUP) {
		sample->group_periods = periods;
		sample->group_size = size;
	}
	return NULL;
}

static void restore_own_sample(const struct perf_translator *translator, struct sample *sample)
{
	uint32_t spare = translator->decoder.cpu_spare;
	uint32_t labels = translator->decoder.after_cgroup;
	uint32_t cause = spare >> EXTENSION_TRUNCATION_SHIFT;
	uint32_t runtime = spare >> EXTENSION_RUNTIME_SHIFT & EXTENSION_RUNTIME_MASK;

	sample->flags = spare & EXTENSION_FLAG_MASK;
	sample->runtime = runtime < RUNTIME_ID_COUNT ? runtime : RUNTIME_ID_NONE;
	sample->lack = spare >> EXTENSION_LACK_SHIFT & EXTENSION_LACK_MASK;
	if (labels)
		sample->labels = recorded_labels_find(&translator->names->labels, labels);
	if (!cause)
		return;
	translator->names->has_unknown_causes |= cause >= TRUNCATION_COUNT;
	sample->truncation = cause < TRUNCATION_COUNT ? cause : TRUNCATION_NO_RULE;
	if (sample->depth > sample->kernel_depth &&
	    sample->addresses[sample->depth - 1] == TRUNCATED_ADDRESS)
		sample->depth--;
}

/* The kernel follows frame pointers unchecked, so the callers are guesses, and stops at a limit. */
static void judge_foreign_stack(const struct perf_event_attr *attr, struct sample *sample)
{
	sample->foreign_depth = sample->depth;
	if (sample->copy || !(attr->sample_type & PERF_SAMPLE_CALLCHAIN))
		return;
	if (sample->depth > sample->kernel_depth + 1)
		sample->flags |= SAMPLE_GUESSED;
	if (sample->depth == (uint32_t)(attr->sample_max_stack ?: PERF_MAX_STACK_DEPTH))
		sample->truncation = TRUNCATION_DEPTH;
}

static struct error *complete_sample(struct perf_translator *translator, uint32_t index,
				     struct event *event, bool *is_event)
{
	const struct perf_event_attr *attr = &translator->header->events[index].attr;

	event->sample.counter = counter_of(translator->header, index);
	*is_event = event->sample.counter != NO_COUNTER;
	if (translator->names)
		restore_own_sample(translator, &event->sample);
	else
		judge_foreign_stack(attr, &event->sample);
	if (*is_event && (attr->sample_type & PERF_SAMPLE_READ))
		return read_periods(translator, attr, event, is_event);
	return NULL;
}

/* False if the tally must not be sent. */
static bool complete_tally(struct perf_translator *translator,
			   const struct perf_event_header *record, uint32_t index,
			   struct event *event)
{
	uint32_t counter = counter_of(translator->header, index);

	event->tally.counter = counter == NO_COUNTER ? 0 : counter;
	if (record->type == PERF_RECORD_LOST)
		translator->lost_as_reported += event->tally.amount;
	if (record->type != PERF_RECORD_LOST_SAMPLES)
		return true;
	/* Our own files have these only for stock perf. */
	if (translator->names || (record->misc & MISC_DROPPED_BY_FILTER))
		return false;
	/* perf 6.1 ends a file with each event's total loss, which LOST records also gave. */
	if (!event->time &&
	    (translator->header->events[index].attr.read_format & PERF_FORMAT_LOST)) {
		translator->lost_in_total += event->tally.amount;
		return false;
	}
	return true;
}

static struct error *advance(struct perf_translator *translator, struct event *event)
{
	if (event->time < translator->now && event->kind != EVENT_SAMPLE && !translator->names)
		event->time = translator->now;
	translator->now = max_u64(translator->now, event->time);
	if (translator->now < translator->next_round)
		return NULL;
	translator->next_round = translator->now + ROUND_INTERVAL;
	return sink_consume(translator->sink, &(struct event){ .kind = EVENT_ROUND,
							       .cpu = UNKNOWN_CPU,
							       .time = translator->now });
}

struct error *perf_translate(struct perf_translator *translator,
			     const struct perf_event_header *record, struct error **damage)
{
	const struct perf_header *header = translator->header;
	uint32_t index = event_of(header, record);
	struct event event;
	bool is_event;

	if (index == NO_COUNTER) {
		*damage = error_create("a sample has the id %" PRIu64 ", which no event has",
				       perf_record_id(&header->events[0].attr, record));
		return NULL;
	}
	*damage = perf_record_decode(&translator->decoder, &header->events[index].attr, record,
				     &event, &is_event);
	if (*damage || !is_event)
		return NULL;
	if (event.kind == EVENT_SAMPLE)
		TRY(complete_sample(translator, index, &event, &is_event));
	else if (event.kind == EVENT_TALLY)
		is_event = complete_tally(translator, record, index, &event);
	else if (event.kind == EVENT_MAPPING && translator->names)
		TRY(perf_names_resolve(translator->names, translator->decoder.cpu_spare,
				       &event.mapping, &is_event));
	else if (event.kind == EVENT_MAPPING)
		perf_header_add_build_id(header, &event.mapping);
	if (!is_event)
		return NULL;
	TRY(advance(translator, &event));
	return sink_consume(translator->sink, &event);
}

struct error *perf_translator_finish(struct perf_translator *translator)
{
	uint64_t untold = translator->lost_in_total -
			  min_u64(translator->lost_in_total, translator->lost_as_reported);

	if (translator->names && translator->names->has_unknown_causes)
		TRY(sink_notice(
			translator->sink, translator->now, 0,
			"a newer mixprof wrote this recording, so the causes given here for "
			"truncated or unnamed samples may be wrong"));
	return sink_tally(translator->sink, translator->now,
			  (struct tally){ .kind = TALLY_LOST_IN_RING, .amount = untold });
}
