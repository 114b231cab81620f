#include "pipeline/services/table.h"

#include "pipeline/services/origin.h"
#include "stream/known_labels.h"

#define SWEEP_INTERVAL SECOND
#define IDLE_TIME (10 * SECOND)
/* The kubelet makes its link only after the container has started. */
#define POD_RETRY_INTERVAL SECOND

struct entry {
	uint64_t image;
	uint64_t cgroup_id; /* 0 until its path is known */
	bool is_kernel;
	uint64_t retry_time;
	uint64_t last_use;
	struct process_labels labels; /* these point into `text` */
	char text[];                  /* starts with the process's name */
};

typedef VECTOR(struct target *) target_vector;

struct service_table {
	struct service_options options;
	struct pods pods;
	struct hash_map by_pid;
	uint64_t next_sweep;
	/*
	 * A short process is often first sampled after the record of its exit, and only its target
	 * knows its ancestors. These exited since the last sweep, and before it.
	 */
	target_vector exited[2];
};

struct error *service_table_create(const struct service_options *options,
				   struct service_table **out)
{
	struct service_table *table = calloc(1, sizeof(*table));

	TRY_ALLOC(table);
	table->options = *options;
	table->pods.folder = options->container_logs ?: DEFAULT_CONTAINER_LOGS;
	*out = table;
	return NULL;
}

static void release_earliest_exits(struct service_table *table)
{
	vector_for_each(target, &table->exited[1])
		target_release(*target);
	vector_deinit(&table->exited[1]);
	table->exited[1] = table->exited[0];
	table->exited[0] = (target_vector){};
}

void service_table_destroy(struct service_table *table)
{
	if (!table)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(table->exited); i++)
		release_earliest_exits(table);
	hash_map_free_all(&table->by_pid);
	pods_deinit(&table->pods);
	free(table);
}

static void add_label(const struct service_table *table, struct buffer *set, const char *key,
		      const char *text)
{
	struct label_set fixed = table->options.fixed;
	struct label label = { key, text ?: "" };

	if (!*label_set_find(fixed, key).text &&
	    fixed.size + set->size + label_size(label) <= LABEL_SET_LIMIT)
		label_set_append(set, label);
}

/* Returns the service. */
static const char *list_labels(struct service_table *table, const struct origin *origin,
			       const struct resource *resource, struct buffer *set)
{
	static const struct resource nothing;
	const char *const *stated = (resource ?: &nothing)->values;
	const char *service = table->options.service ?: stated[RESOURCE_SERVICE] ?: origin->service;
	struct pod pod = {};

	if (!table->options.labels_every_process && !resource && !origin->has_pod)
		return service;
	/* Where there is a kubelet, it alone says which pod a process is in. */
	if (origin->has_pod)
		pod = origin->pod;
	else if (resource && pods_are_absent(&table->pods))
		pod = (struct pod){ .name = stated[RESOURCE_POD],
				    .namespace = stated[RESOURCE_NAMESPACE],
				    .container = stated[RESOURCE_CONTAINER] };
	add_label(table, set, SERVICE_LABEL, service);
	add_label(table, set, VERSION_LABEL, stated[RESOURCE_VERSION]);
	add_label(table, set, NAMESPACE_LABEL, pod.namespace);
	add_label(table, set, POD_LABEL, pod.name);
	add_label(table, set, CONTAINER_NAME_LABEL, pod.container);
	add_label(table, set, UNIT_LABEL, origin->unit);
	add_label(table, set, HOST_LABEL, table->options.host);
	return service;
}

static uint64_t named_cgroup(const struct sample *sample)
{
	return sample->cgroup ? sample->cgroup_id : 0;
}

/* NULL if memory ran out. `target` may be NULL. */
static struct entry *make_entry(struct service_table *table, const struct event *event,
				struct target *target)
{
	CLEANUP(buffer_deinit) struct buffer set = {};
	const struct sample *sample = &event->sample;
	struct origin origin;

	origin_find(sample, &table->pods, &origin);

	const char *service = list_labels(
		table, &origin, target ? target_resource(target, event->tid, sample->cgroup) : NULL,
		&set);
	struct entry *entry = set.failed ? NULL
					 : malloc(sizeof(*entry) + strlen(sample->process_name) +
						  strlen(service) + 2 + set.size);

	if (!entry)
		return NULL;
	bool awaits_pod = target && origin.is_in_container && !origin.has_pod;

	*entry = (struct entry){
		.image = sample->image,
		.cgroup_id = named_cgroup(sample),
		.is_kernel = origin_is_kernel(sample),
		.retry_time = awaits_pod ? event->time + POD_RETRY_INTERVAL : UINT64_MAX,
	};
	char *service_copy = stpcpy(entry->text, sample->process_name) + 1;
	char *set_copy = stpcpy(service_copy, service) + 1;

	if (set.size)
		memcpy(set_copy, set.data, set.size);
	entry->labels = (struct process_labels){ service_copy, { set_copy, set.size } };
	entry->labels.is_settled = !entry->is_kernel && sample->cgroup &&
				   (!awaits_pod || pods_are_absent(&table->pods));
	return entry;
}

static bool is_current(const struct entry *entry, const struct event *event)
{
	const struct sample *sample = &event->sample;

	return entry && entry->image == sample->image && entry->cgroup_id == named_cgroup(sample) &&
	       entry->is_kernel == origin_is_kernel(sample) && event->time < entry->retry_time &&
	       strcmp(entry->text, sample->process_name) == 0;
}

static struct error *renew_entry(struct service_table *table, const struct event *event,
				 struct entry **entry)
{
	struct targets *targets = table->options.targets;
	struct target *target = NULL;

	/* A pid of 0 is the idle task, or one outside our pid namespace. */
	if (targets && event->pid > 0)
		TRY_ALLOC(target = targets_acquire(targets, event->pid, event->time));
	cleanup_free struct entry *fresh = make_entry(table, event, target);

	target_release(target);
	TRY_ALLOC(fresh && hash_map_put(&table->by_pid, event->pid, fresh));
	free(*entry);
	*entry = take(fresh);
	return NULL;
}

static bool forget_if_idle(struct hash_entry *slot, void *now)
{
	struct entry *entry = slot->pointer;

	if (entry->last_use + IDLE_TIME > *(uint64_t *)now)
		return false;
	free(entry);
	return true;
}

static void sweep(struct service_table *table, uint64_t now)
{
	if (now < table->next_sweep)
		return;
	table->next_sweep = now + SWEEP_INTERVAL;
	hash_map_remove_if(&table->by_pid, forget_if_idle, &now);
	release_earliest_exits(table);
}

struct error *service_table_find(struct service_table *table, const struct event *event,
				 struct process_labels *out)
{
	struct entry *entry = hash_map_get(&table->by_pid, event->pid);

	if (!is_current(entry, event))
		TRY(renew_entry(table, event, &entry));
	entry->last_use = event->time;
	*out = entry->labels;
	return NULL;
}

struct error *service_table_follow(struct service_table *table, const struct event *event)
{
	struct targets *targets = table->options.targets;
	target_vector *exited = &table->exited[0];

	if (event->kind == EVENT_ROUND)
		sweep(table, event->time);
	if (event->kind != EVENT_EXIT || event->pid != event->tid || !targets)
		return NULL;
	TRY_ALLOC(vector_reserve(exited, exited->count + 1));
	TRY_ALLOC(exited->items[exited->count] = targets_acquire(targets, event->pid, event->time));
	exited->count++;
	return NULL;
}
