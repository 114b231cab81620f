#include "runtimes/dotnet/link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "common/thread.h"
#include "formats/nettrace/calls.h"
#include "formats/nettrace/clr.h"
#include "runtimes/dotnet/ipc.h"
#include "runtimes/dotnet/tables/reader.h"
#include "runtimes/runtime_process.h"

#define ANSWER_TIMEOUT (LINK_TIMEOUT_SECONDS * SECOND)
#define HOLD_FOR_ANSWER (2 * SECOND)
#define HOLD_FOR_RUNDOWN (5 * SECOND)
#define HOLD_FOR_STALL (900 * MILLISECOND)
#define RETRY_INTERVAL (10 * MILLISECOND)
#define LONGEST_START (500 * MILLISECOND)
#define QUIET_TIME (400 * MILLISECOND)
#define LONGEST_WAIT_FOR_QUIET (2 * SECOND)

/*
 * Methods have names only at the verbose level, where the collector adds an event for each 100 KB
 * allocated. A runtime that cannot filter those out needs a second session for collections. A
 * rundown comes only at a session's end, so one is started just to be stopped.
 */
static const struct ipc_session sessions[CHANNEL_COUNT] = {
	[CHANNEL_METHODS] = { { { NETTRACE_RUNTIME_NAME, KEYWORDS_FOR_METHODS, LEVEL_VERBOSE } },
			      .buffer_megabytes = 64,
			      .only_events = clr_decoded_events },
	[CHANNEL_COLLECTIONS] = { { { NETTRACE_RUNTIME_NAME, KEYWORD_GC, LEVEL_INFORMATION } },
				  .buffer_megabytes = 16 },
	[CHANNEL_CALLS] = { { { NETTRACE_RUNTIME_NAME, 0, LEVEL_VERBOSE } },
			    .buffer_megabytes = 256,
			    .wants_stacks = true,
			    .only_events =
				    (const uint32_t[]){ ALLOCATION_SAMPLED, EXCEPTION_THROWN,
							CONTENTION_START, CONTENTION_STOP, 0 } },
	[CHANNEL_KEPT] = { { { NETTRACE_RUNTIME_NAME, KEYWORDS_FOR_PGO, LEVEL_VERBOSE } },
			   .buffer_megabytes = 256,
			   .rundown_keywords = RUNDOWN_OF_EVERYTHING },
	[CHANNEL_RUNDOWN] = { { { "mixprof", 0, LEVEL_INFORMATION } },
			      .buffer_megabytes = 256,
			      .rundown_keywords = RUNDOWN_OF_METHODS },
};

struct channel {
	int fd;
	uint64_t session_id;
	struct buffer bytes; /* this and the next are under the lock */
	uint64_t heard_at;
};

struct link {
	struct link_options options;
	struct share share; /* for the bytes in its channels */
	uint64_t created_at;
	pthread_t thread;
	int wake_fd;
	struct channel channels[CHANNEL_COUNT];
	int refused_starts; /* how many of the newest commands it does not know */
	struct nettrace_parser *unload_parser; /* looks for unloads until the rundown */
	uint64_t quiet_since;

	pthread_mutex_t lock; /* for the rest */
	struct link_status status;
	int offered;
	uint64_t reached_at; /* when the runtime's socket was first reached, or 0 */
	bool is_searching;   /* for a socket that was not there at first */
	uint64_t wanted_at;  /* when a rundown was asked for, or 0 */
	bool wants_rundown;
	bool declines_rundown;
	bool should_stop;
	bool should_quit;
};

static bool is_set(struct link *link, const bool *flag)
{
	LOCK(&link->lock);
	return *flag;
}

static void set(struct link *link, bool *flag)
{
	LOCK(&link->lock);
	*flag = true;
	eventfd_write(link->wake_fd, 1);
}

static void set_time(struct link *link, uint64_t *field, uint64_t time)
{
	LOCK(&link->lock);
	*field = *field ?: time;
}

static void end_rundown(struct link *link, enum rundown_state state)
{
	LOCK(&link->lock);
	if (link->status.rundown != RUNDOWN_PENDING)
		return;
	link->status.rundown = state;
	link->status.listed_at = state == RUNDOWN_DONE ? clock_now() : 0;
}

