#include "sampler/cpu_events.h"

#include <errno.h>
#include <sys/ioctl.h>

#include "events/kernel.h"

static struct error *explain(struct cpu_events *events, uint32_t counter, int tid, int code)
{
	const struct plan *plan = events->plan;

	/* The plan has already opened it on our own process, so the refusal is about this thread.
	 */
	if (!plan->is_cpu_wide && (code == EACCES || code == EPERM))
		return error_from_errno(
			code,
			"cannot sample thread %d of another user or of a privileged "
			"program; run as root",
			tid);
	return counter_open_error(&plan->counters.requests.items[counter], code, plan->is_cpu_wide);
}

static int open_on_task(struct cpu_events *events, struct perf_event_attr attr,
			const struct counter_encoding *encoding, int tid, int group_fd)
{
	int cgroup_fd = events->plan->cgroup_fd;

	return open_perf_event(attr, encoding, cgroup_fd >= 0 ? cgroup_fd : tid, events->cpu,
			       group_fd, cgroup_fd >= 0 ? PERF_FLAG_PID_CGROUP : 0);
}

static struct error *redirect(int fd, const struct ring *ring)
{
	if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) != 0)
		return error_from_errno(errno, "cannot connect a perf event to its ring");
	return NULL;
}

/* An event of our own holds each ring, so that no target's exit takes it away. */
static struct error *open_ring(struct cpu_events *events, struct ring *ring,
			       enum ring_content content, uint64_t size)
{
	struct perf_event_attr attr = plan_ring_attr(content == RING_BPF_SAMPLES, size);

	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	int fd =
		open_perf_event(attr, NULL, events->plan->is_cpu_wide ? -1 : 0, events->cpu, -1, 0);

	if (fd < 0)
		return explain(events, 0, getpid(), errno);
	struct error *error = ring_init(ring, fd, content, size);

	if (error && (error->code == EPERM || error->code == ENOMEM))
		error->code = ENOBUFS;
	return error;
}

static struct error *open_side_band(struct cpu_events *events, int tid)
{
	cleanup_close int fd =
		open_on_task(events, plan_side_band_attr(events->plan), NULL, tid, -1);

	if (fd < 0)
		return errno == ESRCH ? NULL : explain(events, 0, tid, errno);
	TRY(redirect(fd, &events->side_band));
	TRY_ALLOC(vector_push(&events->side_band_fds, fd));
	take_fd(&fd);
	return NULL;
}

static struct error *connect_counter(struct cpu_events *events, struct open_counter *open)
{
	const struct plan *plan = events->plan;

	if (ioctl(open->fd, PERF_EVENT_IOC_ID, &open->id) != 0)
		return error_from_errno(errno, "cannot identify a perf event");
	if (!events->program)
		return redirect(open->fd, &events->samples);
	if (plan_counter(plan, open->counter)->is_read)
		TRY(program_add_read_counter(events->program, events->cpu, open->counter,
					     open->fd));
	if (!counter_samples(plan, open->counter))
		return NULL;
	/* With the program attached, it writes only throttling, and samples that bypass BPF. */
	TRY(redirect(open->fd, &events->side_band));
	return program_attach(events->program, open->counter, open->fd, &open->link_fd);
}

static struct error *open_counters(struct cpu_events *events, int tid)
{
	const struct plan *plan = events->plan;
	int leader_fd = -1;

	for (uint32_t i = 0; i < plan->counters.requests.count; i++) {
		const struct counter_request *request = &plan->counters.requests.items[i];
		const struct counter_encoding *encoding = plan_encoding(request, events->cpu);
		bool is_leader = request->info.leader == i;

		if (is_leader)
			leader_fd = -1;
		if (!encoding || (events->program && request->info.trace_format) ||
		    (!is_leader && leader_fd < 0))
			continue;
		TRY_ALLOC(vector_reserve(&events->counters, events->counters.count + 1));

		int fd = open_on_task(events, plan_counter_attr(plan, i), encoding, tid, leader_fd);

		if (fd < 0)
			return errno == ESRCH ? NULL : explain(events, i, tid, errno);
		struct open_counter *open = &events->counters.items[events->counters.count++];

		*open = (struct open_counter){ .fd = fd,
					       .link_fd = -1,
					       .counter = i,
					       .encoding = encoding - request->encodings };
		TRY(connect_counter(events, open));
		if (is_leader)
			leader_fd = fd;
	}
	return NULL;
}

