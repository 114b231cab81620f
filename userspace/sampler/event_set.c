#include "sampler/event_set.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "sampler/cpu_list.h"
#include "target/procfs.h"

/* For the output, the targets' binaries and their JIT maps. */
#define SPARE_FILES 512

static struct error *list_threads(const struct plan *plan, struct thread_lists *threads)
{
	const struct selection *selection = &plan->options->selection;
	CLEANUP(vector_deinit) int_vector processes = {};
	int only = plan->is_cpu_wide ? -1 : selection->launched_pid;

	if (only) {
		TRY_ALLOC(vector_push(&threads->sampled, only) &&
			  vector_push(&threads->watched, only));
		return NULL;
	}
	vector_for_each(pid, &selection->pids) {
		TRY(procfs_list_threads(*pid, &threads->sampled));
		TRY(procfs_list_threads(*pid, &threads->watched));
	}
	vector_for_each(tid, &selection->tids) {
		int pid = procfs_process_of(*tid);

		TRY_ALLOC(vector_push(&threads->sampled, *tid));
		if (int_vector_has(&processes, pid))
			continue;
		TRY_ALLOC(vector_push(&processes, pid));
		TRY(procfs_list_threads(pid, &threads->watched));
	}
	return NULL;
}

static void raise_file_limit(const struct plan *plan, size_t thread_count)
{
	rlim_t each_cpu = 2 + thread_count * (1 + 2 * plan->counters.requests.count);
	rlim_t needed = SPARE_FILES + each_cpu * sysconf(_SC_NPROCESSORS_CONF);
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur == limit.rlim_max)
		return;
	if (limit.rlim_cur < needed)
		log_warning(plan->options->logger,
			    "raising the open-file limit from %" PRIu64 " to %" PRIu64,
			    (uint64_t)limit.rlim_cur, (uint64_t)limit.rlim_max);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

void event_set_raise_limits(const struct plan *plan)
{
	struct rlimit limit;

	raise_file_limit(plan, 1);
	if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_MEMLOCK, &limit);
	}
}

static struct error *connect_cpu(struct event_set *set, struct cpu_events *events)
{
	TRY(drain_add_ring(set->drain, &events->side_band));
	return events->samples.control ? drain_add_ring(set->drain, &events->samples) : NULL;
}

static struct error *add_cpu(struct event_set *set, int cpu)
{
	struct cpu_events *events;

	TRY_ALLOC(vector_reserve(&set->cpus, set->cpus.count + 1));
	TRY(cpu_events_create(set->plan, set->program, &set->threads, cpu, &events));
	set->cpus.items[set->cpus.count++] = events;
	vector_for_each(open, &events->counters) {
		struct hash_entry *entry = hash_map_insert(&set->counter_by_id, open->id);

		TRY_ALLOC(entry);
		entry->number = open->counter;
	}
	if (set->drain)
		TRY(connect_cpu(set, events));
	cpu_events_set_rates(events, &(struct rates){}, &set->rates);
	if (set->is_sampling)
		cpu_events_set_sampling(events, true);
	return NULL;
}

static void remove_cpu(struct event_set *set, size_t index)
{
	struct cpu_events *events = set->cpus.items[index];

	set->cpus.items[index] = set->cpus.items[--set->cpus.count];
	if (set->drain) {
		drain_remove_ring(set->drain, &events->side_band);
		drain_remove_ring(set->drain, &events->samples);
	}
	cpu_events_destroy(events);
}

static void remove_all_cpus(struct event_set *set)
{
	while (set->cpus.count)
		remove_cpu(set, 0);
}

static struct error *add_all_cpus(struct event_set *set)
{
	CLEANUP(vector_deinit) int_vector cpus = {};

	/* Threads inherit only the events that exist already, so open those of offline CPUs too. */
	TRY(cpu_list_read(set->plan->is_cpu_wide ? "online" : "present", &cpus));
	vector_for_each(cpu, &cpus)
		TRY(add_cpu(set, *cpu));
	return NULL;
}

struct error *event_set_init(struct event_set *set, struct plan *plan, struct program *program)
{
	uint64_t planned_size = plan->sample_ring_size;
	struct error *error;

	*set = (struct event_set){ .plan = plan, .program = program };
	TRY(list_threads(plan, &set->threads));
	raise_file_limit(plan, set->threads.watched.count);
	while ((error = add_all_cpus(set)) && error->code == ENOBUFS) {
		if (!plan_shrink_rings(plan))
			return error_wrap(error, "raise ulimit -l or kernel.perf_event_mlock_kb");
		error_destroy(error);
		remove_all_cpus(set);
	}
	if (!error && plan->sample_ring_size < planned_size)
		log_warning(
			plan->options->logger,
			"rings are %" PRIu64 " KiB, not %" PRIu64
			", to fit the locked-memory limit; if samples are lost, raise ulimit -l",
			plan->sample_ring_size / 1024, planned_size / 1024);
	return error;
}

void event_set_deinit(struct event_set *set)
{
	remove_all_cpus(set);
	vector_deinit(&set->cpus);
	vector_deinit(&set->threads.sampled);
	vector_deinit(&set->threads.watched);
	hash_map_deinit(&set->counter_by_id);
}

struct error *event_set_connect(struct event_set *set, struct drain *drain)
{
	set->drain = drain;
	vector_for_each(events, &set->cpus)
		TRY(connect_cpu(set, *events));
	return NULL;
}

void event_set_sample(struct event_set *set, bool is_sampling)
{
	set->is_sampling = is_sampling;
	vector_for_each(events, &set->cpus)
		cpu_events_set_sampling(*events, is_sampling);
}

void event_set_follow_switches(struct event_set *set)
{
	vector_for_each(events, &set->cpus)
		program_set_sampling(set->program, (*events)->cpu, (*events)->is_sampled);
}

void event_set_set_rates(struct event_set *set, const struct rates *rates)
{
	vector_for_each(events, &set->cpus)
		cpu_events_set_rates(*events, &set->rates, rates);
	set->rates = *rates;
}

struct error *event_set_follow_hot_plug(struct event_set *set, bool *has_gap)
{
	CLEANUP(vector_deinit) int_vector online = {};
	CLEANUP(vector_deinit) int_vector covered = {};

	*has_gap = false;
	if (!set->plan->is_cpu_wide)
		return NULL;
	TRY(cpu_list_read("online", &online));
	for (size_t i = set->cpus.count; i-- > 0;) {
		struct cpu_events *events = set->cpus.items[i];

		if (int_vector_has(&online, events->cpu) && cpu_events_are_alive(events)) {
			TRY_ALLOC(vector_push(&covered, events->cpu));
		} else {
			cpu_events_read(events, set->retired);
			remove_cpu(set, i);
		}
	}
	vector_for_each(cpu, &online) {
		if (int_vector_has(&covered, *cpu))
			continue;
		struct error *error = add_cpu(set, *cpu);

		*has_gap = true;
		/* It may have gone again already. Either way, the next call tries afresh. */
		if (error && error->code != ENODEV)
			return error_wrap(error, "CPU %d came online", *cpu);
		error_destroy(error);
	}
	return NULL;
}

void event_set_read(const struct event_set *set, struct counter_reading readings[MAX_COUNTERS])
{
	memcpy(readings, set->retired, sizeof(set->retired));
	vector_for_each(events, &set->cpus)
		cpu_events_read(*events, readings);
}
