#include "runtimes/dotnet/hub.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/clock.h"
#include "common/thread.h"
#include "common/vector.h"
#include "runtimes/dotnet/ipc.h"
#include "runtimes/socket.h"

/* A runtime connects again after each command, and must find its old link, not start a new one. */
#define RELEASED_LIFETIME SECOND
/* Longer than the stream can be held back. */
#define UNCLAIMED_LIFETIME (30 * SECOND)
#define MAX_CALLERS 1024

struct entry {
	struct link *link;
	int pid;
	uint64_t identity; /* 0 until the runtime has connected to the port */
	uint64_t created_at;
	uint64_t expiry;
	bool is_claimed;
};

enum {
	POLLED_QUIT,
	POLLED_LISTENER,
	POLLED_CALLERS, /* the first of the connections that no link has taken */
};

struct hub {
	const struct runtimes_options *recording;
	bool is_listening;
	pthread_t thread;
	int quit_fd;
	struct pollfd polled[POLLED_CALLERS + MAX_CALLERS];
	size_t polled_count;

	pthread_mutex_t lock;
	VECTOR(struct entry) entries; /* oldest first */
};

/* This and the next two need the lock. */
static struct error *add_link(struct hub *hub, struct link_options options, struct entry **out)
{
	cleanup_close int folder = options.folder;
	struct entry entry = { .pid = options.pid, .created_at = clock_now() };
	size_t running = 0;

	vector_for_each(other, &hub->entries)
		running += !link_status(other->link).is_finished;
	if (running >= HUB_MAX_LINKS)
		return error_create("%d .NET processes are being followed already", HUB_MAX_LINKS);
	TRY_ALLOC(vector_reserve(&hub->entries, hub->entries.count + 1));
	options.recording = hub->recording;
	options.folder = take_fd(&folder);
	TRY(link_create(&options, &entry.link));
	entry.expiry = entry.created_at + UNCLAIMED_LIFETIME;
	*out = &hub->entries.items[hub->entries.count++];
	**out = entry;
	return NULL;
}

static struct entry *find_unclaimed(struct hub *hub, int pid, uint64_t time)
{
	vector_for_each(entry, &hub->entries)
		if (entry->pid == pid && !entry->is_claimed && entry->created_at >= time)
			return entry;
	return NULL;
}

static struct entry *find_or_add_caller(struct hub *hub, int pid, uint64_t identity)
{
	struct link_options options = {
		.pid = pid,
		.folder = -1,
		.since = clock_now(),
	};
	struct entry *added = NULL;

	vector_for_each(entry, &hub->entries)
		if (entry->pid == pid && (entry->identity ? entry->identity == identity
							  : !link_status(entry->link).is_finished))
			return entry;
	error_destroy(add_link(hub, options, &added));
	return added;
}

/* False if we must keep the connection: a runtime whose call is dropped calls again at once. */
static bool serve_caller(struct hub *hub, int fd)
{
	uint8_t greeting[IPC_GREETING_SIZE];
	uint64_t identity;
	int pid = socket_peer(fd);

	if (read(fd, greeting, sizeof(greeting)) != sizeof(greeting) ||
	    !ipc_read_greeting(greeting, &identity)) {
		close(fd);
		return true;
	}
	LOCK(&hub->lock);
	struct entry *entry = pid > 0 ? find_or_add_caller(hub, pid, identity) : NULL;

	if (entry) {
		entry->identity = identity;
		link_offer(entry->link, fd);
	}
	return entry;
}