/* Keeps the first failure, and returns false. */
static bool fail(struct link *link, enum link_failure failure, uint32_t detail)
{
	LOCK(&link->lock);
	if (!link->status.failure) {
		link->status.failure = failure;
		link->status.failure_detail = detail;
	}
	return false;
}

static bool store(struct link *link, struct channel *channel, const void *data, size_t size)
{
	LOCK(&link->lock);
	if (!share_take_memory(&link->share, size))
		return false;
	buffer_append(&channel->bytes, data, size);
	channel->heard_at = clock_now();
	return !channel->bytes.failed;
}

static void drain(struct link *link, struct channel *channel)
{
	uint8_t chunk[64 << 10];
	ssize_t size = read(channel->fd, chunk, sizeof(chunk));

	if (size < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	if (size > 0 && link->unload_parser && channel == &link->channels[CHANNEL_METHODS])
		error_destroy(nettrace_parser_feed(link->unload_parser, chunk, size));
	if (size > 0 && store(link, channel, chunk, size))
		return;
	if (size > 0)
		fail(link, LINK_OVERFLOWED, 0);
	close_pointer(&channel->fd);
	if (channel == &link->channels[CHANNEL_RUNDOWN])
		end_rundown(link, RUNDOWN_DONE);
}

/*
 * The only place where the thread waits: until the deadline, a wake-up, or input on a channel or on
 * `fd`. Returns false if the deadline had passed or the thread must quit.
 */
static bool wait_and_read(struct link *link, int fd, uint64_t deadline)
{
	struct pollfd fds[CHANNEL_COUNT + 2] = {
		[CHANNEL_COUNT] = { .fd = link->wake_fd, .events = POLLIN },
		{ .fd = fd, .events = POLLIN },
	};
	uint64_t now = clock_now();
	eventfd_t ignored;

	if (now >= deadline || is_set(link, &link->should_quit))
		return false;
	for (int i = 0; i < CHANNEL_COUNT; i++)
		fds[i] = (struct pollfd){ .fd = link->channels[i].fd, .events = POLLIN };
	poll(fds, ARRAY_SIZE(fds), (int)min_u64((deadline - now) / MILLISECOND + 1, INT32_MAX));
	if (fds[CHANNEL_COUNT].revents)
		eventfd_read(link->wake_fd, &ignored);
	for (int i = 0; i < CHANNEL_COUNT; i++)
		if (fds[i].revents)
			drain(link, &link->channels[i]);
	return true;
}

static bool is_watching(const struct link *link)
{
	return link->channels[CHANNEL_METHODS].fd >= 0;
}

static int take_offer(struct link *link)
{
	LOCK(&link->lock);
	return take_fd(&link->offered);
}

/* A connection for one command, or -1. */
static int reach_runtime(struct link *link)
{
	const struct link_options *options = &link->options;
	uint64_t deadline = clock_now() + ANSWER_TIMEOUT;
	bool is_first = !link->reached_at;
	int cause = ENOENT;

	for (uint64_t pause = RETRY_INTERVAL;; pause += pause / 4) {
		int fd = take_offer(link);

		if (fd < 0 && options->folder >= 0) {
			fd = ipc_connect(options->folder, options->pid, options->inner_pid);
			cause = -fd;
		}
		if (fd >= 0) {
			set_time(link, &link->reached_at, clock_now());
			return fd;
		}
		if (link->status.watched_since && !is_watching(link))
			return -1;
		if (!link->status.watched_since && is_set(link, &link->should_stop))
			break;
		if (is_first) {
			LOCK(&link->lock);
			link->is_searching = true;
		}
		if (clock_now() >= deadline || !wait_and_read(link, -1, clock_now() + pause))
			break;
	}
	fail(link, is_first ? LINK_NO_SOCKET : LINK_NO_ANSWER, cause);
	return -1;
}

/* A connection on which the message has been sent, or -1. */
static int send_command(struct link *link, const struct buffer *message)
{
	cleanup_close int fd = message->failed ? -1 : reach_runtime(link);

	if (fd < 0 ||
	    send(fd, message->data, message->size, MSG_NOSIGNAL) != (ssize_t)message->size)
		return -1;
	return take_fd(&fd);
}

/* A closed connection is no failure: the process has exited. */
static bool receive(struct link *link, int fd, uint8_t *data, size_t size)
{
	uint64_t deadline = clock_now() + ANSWER_TIMEOUT;

	while (size) {
		ssize_t received = read(fd, data, size);

		if (received > 0) {
			data += received;
			size -= received;
		} else if (received == 0 || errno != EAGAIN) {
			return false;
		} else if (!wait_and_read(link, fd, deadline)) {
			return fail(link, LINK_NO_ANSWER, 0);
		}
	}
	return true;
}

/* Before .NET 10, the only allocations are the collector's ticks. */
static uint64_t call_keywords(const struct link *link)
{
	const struct runtimes_options *recording = link->options.recording;
	uint64_t allocations = link->refused_starts ? KEYWORD_GC : KEYWORD_ALLOCATION_SAMPLES;

	return (runtimes_counter(recording, COUNTER_ALLOCATION) ? allocations : 0) |
	       (runtimes_counter(recording, COUNTER_LOCK) ? KEYWORD_CONTENTION : 0) |
	       (runtimes_counter(recording, COUNTER_EXCEPTION) ? KEYWORD_EXCEPTIONS : 0);
}

static bool start_session(struct link *link, enum channel_kind kind)
{
	CLEANUP(buffer_deinit) struct buffer message = {};
	struct channel *channel = &link->channels[kind];
	uint8_t reply[IPC_REPLY_MAX_SIZE];
	uint64_t value;

	for (;;) {
		struct ipc_session session = sessions[kind];

		if (kind == CHANNEL_METHODS && !link->refused_starts)
			session.providers[0].keywords |= KEYWORD_GC;
		/* The runtime allocates 64 KB for each method that it describes. */
		if (kind == CHANNEL_METHODS && link->options.recording->command &&
		    !link->options.is_established &&
		    !runtimes_counter(link->options.recording, COUNTER_ALLOCATION))
			session.providers[0].keywords |= KEYWORDS_FOR_GENERICS;
		if (kind == CHANNEL_CALLS)
			session.providers[0].keywords = call_keywords(link);
		ipc_write_start(&message, &session, IPC_START_DOTNET_10 - link->refused_starts);
		cleanup_close int fd = send_command(link, &message);

		if (fd < 0 || !receive(link, fd, reply, IPC_REPLY_HEADER_SIZE))
			return false;
		size_t size = ipc_reply_size(reply);

		if (!size)
			return fail(link, LINK_REFUSED, 0);
		if (!receive(link, fd, reply + IPC_REPLY_HEADER_SIZE, size - IPC_REPLY_HEADER_SIZE))
			return false;
		if (ipc_read_reply(reply, size, &value)) {
			channel->session_id = value;
			channel->fd = take_fd(&fd);
			return true;
		}
		if (value != IPC_UNKNOWN_COMMAND || link->refused_starts == IPC_START_DOTNET_10)
			return fail(link, LINK_REFUSED, value);
		link->refused_starts++;
	}
}

/* The runtime sends the rest of the session, closes it, and only then replies. */
static void stop_session(struct link *link, enum channel_kind kind)
{
	CLEANUP(buffer_deinit) struct buffer message = {};
	const struct channel *channel = &link->channels[kind];

	if (channel->fd < 0)
		return;
	ipc_write_stop(&message, channel->session_id);
	cleanup_close int fd = send_command(link, &message);

	while (fd >= 0 && channel->fd >= 0 && wait_and_read(link, -1, UINT64_MAX))
		continue;
}

enum start_up_stage {
	STAGE_UNKNOWN,
	STAGE_NO_MANAGED_CODE,
	STAGE_RUNNING,
};

static enum start_up_stage read_start_up_stage(int pid)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(pid, false);
	bool has_runtime = false;
	bool has_assembly = false;

	for (struct procfs_mapping mapping; procfs_maps_next(&maps, &mapping);) {
		has_runtime |= strstr(mapping.path, "/libcoreclr.so") != NULL;
		if (!strstr(mapping.path, ".dll"))
			continue;
		if (!strstr(mapping.path, "/System.Private.CoreLib.dll"))
			return STAGE_RUNNING;
		has_assembly = true;
	}
	return has_runtime && !has_assembly ? STAGE_NO_MANAGED_CODE : STAGE_UNKNOWN;
}

