#include "pipeline/proc_scan.h"

#include <errno.h>
#include <string.h>

#include "common/clock.h"
#include "common/hash_map.h"
#include "common/text.h"
#include "pipeline/moved_text.h"
#include "sampler/cgroup.h"

#define PID_LIMIT (1 << 22)
/* Naming cgroups afresh now and then lets later stages forget idle ones. */
#define CGROUP_MEMORY (60 * SECOND)

/* A fork sets or clears the child's bit, so exits need no tracking. */
struct pid_set {
	uint64_t bits[PID_LIMIT / 64];
};

struct gap {
	uint64_t start;
	uint64_t end;
};

/* What /proc showed of a process at `time`. */
struct snapshot {
	int pid;
	uint64_t time;
	mapping_vector mappings;
	mapping_vector moved;
};

struct proc_scan {
	struct sink sink;
	const struct selection *selection;
	struct targets *targets;
	struct symbolizer *symbolizer;
	VECTOR(struct gap) gaps; /* that the stream has not left yet, in order */
	bool is_in_gap;
	VECTOR(struct snapshot) snapshots; /* whose time the stream has not reached, in order */
	bool has_reported_gap;
	bool has_procfs;
	bool has_reported_denial;
	struct hash_map named_cgroups;
	uint64_t cgroups_expire;
	char unified_mount[PATH_MAX];
	struct pid_set selected;
	struct pid_set described;
	struct pid_set
		outdated; /* later stages hold mappings that lost records may have replaced */
};

static bool pid_set_has(const struct pid_set *set, unsigned int pid)
{
	return pid < PID_LIMIT && (set->bits[pid / 64] >> pid % 64 & 1);
}

/* Writes only on a change, so that most of the set's pages are never touched. */
static void pid_set_put(struct pid_set *set, unsigned int pid, bool is_member)
{
	if (pid < PID_LIMIT && pid_set_has(set, pid) != is_member)
		set->bits[pid / 64] ^= UINT64_C(1) << pid % 64;
}

static bool is_selected(const struct proc_scan *scan, int pid)
{
	return !selection_has_tasks(scan->selection) || pid_set_has(&scan->selected, pid);
}

static void mark_described(struct proc_scan *scan, int pid, bool is_described)
{
	pid_set_put(&scan->described, pid, is_described);
	pid_set_put(&scan->outdated, pid, false);
}

static void mark_outdated(struct proc_scan *scan, int pid)
{
	pid_set_put(&scan->described, pid, false);
	pid_set_put(&scan->outdated, pid, true);
}

static void snapshot_deinit(struct snapshot *snapshot)
{
	mappings_deinit(&snapshot->mappings);
	mappings_deinit(&snapshot->moved);
}

/* After a fork or exec. In a gap, the records of its next mappings may be missing. */
static void mark_started(struct proc_scan *scan, int pid, bool is_described)
{
	mark_described(scan, pid, is_described);
	if (is_described && scan->is_in_gap)
		mark_outdated(scan, pid);
	vector_for_each(snapshot, &scan->snapshots) {
		if (snapshot->pid == pid)
			snapshot_deinit(snapshot);
	}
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
				      event->name.is_exec));
	if (event->kind == EVENT_ROUND)
		targets_start_round(scan->targets);
	TRY(sink_consume(scan->sink.next, event));
	if (event->kind == EVENT_EXIT && is_leader)
		targets_note_exit(scan->targets, event->pid);
	return NULL;
}

static bool is_anonymous(const struct mapping_info *mapping)
{
	return mapping_kind_of(mapping->path ?: "") == MAPPING_ANONYMOUS;
}

static bool is_unchanged(const struct proc_scan *scan, int pid, uint64_t time,
			 const struct mapping_info *mapping)
{
	const struct mapping *old =
		symbolizer_find_mapping(scan->symbolizer, pid, time, mapping->start);

	if (!old || old->module->kind == MODULE_JIT)
		return old && is_anonymous(mapping);
	return text_starts_with(mapping->path ?: "", old->module->path) &&
	       (!old->module->inode || old->module->inode == mapping->inode) &&
	       old->start - old->offset == mapping->start - mapping->offset;
}

/* An exec moves the vDSO, or without address randomization mostly the stack. */
static struct error *check_program(struct proc_scan *scan, const struct snapshot *snapshot,
				   uint64_t time, bool *is_same)
{
	struct target *target = targets_acquire(scan->targets, snapshot->pid, time);

	TRY_ALLOC(target);
	bool has_same_stack = target_has_same_stack(target);

	target_release(target);
	vector_for_each(mapping, &snapshot->mappings) {
		if (strcmp(mapping->path, "[vdso]") == 0)
			*is_same = has_same_stack &&
				   is_unchanged(scan, snapshot->pid, DOUBTFUL_TIME, mapping);
	}
	return NULL;
}