static void accept_caller(struct hub *hub)
{
	int fd = -1;

	if (hub->polled_count < ARRAY_SIZE(hub->polled))
		fd = accept4(hub->polled[POLLED_LISTENER].fd, NULL, NULL,
			     SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd >= 0)
		hub->polled[hub->polled_count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
	else
		poll(&hub->polled[POLLED_QUIT], 1, 50); /* for room, or for a free descriptor */
}

static void *run_port(void *argument)
{
	struct hub *hub = argument;
	struct pollfd *polled = hub->polled;

	while (poll(polled, hub->polled_count, -1) >= 0 && !polled[POLLED_QUIT].revents) {
		for (size_t i = hub->polled_count; i-- > POLLED_CALLERS;)
			if (polled[i].revents && serve_caller(hub, polled[i].fd))
				polled[i] = polled[--hub->polled_count];
		if (polled[POLLED_LISTENER].revents)
			accept_caller(hub);
	}
	return NULL;
}

struct error *hub_listen(struct hub *hub, const char *path)
{
	cleanup_close int quit_fd = eventfd(0, EFD_CLOEXEC);
	cleanup_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (hub->is_listening)
		return NULL;
	if (strlen(path) >= sizeof(address.sun_path))
		return error_from_errno(ENAMETOOLONG, "cannot listen on %s", path);
	memcpy(address.sun_path, path, strlen(path));
	if (quit_fd < 0 || fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    chmod(path, 0666) < 0 || listen(fd, MAX_CALLERS) < 0)
		return error_from_errno(errno, "cannot listen on %s", path);

	hub->polled[POLLED_QUIT] = (struct pollfd){ .fd = quit_fd, .events = POLLIN };
	hub->polled[POLLED_LISTENER] = (struct pollfd){ .fd = fd, .events = POLLIN };
	hub->polled_count = POLLED_CALLERS;
	int code = thread_start(&hub->thread, "mixprof-port", run_port, hub);

	if (code)
		return error_from_errno(code, "cannot start a thread for %s", path);
	hub->is_listening = true;
	hub->quit_fd = take_fd(&quit_fd);
	take_fd(&fd);
	return NULL;
}

static struct link *claim(struct entry *entry)
{
	if (!entry)
		return NULL;
	entry->is_claimed = true;
	entry->expiry = UINT64_MAX;
	return entry->link;
}

struct link *hub_claim(struct hub *hub, int pid, uint64_t time)
{
	LOCK(&hub->lock);
	return claim(find_unclaimed(hub, pid, time));
}

struct error *hub_attach(struct hub *hub, struct link_options options, uint64_t time,
			 struct link **out)
{
	struct error *error = NULL;

	LOCK(&hub->lock);
	struct entry *entry = find_unclaimed(hub, options.pid, time);

	if (entry)
		close_pointer(&options.folder);
	else
		error = add_link(hub, options, &entry);
	*out = claim(entry);
	return error;
}

void hub_release(struct hub *hub, struct link *link)
{
	LOCK(&hub->lock);
	vector_for_each(entry, &hub->entries)
		if (entry->link == link)
			entry->expiry = clock_now() + RELEASED_LIFETIME;
}

void hub_sweep(struct hub *hub)
{
	uint64_t now = clock_now();
	size_t kept = 0;

	LOCK(&hub->lock);
	vector_for_each(entry, &hub->entries) {
		/* An unclaimed process is not being recorded, but its link stays until it exits. */
		if (now > entry->expiry && !entry->is_claimed)
			link_stop(entry->link);
		if (now > entry->expiry &&
		    (entry->is_claimed || (kill(entry->pid, 0) && errno == ESRCH)))
			link_destroy(entry->link);
		else
			hub->entries.items[kept++] = *entry;
	}
	hub->entries.count = kept;
}

uint64_t hub_horizon(struct hub *hub)
{
	uint64_t horizon = UINT64_MAX;

	LOCK(&hub->lock);
	vector_for_each(entry, &hub->entries)
		horizon = min_u64(horizon, link_horizon(entry->link));
	return horizon;
}

struct error *hub_create(const struct runtimes_options *recording, struct hub **out)
{
	TRY_ALLOC(*out = calloc(1, sizeof(**out)));
	(*out)->recording = recording;
	pthread_mutex_init(&(*out)->lock, NULL);
	return NULL;
}

void hub_destroy(struct hub *hub)
{
	if (!hub)
		return;
	if (hub->is_listening) {
		eventfd_write(hub->quit_fd, 1);
		pthread_join(hub->thread, NULL);
		for (size_t i = 0; i < hub->polled_count; i++)
			close(hub->polled[i].fd);
	}
	vector_for_each(entry, &hub->entries)
		link_destroy(entry->link);
	vector_deinit(&hub->entries);
	pthread_mutex_destroy(&hub->lock);
	free(hub);
}
