#include "formats/mlpd/calls.h"

#include "stream/event.h"

#define MAX_STACKS 10000000
#define NO_STACK UINT64_MAX

struct stack_entry {
	uint64_t method;
	uint64_t caller;
};

struct thread {
	uint64_t stack;
	uint64_t time;
};

void mlpd_calls_deinit(struct mlpd_calls *calls)
{
	intern_table_deinit(&calls->stacks);
	vector_deinit(&calls->times);
	vector_deinit(&calls->timed);
	hash_map_free_all(&calls->threads);
}

static const struct stack_entry *entry_of(const struct mlpd_calls *calls, uint64_t stack)
{
	return intern_get(&calls->stacks, stack);
}

static struct error *enter(struct mlpd_calls *calls, struct thread *thread, uint64_t method)
{
	uint32_t id = intern(&calls->stacks, &(struct stack_entry){ method, thread->stack },
			     sizeof(struct stack_entry));

	TRY_ALLOC(id != INTERN_FAILED &&
		  (id < calls->times.count || vector_push(&calls->times, 0)));
	thread->stack = id;
	return id < MAX_STACKS ? NULL : error_create("more than %d stacks of calls", MAX_STACKS);
}

/* A tail call or a throw can hide the exits of callees, and a late start hides entries. */
static void leave(const struct mlpd_calls *calls, struct thread *thread, uint64_t method)
{
	uint64_t stack = thread->stack;

	for (int depth = 0; stack != NO_STACK && depth < LARGEST_MAX_STACK; depth++) {
		const struct stack_entry *entry = entry_of(calls, stack);

		stack = entry->caller;
		if (entry->method == method) {
			thread->stack = stack;
			return;
		}
	}
}

struct error *mlpd_calls_add(struct mlpd_calls *calls, uint64_t id, uint64_t time, uint64_t method,
			     bool enters)
{
	struct hash_entry *entry = hash_map_insert(&calls->threads, id);

	TRY_ALLOC(entry);
	if (!entry->pointer) {
		TRY_ALLOC(entry->pointer = malloc(sizeof(struct thread)));
		*(struct thread *)entry->pointer = (struct thread){ NO_STACK };
	}
	struct thread *thread = entry->pointer;

	if (thread->stack != NO_STACK && time > thread->time) {
		uint64_t *sum = &calls->times.items[thread->stack];

		TRY_ALLOC(*sum || vector_push(&calls->timed, thread->stack));
		*sum += min_u64(time - thread->time, UINT64_MAX - *sum);
	}
	thread->time = time;
	if (enters)
		return enter(calls, thread, method);
	leave(calls, thread, method);
	return NULL;
}

static struct error *list_frames(const struct mlpd_calls *calls, uint64_t stack, u64_vector *frames)
{
	for (frames->count = 0; stack != NO_STACK && frames->count < LARGEST_MAX_STACK;
	     stack = entry_of(calls, stack)->caller)
		TRY_ALLOC(vector_push(frames, entry_of(calls, stack)->method));
	return NULL;
}

struct error *mlpd_calls_take(struct mlpd_calls *calls, u64_vector *frames, uint64_t *time)
{
	uint32_t stack = calls->timed.items[--calls->timed.count];

	*time = calls->times.items[stack];
	calls->times.items[stack] = 0;
	return list_frames(calls, stack, frames);
}

struct error *mlpd_calls_stack(const struct mlpd_calls *calls, uint64_t id, u64_vector *frames)
{
	const struct thread *thread = hash_map_get(&calls->threads, id);

	return list_frames(calls, thread ? thread->stack : NO_STACK, frames);
}