static struct error *send_name(struct proc_scan *scan, struct event event, int tid,
			       const char *name, bool is_same_program)
{
	event.kind = EVENT_NAME;
	event.tid = tid;
	event.name.text = name;
	event.name.is_rescan = tid == event.pid;
	event.name.keeps_code = event.name.is_rescan && is_same_program;
	return pass_on(scan, &event);
}

/* Has later stages forget the mappings of a process whose present ones cannot be had. */
static struct error *forget_outdated(struct proc_scan *scan, struct event event)
{
	char name[sizeof(((struct target *)0)->name)];

	if (!pid_set_has(&scan->outdated, event.pid))
		return NULL;
	struct target *target = targets_acquire(scan->targets, event.pid, event.time);

	TRY_ALLOC(target);
	memcpy(name, target->name, sizeof(name));
	target_release(target);
	mark_described(scan, event.pid, true);
	return send_name(scan, event, event.pid, name, false);
}

static struct error *report_unreadable(struct proc_scan *scan, const struct event *event, int code)
{
	if (code == EMFILE || code == ENFILE) {
		struct target *target = targets_acquire(scan->targets, event->pid, event->time);

		TRY_ALLOC(target);
		target_report(target, target_error_for_shortage(code));
		target_release(target);
	}
	if ((code != EACCES && code != EPERM) || scan->has_reported_denial)
		return NULL;
	scan->has_reported_denial = true;
	return sink_notice(scan->sink.next, event->time, 0,
			   "the mappings of some running processes cannot be read, so their stacks "
			   "are cut and unnamed; run as root or with CAP_SYS_PTRACE");
}

/* Sends a mapping, or for what is a copy of a file's code, the file's. `moved` lists those. */
static struct error *send_mapping(struct proc_scan *scan, struct event *event,
				  const mapping_vector *moved)
{
	const struct mapping_info whole = event->mapping;
	bool is_sent = false;

	vector_for_each(piece, moved) {
		if (piece->start - whole.start >= whole.size)
			continue;
		if (!is_sent && (piece->start != whole.start || piece->size < whole.size))
			TRY(sink_consume(scan->sink.next, event));
		is_sent = true;
		event->mapping = *piece;
		event->mapping.is_doubtful = whole.is_doubtful;
		TRY(sink_consume(scan->sink.next, event));
	}
	return is_sent ? NULL : sink_consume(scan->sink.next, event);
}

static struct error *find_moved_text(struct proc_scan *scan, const struct event *event, int tid,
				     mapping_vector *moved)
{
	struct target *target = targets_acquire(scan->targets, event->pid, event->time);

	TRY_ALLOC(target);
	struct error *error = moved_text_find(target, tid, moved);

	target_release(target);
	return error;
}

/* The whole list of mappings is worth reading only if anonymous memory has replaced a file. */
static struct error *note_mapping(struct proc_scan *scan, struct event *event)
{
	CLEANUP(mappings_deinit) mapping_vector moved = {};
	struct mapping_info *mapping = &event->mapping;

	/* A lost record may replace it. /proc settles that, at the next sample or by a snapshot. */
	if (scan->is_in_gap && !pid_set_has(&scan->described, event->pid))
		mark_outdated(scan, event->pid);
	else if (scan->is_in_gap && !is_anonymous(mapping))
		mapping->is_doubtful = !is_unchanged(scan, event->pid, event->time, mapping);
	for (uint64_t half = 0; half <= 2 && scan->has_procfs && is_anonymous(mapping); half++) {
		const struct mapping *old =
			symbolizer_find_mapping(scan->symbolizer, event->pid, event->time,
						mapping->start + (mapping->size - 1) / 2 * half);

		if (old && old->module->kind == MODULE_NATIVE) {
			TRY(find_moved_text(scan, event, event->tid, &moved));
			break;
		}
	}
	return send_mapping(scan, event, &moved);
}

/*
 * /proc is ahead of the stream. After a gap, nobody knows since when a mapping that has changed is
 * there, so it is doubtful until the stream reaches the snapshot's time.
 */
static struct error *read_mappings(struct proc_scan *scan, struct procfs_maps *maps, uint64_t time,
				   bool follows_gap, struct snapshot *out)
{
	for (struct procfs_mapping line; procfs_maps_next(maps, &line);)
		TRY_ALLOC(mappings_add(&out->mappings, &line));
	vector_for_each(mapping, &out->mappings)
		mapping->is_doubtful = follows_gap && !is_unchanged(scan, out->pid, time, mapping);
	return NULL;
}

