#include "pipeline/proc_scan.h"

#include <string.h>

#include "common/clock.h"
#include "common/hash_map.h"
#include "sampler/cgroup.h"
#include "sampler/procfs.h"

#define PID_LIMIT (1 << 22)
/* Naming cgroups afresh now and then lets later stages forget idle ones. */
#define CGROUP_MEMORY (60 * SECOND)

/* A fork sets or clears the child's bit, so exits need no tracking. */
struct pid_set {
	uint8_t bits[PID_LIMIT / 8];
};

struct census {
	struct sink sink;
	const struct selection *selection;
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

static bool is_selected(const struct census *census, int pid)
{
	return !selection_has_tasks(census->selection) || pid_set_has(&census->selected, pid);
}

static struct error *describe(struct census *census, int pid, uint64_t time)
{
	enum procfs_result result;

	if (pid_set_has(&census->described, pid))
		return NULL;
	pid_set_put(&census->selected, pid, true);
	if (!census->has_procfs)
		return NULL;
	TRY(procfs_describe(pid, time, census->sink.next, &result));
	pid_set_put(&census->described, pid, result != PROCFS_GONE);
	if (result != PROCFS_DENIED || census->has_reported_denial)
		return NULL;
	census->has_reported_denial = true;
	return sink_notice(census->sink.next, time, 0,
			   "the mappings of some running processes cannot be read, so their stacks "
			   "are cut and unnamed; run as root or with CAP_SYS_PTRACE");
}

static struct error *name_cgroup(struct census *census, const struct event *sample)
{
	uint64_t id = sample->sample.cgroup_id;
	char path[PATH_MAX];

	if (sample->time > census->cgroups_expire) {
		hash_map_deinit(&census->named_cgroups);
		census->cgroups_expire = sample->time + CGROUP_MEMORY;
	}
	if (!id || !census->has_procfs || hash_map_find(&census->named_cgroups, id) ||
	    !cgroup_path_of(census->unified_mount, sample->tid, id, path))
		return NULL;
	TRY_ALLOC(hash_map_insert(&census->named_cgroups, id));

	struct event event = {
		.kind = EVENT_CGROUP,
		.cpu = UNKNOWN_CPU,
		.time = sample->time,
		.cgroup = { id, path },
	};

	return sink_consume(census->sink.next, &event);
}

static struct error *note_fork(struct census *census, const struct event *event)
{
	int parent = event->fork.parent_pid;
	bool is_wanted = is_selected(census, parent) && !census->selection->tids.count;

	if (event->pid == parent)
		return NULL;
	if (is_wanted)
		TRY(describe(census, parent, event->time));
	pid_set_put(&census->selected, event->pid, is_wanted);
	pid_set_put(&census->described, event->pid,
		    is_wanted && pid_set_has(&census->described, parent));
	return NULL;
}

static struct error *census_consume(struct sink *sink, struct event *event)
{
	struct census *census = container_of(sink, struct census, sink);
	bool is_about_task = true;

	switch (event->kind) {
	case EVENT_SAMPLE:
		TRY(describe(census, event->pid, event->time));
		TRY(name_cgroup(census, event));
		return sink_consume(sink->next, event);
	case EVENT_FORK:
		TRY(note_fork(census, event));
		break;
	case EVENT_NAME:
		if (event->name.is_exec && is_selected(census, event->pid))
			pid_set_put(&census->described, event->pid, true);
		break;
	case EVENT_EXIT:
		/* The next owner of this pid may be born out of sight, and then join the cgroup. */
		if (census->selection->cgroup && event->pid == event->tid)
			pid_set_put(&census->described, event->pid, false);
		break;
	case EVENT_MAPPING:
		break;
	case EVENT_TALLY:
		if (event->tally.kind == TALLY_LOST_SIDE_BAND)
			memset(&census->described, 0, sizeof(census->described));
		__attribute__((fallthrough));
	default:
		is_about_task = false;
	}
	/* A pid of 0 is a task outside our pid namespace. */
	if (is_about_task && (event->pid <= 0 || !is_selected(census, event->pid)))
		return NULL;
	return sink_consume(sink->next, event);
}

struct error *census_take(struct sink *sink, uint64_t time)
{
	struct census *census = container_of(sink, struct census, sink);
	const struct selection *selection = census->selection;
	CLEANUP(vector_deinit) int_vector everyone = {};

	if (!census->has_procfs)
		TRY(sink_notice(sink->next, time, 0,
				"/proc belongs to another pid namespace, so processes that were "
				"already running have no names; mount a fresh /proc"));
	if (selection->launched_pid)
		pid_set_put(&census->selected, selection->launched_pid, true);
	vector_for_each(pid, &selection->pids)
		TRY(describe(census, *pid, time));
	vector_for_each(tid, &selection->tids)
		TRY(describe(census, procfs_process_of(*tid), time));
	/* A cgroup's members make themselves known by being sampled. */
	if (!selection_has_tasks(selection) && !selection->cgroup)
		TRY(procfs_list_processes(&everyone));
	vector_for_each(pid, &everyone)
		TRY(describe(census, *pid, time));
	return NULL;
}

static void census_destroy(struct sink *sink)
{
	struct census *census = container_of(sink, struct census, sink);

	hash_map_deinit(&census->named_cgroups);
	free(census);
}

struct error *census_create(const struct selection *selection, struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.consume = census_consume,
		.destroy = census_destroy,
	};
	struct census *census = calloc(1, sizeof(*census));

	TRY_ALLOC(census);
	census->sink = (struct sink){ &operations, next };
	census->selection = selection;
	census->has_procfs = procfs_is_ours();
	cgroup_find_unified_mount(census->unified_mount);
	*out = &census->sink;
	return NULL;
}
