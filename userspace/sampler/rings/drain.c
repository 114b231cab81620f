#include "sampler/rings/drain.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "common/clock.h"
#include "common/thread.h"
#include "common/vector.h"

#define SHORT_COPY 4096
#define SHORTEST_COPY 256
#define DRAIN_NICENESS (-10)
#define HURRIED_INTERVAL_MS 20

struct drain {
	struct drain_options options;
	int epoll_fd;
	int stop_fd;
	int ready_fd;
	pthread_t thread;
	bool has_thread;
	atomic_bool is_stopping;
	atomic_size_t queued_bytes;
	_Atomic uint64_t hurried_until;

	pthread_mutex_t lock; /* guards the rest, and is held for a whole pass */
	VECTOR(struct ring *) rings;
	struct batch *first;
	struct batch *last;
	uint32_t copy_limit;
};

static size_t batch_cost(const struct batch *batch)
{
	return sizeof(*batch) + batch->records.capacity +
	       batch->offsets.capacity * sizeof(uint32_t);
}

static struct batch_limits current_limits(struct drain *drain)
{
	size_t limit = drain->options.queue_limit;
	size_t room = limit - min_u64(limit, drain->queued_bytes);
	size_t side_band_limit = limit + limit / 2;
	uint32_t copy_limit = room < limit / 6   ? SHORTEST_COPY
			      : room < limit / 4 ? SHORT_COPY
						 : UINT32_MAX;

	if (copy_limit != drain->copy_limit && drain->options.limit_copies)
		drain->options.limit_copies(drain->options.context, copy_limit);
	drain->copy_limit = copy_limit;
	return (struct batch_limits){
		.sample_room = room,
		.side_band_room = side_band_limit - min_u64(side_band_limit, drain->queued_bytes),
		.stack_size = drain->options.stack_size,
		.stack_trailer = drain->options.stack_trailer,
		.stack_limit = copy_limit,
	};
}

static void enqueue(struct drain *drain, struct batch *batch)
{
	struct batch *last = drain->last;

	/* While the consumer is stuck, empty batches must not pile up. */
	if (last && !batch->records.size) {
		last->start_time = batch->start_time;
		last->dropped_samples += batch->dropped_samples;
		last->dropped_side_band += batch->dropped_side_band;
		last->has_gap |= batch->has_gap;
		last->malformed_samples += batch->malformed_samples;
		batch_deinit(batch);
		free(batch);
		return;
	}
	drain->queued_bytes += batch_cost(batch);
	*(last ? &last->next : &drain->first) = batch;
	drain->last = batch;
}

/* Returns whether the next pass should come soon. */
static bool make_pass(struct drain *drain)
{
	struct batch *batch = calloc(1, sizeof(*batch));

	if (!batch)
		return true;
	pthread_mutex_lock(&drain->lock);
	struct batch_limits limits = current_limits(drain);

	batch->start_time = clock_now();
	vector_for_each(ring, &drain->rings)
		batch_take_ring(batch, *ring, &limits);
	bool is_urgent = batch->has_urgent_records;

	enqueue(drain, batch);
	pthread_mutex_unlock(&drain->lock);
	eventfd_write(drain->ready_fd, 1);
	return is_urgent;
}

static void *run(void *argument)
{
	struct drain *drain = argument;
	int interval = drain->options.short_interval_ms;

	/* Without the privilege this fails, and rings only get fuller when the CPUs are busy. */
	setpriority(PRIO_PROCESS, gettid(), DRAIN_NICENESS);
	while (!drain->is_stopping) {
		struct epoll_event ready[16];

		if (interval > HURRIED_INTERVAL_MS && clock_now() < drain->hurried_until)
			interval = HURRIED_INTERVAL_MS;
		epoll_wait(drain->epoll_fd, ready, ARRAY_SIZE(ready), interval);
		if (make_pass(drain))
			interval = drain->options.short_interval_ms;
		else
			interval = min_u64(interval * 2, drain->options.long_interval_ms);
	}
	return NULL;
}

static struct error *watch(struct drain *drain, int fd)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };

	if (epoll_ctl(drain->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0)
		return error_from_errno(errno, "cannot watch a ring");
	return NULL;
}

struct error *drain_create(const struct drain_options *options, struct drain **out)
{
	OWNED(drain) drain = calloc(1, sizeof(*drain));

	TRY_ALLOC(drain);
	drain->options = *options;
	drain->copy_limit = UINT32_MAX;
	pthread_mutex_init(&drain->lock, NULL);
	drain->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	drain->stop_fd = eventfd(0, EFD_CLOEXEC);
	drain->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (drain->epoll_fd < 0 || drain->stop_fd < 0 || drain->ready_fd < 0)
		return error_from_errno(errno, "cannot set up the ring reader");
	TRY(watch(drain, drain->stop_fd));

	int code = thread_start(&drain->thread, "mixprof-drain", run, drain);

	if (code)
		return error_from_errno(code, "cannot start the ring reader");
	drain->has_thread = true;
	*out = take(drain);
	return NULL;
}

void drain_destroy(struct drain *drain)
{
	if (!drain)
		return;
	if (drain->has_thread) {
		drain->is_stopping = true;
		eventfd_write(drain->stop_fd, 1);
		pthread_join(drain->thread, NULL);
	}
	while (drain->first) {
		struct batch *batch = drain->first;

		drain->first = batch->next;
		drain_give_back(drain, batch);
	}
	vector_deinit(&drain->rings);
	pthread_mutex_destroy(&drain->lock);
	close_pointer(&drain->epoll_fd);
	close_pointer(&drain->stop_fd);
	close_pointer(&drain->ready_fd);
	free(drain);
}

struct error *drain_add_ring(struct drain *drain, struct ring *ring)
{
	TRY(watch(drain, ring->fd));
	LOCK(&drain->lock);
	TRY_ALLOC(vector_push(&drain->rings, ring));
	return NULL;
}

void drain_remove_ring(struct drain *drain, struct ring *ring)
{
	if (ring->control && ring_head(ring) != ring_tail(ring))
		make_pass(drain);
	epoll_ctl(drain->epoll_fd, EPOLL_CTL_DEL, ring->fd, NULL);
	LOCK(&drain->lock);
	vector_for_each(item, &drain->rings) {
		if (*item == ring) {
			*item = drain->rings.items[--drain->rings.count];
			break;
		}
	}
}

int drain_fd(const struct drain *drain)
{
	return drain->ready_fd;
}

void drain_hurry(struct drain *drain, uint64_t until)
{
	drain->hurried_until = until;
}

void drain_flush(struct drain *drain)
{
	make_pass(drain);
}

struct batch *drain_take(struct drain *drain)
{
	eventfd_t passes;

	eventfd_read(drain->ready_fd, &passes);
	LOCK(&drain->lock);
	drain->last = NULL;
	return take(drain->first);
}

void drain_give_back(struct drain *drain, struct batch *batch)
{
	assert(drain->queued_bytes >= batch_cost(batch));
	drain->queued_bytes -= batch_cost(batch);
	batch_deinit(batch);
	free(batch);
}

size_t drain_queued_bytes(const struct drain *drain)
{
	return drain->queued_bytes;
}
