#include "hook/mono/writer.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "hook/mono/callbacks.h"
#include "hook/mono/code_log.h"
#include "hook/mono/counters.h"
#include "hook/mono/event_ring.h"
#include "hook/mono/heap_shot.h"
#include "hook/mono/mono_api.h"
#include "hook/mono/output.h"
#include "hook/mono/tidy.h"
#include "stream/event.h"

/* A recorder runs a little behind, and must open each file before the next replaces it. */
#define MIN_FILE_LIFE (5 * SECOND)
#define TIDY_INTERVAL (600 * SECOND)
/* How often it looks for a recorder's probe, and for `mixprof heap`. */
#define LISTENING_INTERVAL (200 * MILLISECOND)
#define SECONDS_BETWEEN_ALL_COUNTERS 10
#define RETRY_MICROSECONDS 200000

enum writer_state {
	WRITER_STOPPED,
	WRITER_RUNNING,
	WRITER_FORKED,
};

static struct {
	_Atomic enum writer_state state;
	_Atomic bool watches_heap;
	struct options options;

	pthread_mutex_t lock; /* for the rest; Mono's threads take it only at start and exit */
	char folder[PATH_MAX];
	struct output events;
	struct mono_events_header header;
	uint64_t renewal_time;
} writer = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Replaces any present file, which then ends in a record that says so. */
static bool open_events(void)
{
	CLEANUP(output_close) struct output next = {};
	struct mono_record last = { .size = sizeof(last), .type = MONO_RECORD_NEXT };
	struct mono_events_header header = writer.header;
	char name[32];

	if (!output_create(&next, writer.folder))
		return false;
	header.generation += writer.events.is_open;
	buffer_append(&next.pending, &header, sizeof(header));
	snprintf(name, sizeof(name), MONO_EVENTS_FILE, getpid());
	if (next.pending.failed || !output_publish(&next, name))
		return false;
	if (writer.events.is_open) {
		buffer_append(&writer.events.pending, &last, sizeof(last));
		output_flush(&writer.events);
		output_close(&writer.events);
	}
	writer.header = header;
	writer.events = next;
	next = (struct output){};
	return true;
}

/* The events come first, so that whoever finds the jitdump finds them too. */
static bool open_both(void)
{
	if (!open_events())
		return false;
	if (code_log_open(writer.folder))
		return true;
	unlink(writer.events.path);
	output_close(&writer.events);
	return false;
}

static bool open_files(void)
{
	writer.renewal_time = clock_now();
	writer.header = (struct mono_events_header){
		.magic = MONO_EVENTS_MAGIC,
		.version = MONO_EVENTS_VERSION,
		.size = sizeof(writer.header),
		.pid = getpid(),
		.start_time = writer.renewal_time,
	};
	memcpy(writer.folder, writer.options.folder, PATH_MAX);
	if (open_both())
		return true;

	/* In a shared folder, another user may hold either name. */
	if (snprintf(writer.folder, PATH_MAX, "%s/" PRIVATE_FOLDER_PREFIX "XXXXXX",
		     writer.options.folder) >= PATH_MAX ||
	    !mkdtemp(writer.folder))
		return false;
	if (open_both())
		return true;
	rmdir(writer.folder);
	return false;
}

static struct code_log_status flush_files(void)
{
	struct code_log_status code = code_log_flush();
	struct mono_events_header header = writer.header;

	/* While the disk is full, events pile up in the ring, which has a cap. */
	if (output_flush(&writer.events)) {
		event_ring_drain(&writer.events.pending);
		output_flush(&writer.events);
	}
	header.dropped = event_ring_dropped() + code.dropped;
	header.write_error = writer.events.error;
	header.dump_write_error = code.error;
	if (memcmp(&header, &writer.header, sizeof(header)) != 0 &&
	    output_is_linked(&writer.events) &&
	    pwrite(writer.events.fd, &header, sizeof(header), 0) == sizeof(header))
		writer.header = header;
	return code;
}

