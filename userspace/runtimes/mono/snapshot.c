#include "runtimes/mono/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/clock.h"
#include "common/text.h"
#include "formats/jit/mono_events_format.h"
#include "formats/reader.h"
#include "runtimes/runtime_process.h"
#include "runtimes/socket.h"
#include "target/open.h"

#define CALL_SECONDS 5
#define COLLECTION_SECONDS 600

/* The socket that the hook looks for. */
struct listener {
	int folder;
	int fd;
	char name[32]; /* empty until it is there */
};

static void listener_deinit(struct listener *listener)
{
	if (*listener->name)
		unlinkat(listener->folder, listener->name, 0);
	close_pointer(&listener->folder);
	close_pointer(&listener->fd);
}

/* The hook's jitdump is mapped, which shows its path as the process knows it. */
static struct error *open_hook_folder(struct target *target, int *folder)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(target->pid, false);
	char name[32];

	snprintf(name, sizeof(name), MONO_EVENTS_FILE, target->inner_pid);
	bool has_hook = find_held_file(target->pid, name) >= 0;

	for (struct procfs_mapping mapping; has_hook && procfs_maps_next(&maps, &mapping);) {
		if (mapping.path[0] != '/' ||
		    !text_starts_with(text_base_name(mapping.path), "jit-"))
			continue;
		strrchr(mapping.path, '/')[1] = '\0';
		OWNED(target_error) error = target_open_path(target, mapping.path, true, folder);

		return error ? error_create("%s", error->message) : NULL;
	}
	return error_create(
		"it runs without the hook; start it with the settings that `mixprof env` prints");
}

static struct error *listen_in(struct listener *listener, struct target *target)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char name[sizeof(listener->name)];

	snprintf(name, sizeof(name), MONO_HEAP_SOCKET, target->inner_pid);
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s",
		 listener->folder, name);
	listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	/* A run that was killed leaves its socket behind. */
	unlinkat(listener->folder, name, 0);
	if (listener->fd < 0 ||
	    bind(listener->fd, (struct sockaddr *)&address, sizeof(address)) != 0)
		return error_from_errno(errno, "cannot make a socket beside the hook's files");
	memcpy(listener->name, name, sizeof(name));

	/* The folder's owner could have put a link or another file there since. */
	cleanup_close int file = openat(listener->folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fstat(file, &status) != 0 || !S_ISSOCK(status.st_mode) || status.st_nlink != 1 ||
	    (status.st_uid != target->owner.uid &&
	     fchownat(file, "", target->owner.uid, -1, AT_EMPTY_PATH) != 0) ||
	    listen(listener->fd, 1) != 0)
		return error_from_errno(errno, "cannot give it a socket beside the hook's files");
	return NULL;
}

static struct error *accept_hook(struct target *target, int *out)
{
	CLEANUP(listener_deinit) struct listener listener = { -1, -1 };
	struct timeval patience = { COLLECTION_SECONDS };

	TRY(open_hook_folder(target, &listener.folder));
	TRY(listen_in(&listener, target));
	for (uint64_t end = clock_now() + CALL_SECONDS * SECOND; clock_now() < end;) {
		cleanup_close int fd = poll(&(struct pollfd){ listener.fd, POLLIN }, 1, 100) > 0
					       ? accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC)
					       : -1;

		if (fd >= 0 && socket_peer(fd) == target->pid &&
		    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0) {
			*out = take_fd(&fd);
			return NULL;
		}
	}
	return error_create(
		"its hook did not answer in %d seconds; check that it is not stopped, and "
		"that the hook is the one that came with this mixprof",
		CALL_SECONDS);
}

struct error *mono_take_snapshot(struct target *target, struct heap_graph *graph)
{
	cleanup_close int fd = -1;
	uint8_t first;

	TRY(accept_hook(target, &fd));
	if (recv(fd, &first, sizeof(first), MSG_PEEK) <= 0)
		return error_create("it is unloading a domain or shutting down; try again");
	TRY(mlpd_reader.read_heap(&(struct reader_input){ .path = "", .fd = fd },
				  &(struct heap_choice){}, graph));
	for (uint32_t node = 0; node < graph->nodes.count; node++) {
		if (heap_node_is_object(graph, node))
			return NULL;
	}
	return error_create("it listed no objects; only Mono's default collector, SGen, can");
}