static struct error *send_due_snapshots(struct proc_scan *scan, uint64_t time)
{
	while (scan->snapshots.count && time >= scan->snapshots.items[0].time) {
		CLEANUP(snapshot_deinit) struct snapshot due = scan->snapshots.items[0];
		struct event event = { EVENT_MAPPING, due.pid, due.pid, UNKNOWN_CPU, due.time };

		memmove(scan->snapshots.items, scan->snapshots.items + 1,
			--scan->snapshots.count * sizeof(due));
		vector_for_each(mapping, &due.mappings) {
			if (is_unchanged(scan, due.pid, due.time, mapping))
				continue;
			event.mapping = *mapping;
			event.mapping.is_doubtful = false;
			TRY(send_mapping(scan, &event, &due.moved));
			if (scan->is_in_gap)
				mark_outdated(scan, due.pid);
		}
	}
	return NULL;
}

/* Unless the stream has described the process, sends its threads' names and its code mappings. */
static struct error *describe(struct proc_scan *scan, int pid, uint64_t time)
{
	if (pid_set_has(&scan->described, pid))
		return NULL;

	struct event event = { .pid = pid, .tid = pid, .cpu = UNKNOWN_CPU, .time = time };
	CLEANUP(snapshot_deinit) struct snapshot snapshot = { pid, clock_now() };
	CLEANUP(vector_deinit) int_vector tids = {};
	OWNED(error) error = scan->has_procfs ? procfs_list_threads(pid, &tids) : NULL;
	bool is_outdated = pid_set_has(&scan->outdated, pid);
	bool follows_gap = is_outdated || scan->has_reported_gap;
	bool is_same_program = false;
	int live_thread = 0;
	char name[64];

	pid_set_put(&scan->selected, pid, true);
	TRY_ALLOC(!error || error->code != ENOMEM);
	if (error)
		TRY(report_unreadable(scan, &event, error->code));
	/* The leader may have exited before the other threads, and then it shows no mappings. */
	for (size_t i = 0; i < tids.count && !live_thread; i++)
		live_thread = procfs_thread_is_alive(tids.items[i]) ? tids.items[i] : 0;
	if (!live_thread)
		return forget_outdated(scan, event);

	struct procfs_maps maps = procfs_maps_open(live_thread, true);
	int code = maps.file ? 0 : errno;

	error = read_mappings(scan, &maps, time, follows_gap, &snapshot);
	procfs_maps_close(&maps);
	TRY(take(error));
	TRY(report_unreadable(scan, &event, code));
	if (code && code != EACCES && code != EPERM)
		return forget_outdated(scan, event);
	if (is_outdated)
		TRY(check_program(scan, &snapshot, time, &is_same_program));
	TRY(targets_note_rescan(scan->targets, pid, time, is_outdated && !is_same_program));
	mark_described(scan, pid, true);
	/* The leader comes first in the list. */
	vector_for_each(tid, &tids) {
		if (file_read_line(name, sizeof(name), "/proc/%d/task/%d/comm", pid, *tid))
			TRY(send_name(scan, event, *tid, name, is_same_program));
	}
	event.kind = EVENT_EXIT;
	if (live_thread != pid)
		TRY(sink_consume(scan->sink.next, &event));
	event.kind = EVENT_MAPPING;
	vector_for_each(mapping, &snapshot.mappings) {
		if (is_anonymous(mapping)) {
			TRY(find_moved_text(scan, &event, live_thread, &snapshot.moved));
			break;
		}
	}
	vector_for_each(mapping, &snapshot.mappings) {
		event.mapping = *mapping;
		TRY(send_mapping(scan, &event, &snapshot.moved));
	}
	if (follows_gap) {
		TRY_ALLOC(vector_push(&scan->snapshots, snapshot));
		snapshot = (struct snapshot){};
	}
	return NULL;
}

static struct error *add_gap(struct proc_scan *scan, const struct event *event)
{
	TRY_ALLOC(vector_push(&scan->gaps, (struct gap){ event->time, event->gap_end }));
	return NULL;
}

static struct error *follow_gaps(struct proc_scan *scan, uint64_t time)
{
	while (scan->gaps.count && time >= scan->gaps.items[0].start) {
		for (size_t i = 0; !scan->is_in_gap && i < ARRAY_SIZE(scan->described.bits); i++) {
			if (scan->described.bits[i]) {
				scan->outdated.bits[i] |= scan->described.bits[i];
				scan->described.bits[i] = 0;
			}
		}
		scan->is_in_gap = time <= scan->gaps.items[0].end;
		if (scan->is_in_gap)
			break;
		memmove(scan->gaps.items, scan->gaps.items + 1,
			--scan->gaps.count * sizeof(struct gap));
	}
	if (!scan->is_in_gap || scan->has_reported_gap)
		return NULL;
	scan->has_reported_gap = true;
	return sink_notice(
		scan->sink.next, time, 0,
		"the ring of mapping records filled up, so code that was mapped then, and "
		"processes that ended soon after, go unnamed for that time; raise -m");
}

