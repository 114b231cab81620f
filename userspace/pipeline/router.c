#include "pipeline/router.h"

#include "bpf/abi/sampler.h"
#include "common/buffer.h"
#include "common/clock.h"
#include "common/worker.h"
#include "stream/copy.h"

/* A thread is woken for a chunk of events at a time, and may be this far behind. */
#define CHUNK_SIZE (128 << 10)
#define CHUNK_COUNT 16
#define STACK_SIZE (8 << 20) /* as a main thread's, on which the stages otherwise run */
#define SHORTEST_WINDOW (20 * MILLISECOND) /* over which the load is judged */

struct routed_event {
	size_t size; /* with the payload */
	struct event event;
	uint64_t payload[];
};

struct routed_shard {
	struct router *router;
	struct sink *first;
	struct sink exit;
	struct worker worker;
	struct buffer chunks[CHUNK_COUNT];
	struct buffer *filling; /* or NULL */
	uint64_t busy_time;     /* of its thread, in this window */
};

struct router {
	struct sink sink;
	pthread_mutex_t next_lock;
	const struct event *repeat; /* an event that another shard will pass on, or NULL */
	uint32_t shard_count;
	struct routed_shard shards[MAX_SHARDS];

	bool always_uses_threads;
	bool uses_threads;
	uint64_t window_start;
	uint64_t busy_time;  /* in this window, while the caller's thread ran the shards */
	uint64_t busy_since; /* 0 if it has run none since the last round */

	/* For each pid, its shard plus 1, or 0 if none was chosen. Most pages stay untouched. */
	uint8_t owners[SAMPLER_PID_LIMIT];
};

uint32_t router_shard_of(const struct router *router, int pid)
{
	unsigned int index = (unsigned int)pid % SAMPLER_PID_LIMIT;

	return router->owners[index] ? router->owners[index] - 1U : index % router->shard_count;
}

void router_assign(struct router *router, int pid, uint32_t shard)
{
	router->owners[(unsigned int)pid % SAMPLER_PID_LIMIT] = shard + 1;
}

static struct error *pass_on(struct router *router, struct event *event)
{
	LOCK(&router->next_lock);
	return sink_consume(router->sink.next, event);
}

static struct error *leave_shard(struct sink *exit, struct event *event)
{
	struct router *router = container_of(exit, struct routed_shard, exit)->router;

	return event == router->repeat ? NULL : pass_on(router, event);
}

static struct error *run_chunk(struct worker *worker, size_t slot)
{
	struct routed_shard *shard = container_of(worker, struct routed_shard, worker);
	const struct buffer *chunk = &shard->chunks[slot];
	uint64_t start = clock_now();

	for (size_t offset = 0; offset < chunk->size;) {
		struct routed_event *queued = (void *)(chunk->data + offset);

		offset += queued->size;
		TRY(sink_consume(shard->first, &queued->event));
	}
	shard->busy_time += clock_now() - start;
	return NULL;
}

static void submit_chunk(struct routed_shard *shard)
{
	if (take(shard->filling))
		worker_submit(&shard->worker);
}

static struct error *start_chunk(struct routed_shard *shard, size_t size)
{
	struct worker *worker = &shard->worker;
	int code = worker->has_thread ? 0 : worker_start(worker, "mixprof-shard", STACK_SIZE);

	if (code)
		return error_from_errno(code, "cannot start a thread for a shard");
	struct buffer *chunk = &shard->chunks[worker_await_slot(worker)];

	/* Its events point into it, so it must not grow later. */
	chunk->size = 0;
	TRY_ALLOC(buffer_extend(chunk, max_u64(size, CHUNK_SIZE)));
	chunk->size = 0;
	shard->filling = chunk;
	return NULL;
}

static struct error *queue_event(struct routed_shard *shard, const struct event *event)
{
	size_t size = sizeof(struct routed_event) + event_payload_size(event);

	if (shard->filling && shard->filling->size + size > CHUNK_SIZE)
		submit_chunk(shard);
	if (!shard->filling)
		TRY(start_chunk(shard, size));

	struct routed_event *queued = buffer_extend(shard->filling, size);

	queued->size = size;
	event_copy(&queued->event, queued->payload, event);
	return NULL;
}

static struct error *send_to_owner(struct router *router, struct event *event)
{
	if (event->kind == EVENT_FORK && event->pid != event->fork.parent_pid)
		router_assign(router, event->pid, router_shard_of(router, event->fork.parent_pid));

	struct routed_shard *shard = &router->shards[router_shard_of(router, event->pid)];