static struct error *note_unload(void *context, struct nettrace_event *event)
{
	struct link *link = context;

	if (clr_event_unloads_assembly(event))
		link->quiet_since = clock_now();
	return NULL;
}

/*
 * .NET 8 and 10 can crash if they unload a collectible assembly during a rundown. Nothing can hold
 * unloads off, so a process that keeps making them is not asked for one.
 */
static bool await_quiet(struct link *link)
{
	uint64_t deadline = clock_now() + LONGEST_WAIT_FOR_QUIET;

	while (link->unload_parser && is_watching(link) &&
	       link->quiet_since + QUIET_TIME <= deadline &&
	       wait_and_read(link, -1, link->quiet_since + QUIET_TIME))
		continue;
	nettrace_parser_destroy(take(link->unload_parser));
	return link->quiet_since + QUIET_TIME <= deadline || fail(link, LINK_UNLOADING, 0);
}

/*
 * A rundown walks structures that the runtime builds as it starts, so it waits for the program's
 * first assembly. A single-file program maps none by name, and is given time instead.
 */
static void list_methods(struct link *link)
{
	uint64_t deadline = clock_now() + LONGEST_START;

	while (is_watching(link) && read_start_up_stage(link->options.pid) != STAGE_RUNNING &&
	       clock_now() < deadline && wait_and_read(link, -1, clock_now() + RETRY_INTERVAL))
		continue;
	if (await_quiet(link) && is_watching(link) && start_session(link, CHANNEL_RUNDOWN))
		stop_session(link, CHANNEL_RUNDOWN);
}

