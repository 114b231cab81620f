/* Reports sampled allocations and their collection, throws, and waits for monitors. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "bpf/abi/byte_sampler.h"
#include "common/clock.h"
#include "hook/mono/callbacks.h"
#include "hook/mono/mono_api.h"
#include "hook/probes.h"

#define OBJECT_ALIGNMENT 8

/* Objects move, so the address of this node stands for its object in the reports. */
struct sampled_object {
	struct sampled_object *next;
	uint32_t weak_handle;
};

static struct {
	void *profiler;
	uint64_t period;
	bool is_subscribed;
	struct sampled_object *_Atomic newest; /* since the last sweep */
	atomic_flag is_sweeping;
	struct sampled_object *survivors; /* guarded by that flag */
} allocations = { .is_sweeping = ATOMIC_FLAG_INIT };

struct thread_state {
	struct byte_sampler sampler;
	uint64_t wait_start;
};

/* Not __thread, which would tie the hook to one C library's loader. */
static pthread_key_t thread_key;

/* NULL if memory ran out. */
static struct thread_state *this_thread(void)
{
	struct thread_state *state = pthread_getspecific(thread_key);

	if (state)
		return state;
	state = calloc(1, sizeof(*state));
	if (pthread_setspecific(thread_key, state) == 0)
		return state;
	free(state);
	return NULL;
}

static char *type_name_of(MonoObject *object)
{
	return mono.type_get_name(mono.class_get_type(mono.object_get_class(object)));
}

static struct sampled_object *watch(MonoObject *object)
{
	/* Boehm, which has one generation, tells of a collection while it holds the handles' lock.
	 */
	struct sampled_object *sampled = mono.gc_max_generation() ? malloc(sizeof(*sampled)) : NULL;

	if (!sampled)
		return NULL;
	sampled->weak_handle = mono.gchandle_new_weakref(object, true);
	sampled->next = allocations.newest;
	while (!atomic_compare_exchange_weak(&allocations.newest, &sampled->next, sampled))
		continue;
	return sampled;
}

static void on_allocation(void *profiler, MonoObject *object)
{
	uint64_t size = align_up(mono.object_get_size(object), OBJECT_ALIGNMENT);
	struct thread_state *thread = this_thread();

	(void)profiler;
	if (!thread || byte_sampler_skips(&thread->sampler, size, allocations.period))
		return;
	uint64_t weight =
		byte_sampler_weigh(&thread->sampler, size, size, allocations.period, clock_now());

	if (!weight)
		return;
	char *type = type_name_of(object);

	report_allocation(weight, (uintptr_t)watch(object), type, size);
	mono.free(type);
}

static void sweep(struct sampled_object *list)
{
	for (struct sampled_object *sampled; (sampled = list);) {
		list = sampled->next;
		if (allocations.is_subscribed && mono.gchandle_get_target(sampled->weak_handle)) {
			sampled->next = allocations.survivors;
			allocations.survivors = sampled;
			continue;
		}
		report_free((uintptr_t)sampled);
		mono.gchandle_free(sampled->weak_handle);
		free(sampled);
	}
}

void report_collected_objects(void)
{
	if (atomic_flag_test_and_set(&allocations.is_sweeping))
		return;
	struct sampled_object *survivors = allocations.survivors;

	allocations.survivors = NULL;
	sweep(survivors);
	sweep(atomic_exchange(&allocations.newest, NULL));
	atomic_flag_clear(&allocations.is_sweeping);
}

void follow_allocation_probe(void)
{
	if (!allocations.profiler || allocations.is_subscribed == allocations_are_wanted())
		return;
	allocations.is_subscribed = !allocations.is_subscribed;
	mono.profiler_set_gc_allocation_callback(allocations.profiler,
						 allocations.is_subscribed ? on_allocation : NULL);
}

static void report_with_type(enum hook_report report, uint64_t amount, uint64_t address,
			     MonoObject *object)
{
	char *type = type_name_of(object);

	report_call(report, amount, address, type);
	mono.free(type);
}

static void on_throw(void *profiler, MonoObject *exception)
{
	(void)profiler;
	if (calls_are_wanted())
		report_with_type(HOOK_THREW, 1, 0, exception);
}

static void on_contention(void *profiler, MonoObject *object)
{
	struct thread_state *thread = this_thread();

	(void)profiler;
	(void)object;
	if (thread)
		thread->wait_start = clock_now();
}

static void on_contention_end(void *profiler, MonoObject *object)
{
	struct thread_state *thread = this_thread();

	(void)profiler;
	if (!thread)
		return;
	if (thread->wait_start && calls_are_wanted())
		report_with_type(HOOK_WAITED, clock_now() - thread->wait_start, (uintptr_t)object,
				 object);
	thread->wait_start = 0;
}

void call_callbacks_subscribe(void *profiler, const struct options *options)
{
	if (pthread_key_create(&thread_key, free) != 0)
		return;
	mono_api_subscribe(profiler, "exception_throw", on_throw);
	mono_api_subscribe(profiler, "monitor_contention", on_contention);
	mono_api_subscribe(profiler, "monitor_acquired", on_contention_end);
	mono_api_subscribe(profiler, "monitor_failed", on_contention_end);
	allocations.period = options->allocation_period;
	/* Mono allows this only as it starts. Until there is a callback it costs one test. */
	if (allocations.period && mono.profiler_enable_allocations())
		allocations.profiler = profiler;
	follow_allocation_probe();
}
