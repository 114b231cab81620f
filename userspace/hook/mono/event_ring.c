#include "hook/mono/event_ring.h"

#include <linux/futex.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"
#include "hook/mono/thread_id.h"

#define RING_SIZE (2 << 20)
#define WAKE_LEVEL (RING_SIZE / 8)
#define MAX_NAME 4096

enum reader_state {
	READER_AWAKE,
	READER_IDLE,     /* wants to hear of the first event */
	READER_BATCHING, /* wants to hear only if the ring is filling up */
};

/*
 * A writer claims space by moving `head`, fills it, and stores the record's size last. Free space
 * is all zeros, so the reader stops at the first record that is not finished.
 */
static struct {
	uint8_t *bytes;
	_Atomic uint64_t head;
	_Atomic uint64_t tail;
	_Atomic uint64_t dropped;
	_Atomic uint32_t reader;
	_Atomic bool is_wake_pending;
} ring;

bool event_ring_reset(void)
{
	void *bytes = mmap(ring.bytes, RING_SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (ring.bytes ? MAP_FIXED : 0), -1, 0);

	ring.bytes = bytes == MAP_FAILED ? NULL : bytes;
	ring.head = 0;
	ring.tail = 0;
	ring.dropped = 0;
	return ring.bytes;
}

static _Atomic uint32_t *size_at(uint64_t position)
{
	return (_Atomic uint32_t *)(ring.bytes + position % RING_SIZE);
}

static void copy_in(uint64_t position, const void *data, size_t size)
{
	size_t first = min_u64(size, RING_SIZE - position % RING_SIZE);

	if (!size)
		return;
	memcpy(ring.bytes + position % RING_SIZE, data, first);
	memcpy(ring.bytes, (const uint8_t *)data + first, size - first);
}

static void wake_reader(uint64_t level)
{
	uint32_t state = ring.reader;

	if ((state == READER_IDLE || (state == READER_BATCHING && level >= WAKE_LEVEL)) &&
	    atomic_exchange(&ring.reader, READER_AWAKE) != READER_AWAKE)
		syscall(SYS_futex, &ring.reader, FUTEX_WAKE_PRIVATE, 1);
}

void event_ring_add(struct mono_record record, const char *name, const void *detail)
{
	size_t length = name ? strnlen(name, MAX_NAME) : 0;
	uint32_t size = align_up(sizeof(record) + length + 1 + record.detail_size, 8);
	uint64_t start;
	uint64_t level;

	record.tid = record.tid ?: thread_id(pthread_self());
	record.time = record.time ?: clock_now();
	do {
		uint64_t tail = ring.tail;

		start = ring.head;
		level = start + size - tail;
		if (!ring.bytes || level > RING_SIZE) {
			ring.dropped++;
			return;
		}
	} while (!atomic_compare_exchange_weak(&ring.head, &start, start + size));

	copy_in(start + sizeof(size), (uint8_t *)&record + sizeof(size),
		sizeof(record) - sizeof(size));
	copy_in(start + sizeof(record), name, length);
	copy_in(start + sizeof(record) + length + 1, detail, record.detail_size);
	atomic_store_explicit(size_at(start), size, memory_order_release);
	wake_reader(level);
}

void event_ring_wake(void)
{
	ring.is_wake_pending = true;
	wake_reader(0);
}

void event_ring_drain(struct buffer *out)
{
	uint64_t head = ring.head;
	uint64_t tail = ring.tail;

	while (tail != head) {
		uint32_t size = atomic_load_explicit(size_at(tail), memory_order_acquire);
		size_t first = min_u64(size, RING_SIZE - tail % RING_SIZE);
		uint8_t *copy = size ? buffer_extend(out, size) : NULL;

		if (!copy)
			break;
		memcpy(copy, ring.bytes + tail % RING_SIZE, first);
		memcpy(copy + first, ring.bytes, size - first);
		memset(ring.bytes + tail % RING_SIZE, 0, first);
		memset(ring.bytes, 0, size - first);
		tail += size;
	}
	out->failed = false;
	ring.tail = tail;
}

uint64_t event_ring_dropped(void)
{
	return ring.dropped;
}

static void sleep_as(enum reader_state state, uint64_t deadline)
{
	struct timespec until = { deadline / SECOND, deadline % SECOND };

	syscall(SYS_futex, &ring.reader, FUTEX_WAIT_BITSET_PRIVATE, state, &until, NULL,
		FUTEX_BITSET_MATCH_ANY);
}

void event_ring_wait(uint64_t deadline)
{
	ring.reader = READER_IDLE;
	if (ring.head == ring.tail && !ring.is_wake_pending)
		sleep_as(READER_IDLE, deadline);
	ring.reader = READER_BATCHING;
	sleep_as(READER_BATCHING, min_u64(deadline, clock_now() + MONO_HOOK_BATCH_TIME));
	ring.reader = READER_AWAKE;
	ring.is_wake_pending = false;
}
