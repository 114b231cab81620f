#include "sampler/counting.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "common/file.h"
#include "events/trace/filter.h"
#include "sampler/cgroup.h"
#include "sampler/cpu_list.h"
#include "sampler/plan.h"
#include "target/procfs.h"

/* Where a set of events is opened. */
struct place {
	int task; /* a thread, a cgroup's descriptor, or -1 */
	int cpu;
	bool is_cgroup;
};

struct error *counting_prepare(struct counter_list *list, uint64_t *unsupported)
{
	for (size_t i = 0; i < list->requests.count; i++) {
		struct counter_request *request = &list->requests.items[i];
		bool had_kernel = !request->info.attr.exclude_kernel;

		/* A probe that children inherit would make their forks fail. */
		if (request->info.kind != COUNTER_PERF_EVENT || request->probe)
			return error_create("%s cannot be counted without sampling; 'mixprof "
					    "record' prints its total",
					    request->info.name);
		int code = request->info.trace_format ? 0 : counter_relax(request, false, 0);

		if (code == EACCES || code == EPERM || code == ENOSYS)
			return counter_open_error(request, code, false);
		*unsupported |= (uint64_t)(code != 0) << i;
		if (had_kernel && request->info.attr.exclude_kernel)
			TRY(counter_list_mark_user_only(list, &request->info));
	}
	return NULL;
}

static struct perf_event_attr attr_of(const struct counter_request *request,
				      const struct counting_options *options, struct place place,
				      bool is_leader)
{
	struct perf_event_attr attr = request->info.attr;

	attr.sample_period = attr.freq = attr.precise_ip = 0;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	attr.inherit = place.task >= 0 && !place.is_cgroup && !options->skips_children;
	attr.disabled = is_leader;
	attr.enable_on_exec =
		is_leader && options->selection->launched_pid && !options->starts_paused;
	return attr;
}

/* A thread's counter has an event for each kind of core, in the round of that number. */
static const struct counter_encoding *encoding_for(const struct counter_request *request, int cpu,
						   uint32_t round)
{
	if (cpu >= 0)
		return round ? NULL : plan_encoding(request, cpu);
	return round < request->encoding_count ? &request->encodings[round] : NULL;
}

/* The kernel does not say what is wrong. */
static struct error *explain_filter(const struct counter_request *request)
{
	OWNED(trace_filter) filter = NULL;

	return trace_filter_create(request->info.name, request->info.trace_format, request->filter,
				   &filter)
		       ?: error_create("the kernel refused the filter of %s", request->info.name);
}

static struct error *open_round(struct counting *counting, const struct counter_list *list,
				const struct counting_options *options, struct place place,
				uint32_t round)
{
	int leader_fd = -1;

	for (uint32_t i = 0; i < list->requests.count; i++) {
		const struct counter_request *request = &list->requests.items[i];
		const struct counter_encoding *encoding = encoding_for(request, place.cpu, round);

		if (request->info.leader == i)
			leader_fd = -1;
		if (!encoding || counting->unsupported >> i & 1)
			continue;
		TRY_ALLOC(vector_reserve(&counting->events, counting->events.count + 1));
		int fd = open_perf_event(attr_of(request, options, place, leader_fd < 0), encoding,
					 place.task, place.cpu, leader_fd,
					 place.is_cgroup ? PERF_FLAG_PID_CGROUP : 0);

		if (fd < 0)
			return errno == ESRCH
				       ? NULL
				       : counter_open_error(request, errno,
							    place.task < 0 || place.is_cgroup);
		counting->events.items[counting->events.count++] =
			(struct counting_event){ fd, counting->rows.count - 1, i,
						 .is_leader =
							 leader_fd<0, .shares_time = round> 0 };
		if (request->filter && ioctl(fd, PERF_EVENT_IOC_SET_FILTER, request->filter) != 0)
			return explain_filter(request);
		leader_fd = leader_fd < 0 ? fd : leader_fd;
	}
	return NULL;
}

static struct error *open_place(struct counting *counting, const struct counter_list *list,
				const struct counting_options *options, struct place place)
{
	struct count_row row = { options->rows == ROWS_BY_CPU ? place.cpu : -1,
				 options->rows == ROWS_BY_THREAD ? place.task : -1 };

	if (row.tid >= 0)
		file_read_line(row.thread_name, sizeof(row.thread_name), "/proc/%d/comm", row.tid);
	if (options->rows != ROWS_MERGED || !counting->rows.count)
		TRY_ALLOC(vector_push(&counting->rows, row));
	for (uint32_t round = 0; round < MAX_CORE_PMUS; round++)
		TRY(open_round(counting, list, options, place, round));
	return NULL;
}

static struct error *open_tasks(struct counting *counting, const struct counter_list *list,
				const struct counting_options *options)
{
	const struct selection *selection = options->selection;
	CLEANUP(vector_deinit) int_vector tids = {};

	TRY_ALLOC(!selection->launched_pid || vector_push(&tids, selection->launched_pid));
	vector_for_each(pid, &selection->pids)
		TRY(procfs_list_threads(*pid, &tids));
	vector_for_each(tid, &selection->tids)
		TRY_ALLOC(vector_push(&tids, *tid));
	vector_for_each(tid, &tids)
		TRY(open_place(counting, list, options, (struct place){ *tid, -1 }));
	return NULL;
}

static struct error *open_cpus(struct counting *counting, const struct counter_list *list,
			       const struct counting_options *options)
{
	const struct selection *selection = options->selection;
	CLEANUP(vector_deinit) int_vector online = {};
	cleanup_close int cgroup = -1;

	if (selection->cgroup)
		TRY(cgroup_open(selection->cgroup, &cgroup));
	TRY(cpu_list_read("online", &online));
	vector_for_each(cpu, selection->cpus.count ? &selection->cpus : &online)
		TRY(open_place(counting, list, options,
			       (struct place){ cgroup, *cpu, cgroup >= 0 }));
	return NULL;
}

struct error *counting_open(struct counting *counting, const struct counter_list *list,
			    const struct counting_options *options)
{
	struct rlimit limit;

	TRY(selection_check(options->selection));
	if (!options->selection->launched_pid && getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	TRY(selection_has_tasks(options->selection) ? open_tasks(counting, list, options)
						    : open_cpus(counting, list, options));
	if (!options->starts_paused && !options->selection->launched_pid)
		counting_enable(counting, true);
	return NULL;
}

void counting_deinit(struct counting *counting)
{
	vector_for_each(event, &counting->events)
		close(event->fd);
	vector_deinit(&counting->events);
	vector_deinit(&counting->rows);
}

void counting_enable(const struct counting *counting, bool is_enabled)
{
	vector_for_each(event, &counting->events) {
		if (event->is_leader)
			ioctl(event->fd,
			      is_enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
	}
}

void counting_read(struct counting *counting)
{
	vector_for_each(row, &counting->rows)
		memset(row->counts, 0, sizeof(row->counts));
	vector_for_each(event, &counting->events) {
		struct count *sum = &counting->rows.items[event->row].counts[event->counter];
		struct count count;

		if (read(event->fd, &count, sizeof(count)) != sizeof(count))
			continue;
		sum->value += count.value;
		sum->time_enabled += event->shares_time ? 0 : count.time_enabled;
		sum->time_running += count.time_running;
	}
}