	if (router->uses_threads)
		return queue_event(shard, event);
	router->busy_since = router->busy_since ?: clock_now();
	return sink_consume(shard->first, event);
}

static struct error *wait_for_threads(struct router *router)
{
	struct routed_shard *end = router->shards + router->shard_count;

	for (struct routed_shard *shard = router->shards; shard < end; shard++)
		submit_chunk(shard);
	for (struct routed_shard *shard = router->shards; shard < end; shard++) {
		if (shard->worker.has_thread)
			TRY(worker_check(&shard->worker, true));
	}
	return NULL;
}

static struct error *send_to_all(struct router *router, const struct event *event)
{
	TRY(wait_for_threads(router));
	for (uint32_t i = 0; i < router->shard_count; i++) {
		struct event own = *event;

		router->repeat = i + 1 < router->shard_count ? &own : NULL;
		struct error *error = sink_consume(router->shards[i].first, &own);

		router->repeat = NULL;
		TRY(error);
	}
	return NULL;
}

/* Threads start once the shards are busy for half of the time, and rest again below a quarter. */
static void choose_threads(struct router *router)
{
	uint64_t now = clock_now();
	uint64_t window = now - router->window_start;

	router->busy_time += now - (router->busy_since ?: now);
	router->busy_since = 0;
	if (window < SHORTEST_WINDOW || router->always_uses_threads)
		return;
	for (uint32_t i = 0; i < router->shard_count; i++) {
		router->busy_time += router->shards[i].busy_time;
		router->shards[i].busy_time = 0;
	}
	router->uses_threads = router->busy_time > window / (router->uses_threads ? 4 : 2);
	router->busy_time = 0;
	router->window_start = now;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct router *router = container_of(sink, struct router, sink);

	switch (event->kind) {
	case EVENT_SAMPLE:
	case EVENT_FORK:
	case EVENT_NAME:
	case EVENT_EXIT:
	case EVENT_MAPPING:
		return event->pid == KERNEL_PID ? send_to_all(router, event)
						: send_to_owner(router, event);
	case EVENT_TALLY:
		/* Only lost side band matters to the stages. The rest is frequent under overload.
		 */
		return event->tally.kind == TALLY_LOST_SIDE_BAND ? send_to_all(router, event)
								 : pass_on(router, event);
	case EVENT_ROUND:
		TRY(send_to_all(router, event));
		choose_threads(router);
		return NULL;
	default:
		return send_to_all(router, event);
	}
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct router *router = container_of(sink, struct router, sink);

	for (uint32_t i = 0; i < router->shard_count; i++)
		TRY(sink_begin(router->shards[i].first, info));
	router->window_start = clock_now();
	return NULL;
}

static struct error *finish(struct sink *sink)
{
	struct router *router = container_of(sink, struct router, sink);

	TRY(wait_for_threads(router));
	for (uint32_t i = 0; i < router->shard_count; i++)
		TRY(sink_finish(router->shards[i].first));
	return NULL;
}

struct error *router_create(uint32_t shard_count, bool always_uses_threads, struct sink *next,
			    struct router **out)
{
	struct router *router = calloc(1, sizeof(*router));

	assert(shard_count && shard_count <= MAX_SHARDS);
	TRY_ALLOC(router);
	router->sink = SINK(next, .begin = begin, .consume = consume, .finish = finish);
	/* It is held for less time than it takes to sleep, so waiters spin first. */
	router->next_lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
	router->shard_count = shard_count;
	router->always_uses_threads = router->uses_threads = always_uses_threads;
	for (uint32_t i = 0; i < shard_count; i++)
		router->shards[i] =
			(struct routed_shard){ .router = router,
					       .exit = SINK(NULL, .consume = leave_shard),
					       .worker = { run_chunk, CHUNK_COUNT } };
	*out = router;
	return NULL;
}

void router_destroy(struct router *router)
{
	if (!router)
		return;
	for (uint32_t i = 0; i < router->shard_count; i++) {
		worker_deinit(&router->shards[i].worker);
		for (size_t slot = 0; slot < CHUNK_COUNT; slot++)
			buffer_deinit(&router->shards[i].chunks[slot]);
	}
	free(router);
}

struct sink *router_sink(struct router *router)
{
	return &router->sink;
}

struct sink *router_exit(struct router *router, uint32_t shard)
{
	return &router->shards[shard].exit;
}

void router_connect(struct router *router, uint32_t shard, struct sink *first)
{
	router->shards[shard].first = first;
}