static void hold_code(struct link *link)
{
	int pid = link->options.pid;
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, find_held_file(pid, CODE_HEAP_NAME));
	cleanup_close int path_fd = open(path, O_PATH | O_CLOEXEC);
	cleanup_close int fd = path_fd < 0 ? -1 : target_file_reopen(path_fd);

	LOCK(&link->lock);
	/* Only a file in memory has seals. Reading any other of that name could block. */
	link->status.code_fd = fcntl(fd, F_GET_SEALS) >= 0 ? take_fd(&fd) : -1;
}

static void follow_decision(struct link *link)
{
	if (link_status(link).rundown == RUNDOWN_PENDING && is_set(link, &link->wants_rundown)) {
		list_methods(link);
		end_rundown(link, RUNDOWN_SKIPPED);
	} else if (is_set(link, &link->declines_rundown) || is_set(link, &link->should_stop)) {
		end_rundown(link, RUNDOWN_DECLINED);
	}
	if (link_status(link).rundown != RUNDOWN_PENDING)
		nettrace_parser_destroy(take(link->unload_parser));
}

static void follow_process(struct link *link)
{
	if (!start_session(link, CHANNEL_METHODS))
		return;
	set_time(link, &link->status.watched_since, clock_now());
	link->quiet_since = clock_now();
	bool has_older_methods = read_start_up_stage(link->options.pid) != STAGE_NO_MANAGED_CODE;

	if (call_keywords(link))
		start_session(link, CHANNEL_CALLS);
	hold_code(link);
	if (link->refused_starts)
		start_session(link, CHANNEL_COLLECTIONS);
	if (link->options.recording->nettrace_path)
		start_session(link, CHANNEL_KEPT);
	if (!has_older_methods)
		end_rundown(link, RUNDOWN_SKIPPED);
	follow_decision(link);

	/* The runtime writes a field at a time. Sleeping between reads saves wake-ups. */
	while (is_watching(link) && !is_set(link, &link->should_stop) &&
	       wait_and_read(link, -1, UINT64_MAX)) {
		follow_decision(link);
		nanosleep(&(struct timespec){ .tv_nsec = MILLISECOND }, NULL);
	}
	/* Stop the methods' session last: while it is open, the process is known to be alive. */
	for (int kind = CHANNEL_COUNT; kind--;)
		stop_session(link, kind);

	/* An exiting runtime closes its sessions one by one. */
	uint64_t deadline = clock_now() + ANSWER_TIMEOUT;

	for (int kind = 0; kind < CHANNEL_COUNT; kind++)
		while (link->channels[kind].fd >= 0 && wait_and_read(link, -1, deadline))
			continue;
}

