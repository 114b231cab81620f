#include "agent/run.h"

struct run {
	struct sink gate; /* has no `next`, since the session must not begin or finish `sink` */
	struct sink *sink;
	struct stream_info info;
	uint64_t first_time;
	uint64_t end_time;

	struct session *session;
	struct policy *first_policy; /* the session's options point into it */
	struct policy *policy;       /* NULL until it is changed */
	struct policy *previous_policy;
};

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct run *run = container_of(sink, struct run, gate);

	run->info = *info;
	return sink_begin(run->sink, &run->info);
}

/* Both runs see a wait that spans the change. False if this one has no part of it. */
static bool cut_wait(const struct run *run, struct event *event)
{
	uint64_t start = event->time - min_u64(event->sample.period, event->time);

	if (start >= run->first_time && event->time <= run->end_time)
		return true;
	start = max_u64(start, run->first_time);
	event->time = min_u64(event->time, run->end_time);
	event->sample.period = event->time - start;
	return event->time > start;
}

static bool is_own(const struct run *run, struct event *event)
{
	if (run->info.counters[event->sample.counter].kind == COUNTER_OFF_CPU)
		return cut_wait(run, event);
	return event->time >= run->first_time && event->time < run->end_time;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct run *run = container_of(sink, struct run, gate);

	if (event->kind == EVENT_SAMPLE && !is_own(run, event))
		return sink_tally(run->sink, event->time, (struct tally){ TALLY_LEFT_OUT, 0, 1 });
	if (event->kind == EVENT_ROUND && event->time < run->first_time)
		return NULL;
	return sink_consume(run->sink, event);
}

static bool ends_window(struct sink *sink, uint64_t time)
{
	struct run *run = container_of(sink, struct run, gate);

	return time >= run->first_time && sink_ends_window(run->sink, time);
}

static struct error *apply(struct run *run, struct policy *policy)
{
	uint32_t count;
	const struct counter_info *counters = session_counters(run->session, &count);

	policy_set_rates(policy, counters, count);
	return session_set_policy(run->session, &policy->base);
}

struct error *run_create(const struct session_options *options, struct policy *policy,
			 struct run **out)
{
	struct session_options own = *options;
	OWNED(run) run = malloc(sizeof(*run));

	if (!run) {
		policy_destroy(policy);
		return error_no_memory();
	}
	*run = (struct run){ SINK(NULL, .begin = begin, .consume = consume,
				  .ends_window = ends_window),
			     .end_time = UINT64_MAX, .first_policy = policy };
	if (policy)
		policy_configure(policy, &own.sampler);
	TRY(session_create(&own, &run->session));
	if (policy)
		TRY(apply(run, policy));
	*out = take(run);
	return NULL;
}

void run_destroy(struct run *run)
{
	if (!run)
		return;
	session_destroy(run->session);
	policy_destroy(run->first_policy);
	policy_destroy(run->policy);
	policy_destroy(run->previous_policy);
	free(run);
}

struct error *run_start(struct run *run, struct sink *sink)
{
	run->sink = sink;
	return session_start(run->session, &run->gate);
}

struct error *run_connect(struct run *run, struct sink *sink, uint64_t time)
{
	run->sink = sink;
	run->first_time = time;
	run->info.anchor_wall_time += time - run->info.anchor_time;
	run->info.anchor_time = time;
	return sink_begin(sink, &run->info);
}

struct error *run_finish(struct run *run, uint64_t time)
{
	run->end_time = time;
	TRY(session_finish(run->session));
	return sink_finish(run->sink);
}

struct error *run_change_policy(struct run *run, struct policy *policy)
{
	OWNED(policy) owned = policy;

	TRY(policy_take_events(policy, run->first_policy));
	TRY(apply(run, policy));
	policy_destroy(run->previous_policy);
	run->previous_policy = run->policy;
	run->policy = take(owned);
	return NULL;
}

const struct policy *run_policy(const struct run *run)
{
	return run->policy ?: run->first_policy;
}

struct session *run_session(struct run *run)
{
	return run->session;
}
