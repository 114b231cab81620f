#include "pipeline/proc_scan.h"

#include <errno.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "common/clock.h"
#include "common/hash_map.h"
#include "sampler/cgroup.h"

#define PID_LIMIT (1 << 22)
/* Naming cgroups afresh now and then lets later stages forget idle ones. */
#define CGROUP_MEMORY (60 * SECOND)

/* A fork sets or clears the child's bit, so exits need no tracking. */
struct pid_set {
	uint8_t bits[PID_LIMIT / 8];
};

struct proc_scan {
	struct sink sink;
	const struct selection *selection;
	struct targets *targets;
	bool has_procfs;
	bool has_reported_denial;
	struct hash_map named_cgroups;
	uint64_t cgroups_expire;
	char unified_mount[PATH_MAX];
	struct pid_set selected;
	struct pid_set described;
};

static bool pid_set_has(const struct pid_set *set, unsigned int pid)
{
	return pid < PID_LIMIT && (set->bits[pid / 8] >> pid % 8 & 1);
}

/* Writes only on a change, so that most of the set's pages are never touched. */
static void pid_set_put(struct pid_set *set, unsigned int pid, bool is_member)
{
	if (pid < PID_LIMIT && pid_set_has(set, pid) != is_member)
		set->bits[pid / 8] ^= 1 << pid % 8;
}

static bool is_selected(const struct proc_scan *scan, int pid)
{
	return !selection_has_tasks(scan->selection) || pid_set_has(&scan->selected, pid);
}

/* Brings the table of targets up to date, so that later stages find it so. */
static struct error *pass_on(struct proc_scan *scan, struct event *event)
{
	bool is_leader = event->pid == event->tid;

	if (event->kind == EVENT_FORK && event->pid != event->fork.parent_pid)
		TRY(targets_note_fork(scan->targets, event->fork.parent_pid, event->pid,
				      event->time));
	if (event->kind == EVENT_NAME && is_leader)
		TRY(targets_note_name(scan->targets, event->pid, event->time, event->name.text,
				      event->name.is_exec && event->cpu != UNKNOWN_CPU));
	if (event->kind == EVENT_ROUND)
		targets_start_round(scan->targets);
	TRY(sink_consume(scan->sink.next, event));
	if (event->kind == EVENT_EXIT && is_leader)
		targets_note_exit(scan->targets, event->pid);
	return NULL;
}

enum procfs_result {
	PROCFS_DESCRIBED,
	PROCFS_GONE,
	PROCFS_DENIED, /* only its names were sent */
};

static struct error *send_mappings(struct procfs_maps *maps, struct event event, struct sink *sink)
{
	event.kind = EVENT_MAPPING;
	for (struct procfs_mapping line; procfs_maps_next(maps, &line);) {
		event.mapping = (struct mapping_info){
			.start = line.start,
			.size = line.end - line.start,
			.offset = line.offset,
			.path = line.path[0] ? line.path : "//anon",
			.device_major = major(line.device),
			.device_minor = minor(line.device),
			.inode = line.inode,
		};
		TRY(sink_consume(sink, &event));
	}
	return NULL;
}

static struct error *send_name(struct proc_scan *scan, struct event event, int tid)
{
	char name[64];

	if (!file_read_line(name, sizeof(name), "/proc/%d/task/%d/comm", event.pid, tid))
		return NULL;
	event.kind = EVENT_NAME;
	event.tid = tid;
	event.name.text = name;
	event.name.is_exec = tid == event.pid;
	return pass_on(scan, &event);
}

/* Sends an exec, the threads' names and the executable mappings, all stamped with `time`. */
static struct error *procfs_describe(struct proc_scan *scan, int pid, uint64_t time,
				     enum procfs_result *result)
{
	struct sink *sink = scan->sink.next;
	struct event event = { .pid = pid, .tid = pid, .cpu = UNKNOWN_CPU, .time = time };
	CLEANUP(vector_deinit) int_vector tids = {};
	int witness = 0;

	/* The leader may have exited before the other threads, and then it shows no mappings. */
	TRY(procfs_list_threads(pid, &tids));
	for (size_t i = 0; i < tids.count && !witness; i++)
		witness = procfs_thread_is_alive(tids.items[i]) ? tids.items[i] : 0;
	*result = PROCFS_GONE;
	if (!witness)
		return NULL;

	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(witness, true);

	if (!maps.file && errno != EACCES && errno != EPERM)
		return NULL;
	*result = maps.file ? PROCFS_DESCRIBED : PROCFS_DENIED;
	/* The leader comes first in the list. */
	vector_for_each(tid, &tids)
		TRY(send_name(scan, event, *tid));
	if (witness != pid) {
		event.kind = EVENT_EXIT;
		TRY(sink_consume(sink, &event));
	}
	return send_mappings(&maps, event, sink);
}

static struct error *describe(struct proc_scan *scan, int pid, uint64_t time)
{
	enum procfs_result result;

