#include "profile/origin/breakdown.h"

void breakdown_row_add(struct breakdown_row *sum, const struct breakdown_row *more)
{
	sum->weight += more->weight;
	for (size_t i = 0; i < ORIGIN_COUNT; i++)
		sum->origins[i] += more->origins[i];
	for (size_t i = 0; i < STATE_COUNT; i++)
		sum->states[i] += more->states[i];
}

static void add_entry(struct breakdown_row *row, const struct origins *origins,
		      const struct column *column, size_t index)
{
	const struct view *view = origins->view;
	const struct entry_origin *judged = &origins->entries.items[index];
	struct profile_entry part = view->profile->entries.items[index];
	uint64_t weight = view_entry_weight(view, column, &part);

	row->weight += weight;
	row->states[judged->state] += weight;
	if (judged->state != STATE_RUNNING)
		return;
	part.amount = paused_samples_of(&view->profile->paused, index);
	uint64_t collecting = judged->may_be_gc ? view_entry_weight(view, column, &part) : 0;

	row->origins[ORIGIN_GC] += collecting;
	row->origins[judged->origin] += weight - collecting;
}

static int compare_rows(const void *first, const void *second)
{
	const struct breakdown_row *a = first;
	const struct breakdown_row *b = second;

	return compare_u64(b->weight - b->states[STATE_IDLE], a->weight - a->states[STATE_IDLE])
		       ?: compare_u64(a->process->pid, b->process->pid)
		       ?: compare_u64(a->tid, b->tid);
}

struct error *breakdown(const struct origins *origins, const struct column *column, bool by_thread,
			breakdown_vector *rows)
{
	const struct profile *profile = origins->view->profile;
	CLEANUP(hash_map_deinit) struct hash_map known = {};

	for (size_t i = 0; i < profile->entries.count; i++) {
		const struct profile_entry *entry = &profile->entries.items[i];
		const struct profile_context *context = profile_context(profile, entry->context);
		uint32_t process = origins->entries.items[i].process;
		int tid = by_thread ? context->tid : -1;

		if (!view_entry_weight(origins->view, column, entry))
			continue;
		/* A thread is the same one after an exec. */
		struct hash_entry *found =
			hash_map_insert(&known, by_thread ? (uint32_t)tid : process);

		TRY_ALLOC(found);
		if (!found->number) {
			TRY_ALLOC(vector_push(rows, (struct breakdown_row){ .tid = tid }));
			found->number = rows->count;
		}
		struct breakdown_row *row = &rows->items[found->number - 1];

		row->process = &origins->processes.items[process];
		row->thread_name = context->thread_name;
		add_entry(row, origins, column, i);
	}
	vector_sort(rows, compare_rows);
	return NULL;
}
