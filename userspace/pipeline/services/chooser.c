#include "pipeline/services/chooser.h"

#include "bpf/abi/sampler.h"
#include "common/hash.h"

#define MAX_REMEMBERED 4096 /* services */
#define PHASE_COUNT 4096

struct chooser {
	struct sink front;
	struct sink back;
	struct sampler_skipped *skipped;
	struct service_table *services;
	const struct stream_info *info;

	const struct service_policy *policy; /* at the stream's present */
	const struct service_policy *next_policy;
	uint64_t next_time;
	struct intern_table names;
	VECTOR(struct service_choice) choices; /* for each of those */

	/*
	 * How far each thread is towards its next kept sample, as a fraction of 2^32. A count for a
	 * whole service could fall in step with its threads, and keep the same one each time.
	 */
	uint32_t phases[PHASE_COUNT];
	uint64_t group_periods[MAX_COUNTERS];
	uint64_t left_out; /* since the last round */
};

struct error *chooser_create(struct sampler_skipped *skipped, struct chooser **out)
{
	struct chooser *chooser = calloc(1, sizeof(*chooser));

	TRY_ALLOC(chooser);
	chooser->skipped = skipped;
	for (size_t i = 0; i < PHASE_COUNT; i++)
		chooser->phases[i] = hash_combine(0, i);
	*out = chooser;
	return NULL;
}

static void forget_choices(struct chooser *chooser)
{
	intern_table_deinit(&chooser->names);
	vector_deinit(&chooser->choices);
}

void chooser_destroy(struct chooser *chooser)
{
	if (chooser)
		forget_choices(chooser);
	free(chooser);
}

static void follow_time(struct chooser *chooser, uint64_t time)
{
	if (!chooser->next_policy || time < chooser->next_time)
		return;
	chooser->policy = take(chooser->next_policy);
	forget_choices(chooser);
}

void chooser_set_policy(struct chooser *chooser, const struct service_policy *policy, uint64_t time)
{
	follow_time(chooser, UINT64_MAX);
	if (chooser->skipped)
		memset(chooser->skipped, 0, sizeof(*chooser->skipped));
	chooser->next_policy = policy;
	chooser->next_time = time;
}

static void set_skipped(struct chooser *chooser, unsigned int pid, uint64_t key)
{
	if (chooser->skipped)
		chooser->skipped->keys[pid % SAMPLER_SKIPPED_SLOTS] = key;
}

static struct error *find_choice(struct chooser *chooser, const struct event *event,
				 struct service_choice *out)
{
	const struct sample *sample = &event->sample;
	struct process_labels process;

	TRY(service_table_find(chooser->services, event, &process));
	if (chooser->choices.count == MAX_REMEMBERED)
		forget_choices(chooser);
	uint32_t id = intern_string(&chooser->names, process.service);

	TRY_ALLOC(id != INTERN_FAILED);
	if (id == chooser->choices.count)
		TRY_ALLOC(vector_push(&chooser->choices,
				      chooser->policy->choose(chooser->policy, process.service)));
	*out = chooser->choices.items[id];
	if (!out->counters && process.is_settled && sample->address_space && !chooser->next_policy)
		set_skipped(chooser, event->pid,
			    sampler_skipped_key(sample->address_space, sample->cgroup_id));
	return NULL;
}

static uint64_t scale(uint64_t period, double factor)
{
	return (uint64_t)((double)period * factor + 0.5);
}

/* Whether the sample is one of those to keep, which then also stands for the others. */
static bool thin(struct chooser *chooser, struct event *event, struct service_choice choice)
{
	struct sample *sample = &event->sample;
	uint64_t sampled = chooser->policy->frequencies[sample->counter];
	uint64_t wanted =
		choice.frequency ?: chooser->info->counters[sample->counter].attr.sample_freq;

	if (wanted >= sampled)
		return true;
	uint32_t *phase = &chooser->phases[hash_combine(event->tid, sample->counter) % PHASE_COUNT];
	double factor = (double)sampled / (double)wanted;

	if (!__builtin_add_overflow(*phase, (wanted << 32) / sampled, phase))
		return false;
	sample->period = scale(sample->period, factor);
	for (uint32_t i = 0; i < sample->group_size; i++)
		chooser->group_periods[i] = scale(sample->group_periods[i], factor);
	if (sample->group_size)
		sample->group_periods = chooser->group_periods;
	return true;
}

static bool has_counter(struct service_choice choice, const struct sample *sample)
{
	return choice.counters >> sample->counter & 1;
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	container_of(sink, struct chooser, front)->info = info;
	return NULL;
}

static struct error *consume_early(struct sink *sink, struct event *event)
{
	struct chooser *chooser = container_of(sink, struct chooser, front);
	struct service_choice choice;

	follow_time(chooser, event->time);
	/* Its name may be its service. */
	if (event->kind == EVENT_NAME && event->pid == event->tid)
		set_skipped(chooser, event->pid, 0);
	if (event->kind != EVENT_SAMPLE || !chooser->policy ||
	    chooser->info->counters[event->sample.counter].kind != COUNTER_PERF_EVENT)
		return sink_consume(sink->next, event);
	TRY(find_choice(chooser, event, &choice));
	if (has_counter(choice, &event->sample) && thin(chooser, event, choice))
		return sink_consume(sink->next, event);
	chooser->left_out++;
	return NULL;
}

static struct error *send_count(struct chooser *chooser, uint64_t time)
{
	struct tally tally = { TALLY_LEFT_OUT, 0, chooser->left_out };

	chooser->left_out = 0;
	return sink_tally(chooser->back.next, time, tally);
}

static struct error *consume_late(struct sink *sink, struct event *event)
{
	struct chooser *chooser = container_of(sink, struct chooser, back);
	struct service_choice choice;

	if (event->kind == EVENT_ROUND)
		TRY(send_count(chooser, event->time));
	if (event->kind != EVENT_SAMPLE || !chooser->policy)
		return sink_consume(sink->next, event);
	TRY(find_choice(chooser, event, &choice));
	if (has_counter(choice, &event->sample))
		return sink_consume(sink->next, event);
	chooser->left_out++;
	return NULL;
}

struct sink *chooser_front(struct chooser *chooser, struct service_table *services)
{
	chooser->services = services;
	chooser->front = SINK(NULL, .begin = begin, .consume = consume_early);
	return &chooser->front;
}

struct sink *chooser_back(struct chooser *chooser)
{
	chooser->back = SINK(NULL, .consume = consume_late);
	return &chooser->back;
}