	if (pid_set_has(&scan->described, pid))
		return NULL;
	pid_set_put(&scan->selected, pid, true);
	if (!scan->has_procfs)
		return NULL;
	TRY(procfs_describe(scan, pid, time, &result));
	pid_set_put(&scan->described, pid, result != PROCFS_GONE);
	if (result != PROCFS_DENIED || scan->has_reported_denial)
		return NULL;
	scan->has_reported_denial = true;
	return sink_notice(scan->sink.next, time, 0,
			   "the mappings of some running processes cannot be read, so their stacks "
			   "are cut and unnamed; run as root or with CAP_SYS_PTRACE");
}

static struct error *name_cgroup(struct proc_scan *scan, const struct event *sample)
{
	uint64_t id = sample->sample.cgroup_id;
	char path[PATH_MAX];

	if (sample->time > scan->cgroups_expire) {
		hash_map_deinit(&scan->named_cgroups);
		scan->cgroups_expire = sample->time + CGROUP_MEMORY;
	}
	if (!id || !scan->has_procfs || hash_map_find(&scan->named_cgroups, id) ||
	    !cgroup_path_of(scan->unified_mount, sample->tid, id, path))
		return NULL;
	TRY_ALLOC(hash_map_insert(&scan->named_cgroups, id));

	struct event event = {
		.kind = EVENT_CGROUP,
		.cpu = UNKNOWN_CPU,
		.time = sample->time,
		.cgroup = { id, path },
	};

	return sink_consume(scan->sink.next, &event);
}

static struct error *note_fork(struct proc_scan *scan, const struct event *event)
{
	int parent = event->fork.parent_pid;
	bool is_wanted = is_selected(scan, parent) && !scan->selection->tids.count;

	if (event->pid == parent)
		return NULL;
	if (is_wanted)
		TRY(describe(scan, parent, event->time));
	pid_set_put(&scan->selected, event->pid, is_wanted);
	pid_set_put(&scan->described, event->pid,
		    is_wanted && pid_set_has(&scan->described, parent));
	return NULL;
}

static struct error *proc_scan_consume(struct sink *sink, struct event *event)
{
	struct proc_scan *scan = container_of(sink, struct proc_scan, sink);
	bool is_about_task = true;

	switch (event->kind) {
	case EVENT_SAMPLE:
		TRY(describe(scan, event->pid, event->time));
		TRY(name_cgroup(scan, event));
		return sink_consume(sink->next, event);
	case EVENT_FORK:
		TRY(note_fork(scan, event));
		break;
	case EVENT_NAME:
		if (event->name.is_exec && is_selected(scan, event->pid))
			pid_set_put(&scan->described, event->pid, true);
		break;
	case EVENT_EXIT:
		/* The next owner of this pid may be born out of sight, and then join the cgroup. */
		if (scan->selection->cgroup && event->pid == event->tid)
			pid_set_put(&scan->described, event->pid, false);
		break;
	case EVENT_MAPPING:
		break;
	case EVENT_TALLY:
		if (event->tally.kind == TALLY_LOST_SIDE_BAND)
			memset(&scan->described, 0, sizeof(scan->described));
		__attribute__((fallthrough));
	default:
		is_about_task = false;
	}
	/* A pid of 0 is a task outside our pid namespace. */
	if (is_about_task && (event->pid <= 0 || !is_selected(scan, event->pid)))
		return NULL;
	return pass_on(scan, event);
}

struct error *proc_scan_start(struct sink *sink, uint64_t time)
{
	struct proc_scan *scan = container_of(sink, struct proc_scan, sink);
	const struct selection *selection = scan->selection;
	CLEANUP(vector_deinit) int_vector everyone = {};

	if (!scan->has_procfs)
		TRY(sink_notice(sink->next, time, 0,
				"/proc belongs to another pid namespace, so processes that were "
				"already running have no names; mount a fresh /proc"));
	if (selection->launched_pid)
		pid_set_put(&scan->selected, selection->launched_pid, true);
	vector_for_each(pid, &selection->pids)
		TRY(describe(scan, *pid, time));
	vector_for_each(tid, &selection->tids)
		TRY(describe(scan, procfs_process_of(*tid), time));
	/* A cgroup's members make themselves known by being sampled. */
	if (!selection_has_tasks(selection) && !selection->cgroup)
		TRY(procfs_list_processes(&everyone));
	vector_for_each(pid, &everyone)
		TRY(describe(scan, *pid, time));
	return NULL;
}

static void proc_scan_destroy(struct sink *sink)
{
	struct proc_scan *scan = container_of(sink, struct proc_scan, sink);

	hash_map_deinit(&scan->named_cgroups);
	free(scan);
}

struct error *proc_scan_create(const struct selection *selection, struct targets *targets,
			       struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.consume = proc_scan_consume,
		.destroy = proc_scan_destroy,
	};
	struct proc_scan *scan = calloc(1, sizeof(*scan));

	TRY_ALLOC(scan);
	scan->sink = (struct sink){ &operations, next };
	scan->selection = selection;
	scan->targets = targets;
	scan->has_procfs = procfs_is_ours();
	cgroup_find_unified_mount(scan->unified_mount);
	*out = &scan->sink;
	return NULL;
}