static void *run_link(void *argument)
{
	struct link *link = argument;

	follow_process(link);
	for (int kind = 0; kind < CHANNEL_COUNT; kind++)
		close_pointer(&link->channels[kind].fd);
	set(link, &link->status.is_finished);
	return NULL;
}

static void free_link(struct link *link)
{
	for (int kind = 0; kind < CHANNEL_COUNT; kind++)
		buffer_deinit(&link->channels[kind].bytes);
	share_return_memory(&link->share, link->share.memory_used);
	close_pointer(&link->options.folder);
	close_pointer(&link->wake_fd);
	close_pointer(&link->offered);
	close_pointer(&link->status.code_fd);
	nettrace_parser_destroy(link->unload_parser);
	pthread_mutex_destroy(&link->lock);
	free(link);
}

struct error *link_create(const struct link_options *options, struct link **out)
{
	cleanup_close int folder = options->folder;
	struct link *link = malloc(sizeof(*link));

	TRY_ALLOC(link);
	*link = (struct link){
		.options = *options,
		.share.allowance = &options->recording->targets->allowance,
		.created_at = clock_now(),
		.wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.status.code_fd = -1,
		.offered = -1,
	};
	link->options.folder = take_fd(&folder);
	for (int kind = 0; kind < CHANNEL_COUNT; kind++)
		link->channels[kind].fd = -1;
	struct error *error = options->is_established ? nettrace_parser_create(note_unload, link,
									       &link->unload_parser)
						      : NULL;

	if (error) {
		free_link(link);
		return error;
	}
	int code = link->wake_fd < 0
			   ? errno
			   : thread_start(&link->thread, "mixprof-dotnet", run_link, link);

	if (code) {
		free_link(link);
		return error_from_errno(code, "cannot start a thread to read its events");
	}
	*out = link;
	return NULL;
}

void link_destroy(struct link *link)
{
	if (!link)
		return;
	set(link, &link->should_quit);
	pthread_join(link->thread, NULL);
	free_link(link);
}

void link_offer(struct link *link, int fd)
{
	LOCK(&link->lock);
	close_pointer(&link->offered);
	link->offered = fd;
	eventfd_write(link->wake_fd, 1);
}

void link_decide_rundown(struct link *link, bool is_wanted)
{
	LOCK(&link->lock);
	if (link->wants_rundown || link->declines_rundown)
		return;
	link->wants_rundown = is_wanted;
	link->declines_rundown = !is_wanted;
	link->wanted_at = is_wanted ? clock_now() : 0;
	eventfd_write(link->wake_fd, 1);
}

void link_stop(struct link *link)
{
	set(link, &link->should_stop);
}

struct link_status link_status(struct link *link)
{
	LOCK(&link->lock);
	return link->status;
}

void link_take(struct link *link, enum channel_kind kind, struct buffer *bytes)
{
	LOCK(&link->lock);
	struct buffer received = link->channels[kind].bytes;

	assert(!bytes->size);
	share_return_memory(&link->share, received.size);
	link->channels[kind].bytes = *bytes;
	*bytes = received;
}

uint64_t link_horizon(struct link *link)
{
	LOCK(&link->lock);
	const struct link_status *status = &link->status;
	uint64_t now = clock_now();
	uint64_t waited = now - (link->reached_at ?: link->created_at);
	uint64_t since = link->options.since;

	if (status->is_finished || (link->is_searching && !link->reached_at))
		return UINT64_MAX;
	if (!status->watched_since)
		return waited < HOLD_FOR_ANSWER && !link->declines_rundown ? since : UINT64_MAX;
	/* The rundown can be used only once the loads and unloads up to its end have arrived. */
	if ((status->rundown == RUNDOWN_PENDING || now < status->listed_at + LINK_LATENCY) &&
	    link->wants_rundown && now - link->wanted_at < HOLD_FOR_RUNDOWN)
		return min_u64(since, now - LINK_LATENCY);

	uint64_t heard_at = link->channels[CHANNEL_METHODS].heard_at;

	/* A runtime that has just fallen silent may be busy with another tool, so wait for it. */
	if (now < heard_at + HOLD_FOR_STALL)
		return min_u64(heard_at - LINK_LATENCY / 4, now - LINK_LATENCY);
	return now - LINK_LATENCY;
}