/* Replaces files that are deleted or mostly stale. False if their folder is gone. */
static bool renew_files(const struct code_log_status *code)
{
	uint64_t slack = writer.options.slack;
	bool renews_events = writer.events.size > slack || !output_is_linked(&writer.events);
	/* Renewing the events drops their unloads, so the dump must drop the unloaded code too. */
	bool renews_code = code->is_deleted || (renews_events && code->dead_bytes) ||
			   code->dead_bytes > max_u64(slack, code->live_bytes);

	if ((!renews_code && !renews_events) || clock_now() - writer.renewal_time < MIN_FILE_LIFE)
		return true;
	writer.renewal_time = clock_now();
	if (renews_code)
		code_log_open(writer.folder);
	if (renews_events)
		open_events();
	return access(writer.folder, F_OK) == 0;
}

static void report_state(bool has_all_counters)
{
	struct mono_record record = { .type = MONO_RECORD_RUNTIME, .kind = RUNTIME_HEAP_SIZE };

	if (!writer.watches_heap)
		return;
	record.tid = getpid();
	record.value = mono.gc_get_heap_size();
	event_ring_add(record, NULL, NULL);
	report_counters(has_all_counters);
}

static void listen_for_requests(void)
{
	if (!writer.watches_heap)
		return;
	follow_allocation_probe();
	heap_shot_poll(writer.folder);
}

static void stop(void)
{
	writer.state = WRITER_STOPPED;
	output_close(&writer.events);
	code_log_close();
}

static void *run(void *unused)
{
	uint64_t next_second = clock_now() + SECOND;
	uint64_t next_tidy = 0;
	uint64_t next_listening = 0;

	pthread_setname_np(pthread_self(), "mixprof-hook");
	while (writer.state == WRITER_RUNNING) {
		if (writer.options.tidies && clock_now() >= next_tidy) {
			tidy_folder(writer.options.folder);
			next_tidy = clock_now() + TIDY_INTERVAL;
		}
		event_ring_wait(min_u64(next_second, next_listening));
		pthread_mutex_lock(&writer.lock);
		if (clock_now() >= next_listening) {
			listen_for_requests();
			next_listening = clock_now() + LISTENING_INTERVAL;
		}
		if (clock_now() >= next_second) {
			report_state(next_second / SECOND % SECONDS_BETWEEN_ALL_COUNTERS == 0);
			next_second = max_u64(next_second + SECOND, clock_now() + SECOND / 2);
		}
		struct code_log_status code = flush_files();
		bool is_stuck = writer.events.error;

		if (!renew_files(&code))
			stop();
		pthread_mutex_unlock(&writer.lock);
		if (is_stuck)
			usleep(RETRY_MICROSECONDS);
	}
	return unused;
}

static bool start(void)
{
	pthread_t thread;
	sigset_t all;
	sigset_t saved;

	if (!open_files()) {
		stop();
		return false;
	}
	writer.state = WRITER_RUNNING;
	/* The program's signals are not for this thread. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	/* Without the thread, methods still reach their file at once, and events at exit. */
	if (pthread_create(&thread, NULL, run, NULL) == 0)
		pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return true;
}

/* Most children only exec, so the real work waits until Mono runs again. */
static void enter_child(void)
{
	code_log_unlock();
	if (writer.state == WRITER_STOPPED)
		return;
	writer.state = WRITER_FORKED;
	pthread_mutex_init(&writer.lock, NULL);
	/* The parent's thread may have been in the middle of changing this buffer. */
	writer.events.pending = (struct buffer){};
	output_close(&writer.events);
	event_ring_reset();
}

bool writer_start(const struct options *options)
{
	writer.options = *options;
	return event_ring_reset() &&
	       pthread_atfork(code_log_prepare_fork, code_log_unlock, enter_child) == 0 && start();
}

bool writer_is_running(void)
{
	if (writer.state == WRITER_FORKED) {
		pthread_mutex_lock(&writer.lock);
		if (writer.state == WRITER_FORKED)
			start();
		pthread_mutex_unlock(&writer.lock);
	}
	return writer.state == WRITER_RUNNING;
}

void writer_watch_heap(bool is_watched)
{
	/* A program that lives less than a second gets a first and a last size. */
	pthread_mutex_lock(&writer.lock);
	writer.watches_heap = true;
	report_state(false);
	writer.watches_heap = is_watched;
	pthread_mutex_unlock(&writer.lock);
}

__attribute__((destructor)) void writer_flush(void)
{
	if (writer.state != WRITER_RUNNING)
		return;
	pthread_mutex_lock(&writer.lock);
	if (writer.state == WRITER_RUNNING)
		flush_files();
	pthread_mutex_unlock(&writer.lock);
}