struct error *cpu_events_create(const struct plan *plan, struct program *program,
				const struct thread_lists *threads, int cpu,
				struct cpu_events **out)
{
	const int_vector *cpus = &plan->options->selection.cpus;
	OWNED(cpu_events) events = malloc(sizeof(*events));

	TRY_ALLOC(events);
	*events = (struct cpu_events){
		.plan = plan, .program = program, .cpu = cpu, .samples.fd = -1, .side_band.fd = -1
	};
	/* A process sampled on one CPU may have mapped its code on any other. */
	TRY(open_ring(events, &events->side_band, RING_SIDE_BAND, plan->side_band_ring_size));
	vector_for_each(tid, &threads->watched)
		TRY(open_side_band(events, *tid));

	events->is_sampled = !cpus->count || int_vector_has(cpus, cpu);
	/* A thread that blocked or allocated on one CPU may wake or free on any other. */
	if (events->is_sampled || plan->options->wants_off_cpu || plan_has_calls(plan)) {
		TRY(open_ring(events, &events->samples,
			      program ? RING_BPF_SAMPLES : RING_KERNEL_SAMPLES,
			      plan->sample_ring_size));
		if (program)
			TRY(program_add_ring(program, cpu, events->samples.fd));
	}
	for (size_t i = 0; i < threads->sampled.count && events->is_sampled; i++)
		TRY(open_counters(events, threads->sampled.items[i]));
	*out = take(events);
	return NULL;
}

void cpu_events_destroy(struct cpu_events *events)
{
	if (!events)
		return;
	vector_for_each(open, &events->counters) {
		close_pointer(&open->link_fd);
		close(open->fd);
	}
	vector_for_each(fd, &events->side_band_fds)
		close(*fd);
	vector_deinit(&events->counters);
	vector_deinit(&events->side_band_fds);
	ring_deinit(&events->samples);
	ring_deinit(&events->side_band);
	free(events);
}

void cpu_events_set_sampling(struct cpu_events *events, bool is_sampling)
{
	if (events->program)
		program_set_sampling(events->program, events->cpu,
				     is_sampling && events->is_sampled);
	vector_for_each(open, &events->counters) {
		if (plan_counter(events->plan, open->counter)->leader == open->counter)
			ioctl(open->fd,
			      is_sampling ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
	}
}

bool cpu_events_are_alive(struct cpu_events *events)
{
	uint64_t values[2]; /* the count, and the time enabled */

	if (read(events->side_band.fd, values, sizeof(values)) != sizeof(values) ||
	    values[1] == events->time_alive)
		return false;
	events->time_alive = values[1];
	return true;
}

/* The period, or else the frequency. */
static uint64_t rate_value(const struct rates *rates, const struct plan *plan, uint32_t counter)
{
	uint64_t frequency =
		rates->frequencies[counter] ?: plan_counter(plan, counter)->attr.sample_freq;

	return rates_period(rates, plan, counter)
		       ?: max_u64(min_u64(frequency / (rates->divisor ?: 1), kernel_highest_rate()),
				  1);
}

void cpu_events_set_rates(struct cpu_events *events, const struct rates *old,
			  const struct rates *rates)
{
	vector_for_each(open, &events->counters) {
		uint64_t value = rate_value(rates, events->plan, open->counter);

		/* The kernel starts the period afresh, and what had passed of it goes unsampled. */
		if (counter_samples(events->plan, open->counter) &&
		    value != rate_value(old, events->plan, open->counter))
			ioctl(open->fd, PERF_EVENT_IOC_PERIOD, &value);
	}
}

void cpu_events_read(const struct cpu_events *events, struct counter_reading *readings)
{
	vector_for_each(open, &events->counters) {
		/* With or without PERF_FORMAT_GROUP, the times are the second and third words. */
		uint64_t values[3 + 2 * MAX_COUNTERS];

		if (!counter_samples(events->plan, open->counter))
			continue;
		ssize_t size = read(open->fd, values, sizeof(values));

		readings[open->counter].has_lost_pmu |= size == 0;
		if (size < (ssize_t)(3 * sizeof(*values)))
			continue;
		readings[open->counter].times[open->encoding].enabled += values[1];
		readings[open->counter].times[open->encoding].running += values[2];
		if (size == 4 * sizeof(*values))
			readings[open->counter].lost += values[3];
		/* Then come a count and an id for each member, in the order of opening. */
		for (size_t i = 0; (5 + 2 * i) * sizeof(*values) <= (size_t)size; i++)
			readings[open[i].counter].count += values[3 + 2 * i];
	}
}