static struct error *name_cgroup(struct proc_scan *scan, const struct event *sample)
{
	uint64_t id = sample->sample.cgroup_id;
	uint64_t present_id;
	char path[PATH_MAX];

	if (sample->time > scan->cgroups_expire) {
		hash_map_deinit(&scan->named_cgroups);
		scan->cgroups_expire = sample->time + CGROUP_MEMORY;
	}
	if (!id || !scan->has_procfs || hash_map_find(&scan->named_cgroups, id) ||
	    !cgroup_of(scan->unified_mount, sample->tid, &present_id, path) ||
	    (present_id && present_id != id))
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
	mark_started(scan, event->pid, is_wanted && pid_set_has(&scan->described, parent));
	/* It inherits the doubts of its parent, but not the snapshot that ends them. */
	vector_for_each(snapshot, &scan->snapshots) {
		if (is_wanted && snapshot->pid == parent && snapshot->mappings.count)
			mark_outdated(scan, event->pid);
	}
	return NULL;
}

static struct error *proc_scan_consume(struct sink *sink, struct event *event)
{
	struct proc_scan *scan = container_of(sink, struct proc_scan, sink);
	bool is_about_task = true;

	if (event->kind == EVENT_GAP)
		return add_gap(scan, event);
	TRY(follow_gaps(scan, event->time));
	TRY(send_due_snapshots(scan, event->time));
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
			mark_started(scan, event->pid, true);
		break;
	case EVENT_EXIT:
		/* The next owner of this pid may be born out of sight, and then join the cgroup. */
		if (scan->selection->cgroup && event->pid == event->tid)
			pid_set_put(&scan->described, event->pid, false);
		break;
	case EVENT_MAPPING:
		break;
	default:
		is_about_task = false;
	}
	/* A pid of 0 is a task outside our pid namespace. */
	if (is_about_task && (event->pid <= 0 || !is_selected(scan, event->pid)))
		return NULL;
	return event->kind == EVENT_MAPPING ? note_mapping(scan, event) : pass_on(scan, event);
}

/* Those that join a cgroup later make themselves known by being sampled. */
static struct error *list_selected(const struct selection *selection, int_vector *pids)
{
	if (!selection_has_tasks(selection))
		return selection->cgroup ? cgroup_list_processes(selection->cgroup, pids)
					 : procfs_list_processes(pids);
	vector_for_each(pid, &selection->pids)
		TRY_ALLOC(vector_push(pids, *pid));
	vector_for_each(tid, &selection->tids)
		TRY_ALLOC(vector_push(pids, procfs_process_of(*tid)));
	return NULL;
}

struct error *proc_scan_start(struct sink *sink, uint64_t time, const struct router *router,
			      uint32_t shard)
{
	struct proc_scan *scan = container_of(sink, struct proc_scan, sink);
	const struct selection *selection = scan->selection;
	CLEANUP(vector_deinit) int_vector pids = {};
	uint64_t namespace;

	if (!selection_has_tasks(selection) && procfs_read_pid_namespace(&namespace) && namespace)
		TRY(sink_notice(
			sink->next, time, 0,
			"this is not the host's pid namespace, so processes outside it are "
			"not sampled; start the container with --pid=host or hostPID: true"));
	if (!scan->has_procfs)
		TRY(sink_notice(sink->next, time, 0,
				"/proc belongs to another pid namespace, so processes that were "
				"already running have no names; mount a fresh /proc"));
	if (selection->launched_pid)
		pid_set_put(&scan->selected, selection->launched_pid, true);
	TRY(list_selected(selection, &pids));
	vector_for_each(pid, &pids) {
		if (router && router_shard_of(router, *pid) != shard)
			continue;
		/* One that was born while the sampler was being set up has no fork record. */
		TRY(targets_note_listed(scan->targets, *pid, time));
		TRY(describe(scan, *pid, time));
	}
	return NULL;
}

static void proc_scan_destroy(struct sink *sink)
{
	struct proc_scan *scan = container_of(sink, struct proc_scan, sink);

	hash_map_deinit(&scan->named_cgroups);
	vector_deinit(&scan->gaps);
	vector_for_each(snapshot, &scan->snapshots)
		snapshot_deinit(snapshot);
	vector_deinit(&scan->snapshots);
	free(scan);
}

struct error *proc_scan_create(const struct selection *selection, struct targets *targets,
			       struct symbolizer *symbolizer, struct sink *next, struct sink **out)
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
	scan->symbolizer = symbolizer;
	scan->has_procfs = procfs_is_ours();
	cgroup_find_unified_mount(scan->unified_mount);
	*out = &scan->sink;
	return NULL;
}
