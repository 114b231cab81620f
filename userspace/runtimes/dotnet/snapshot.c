#include "runtimes/dotnet/snapshot.h"

#include <errno.h>
#include <limits.h>

#include "formats/nettrace/heap.h"
#include "target/open.h"

/* The answer that starts a snapshot comes only after the whole heap has been listed. */
#define LISTING_SECONDS 600
#define QUIET_SECONDS 2
#define ATTEMPTS 2

struct local_client {
	struct client client;
	struct target *target;
	int folder;
	char folder_path[PATH_MAX];
	bool is_ahead_of_time;
};

/* Stops the session once the snapshot has ended or nothing more comes. `heap` may be NULL. */
static struct error *run_session(struct client *client, const struct ipc_session *request,
				 struct clr_heap *heap)
{
	CLEANUP(client_session_deinit) struct client_session session = NO_CLIENT_SESSION;
	uint8_t chunk[64 << 10];

	TRY(client_start(client, request, heap ? LISTING_SECONDS : CLIENT_ANSWER_SECONDS,
			 &session));
	for (bool is_stopping = false, is_quiet = false;;) {
		if (!is_stopping && (is_stopping = !heap || is_quiet || clr_heap_has_ended(heap)))
			error_destroy(client_stop(client, &session));

		TRY(client_wait(client, session.fd,
				is_stopping ? CLIENT_ANSWER_SECONDS : QUIET_SECONDS));
		ssize_t size = client_read(session.fd, chunk, sizeof(chunk), 0);

		is_quiet = size < 0;
		if (!size || (is_quiet && is_stopping))
			return NULL;
		if (heap && !is_quiet)
			TRY(clr_heap_feed(heap, chunk, size));
	}
}

/* Leaves `graph` without nodes if the runtime listed none. */
static struct error *ask_for_snapshot(struct client *client, uint64_t buffer_size,
				      const struct heap_type_namer *aot_types,
				      struct heap_graph *graph)
{
	/* The runtime names a type only once, until a session of its provider starts without types.
	 */
	static const struct ipc_session reset = {
		{ { NETTRACE_RUNTIME_NAME, KEYWORD_CONTENTION, LEVEL_CRITICAL } }, 1
	};
	struct ipc_session snapshot = {
		{ { NETTRACE_RUNTIME_NAME, KEYWORDS_FOR_HEAP, LEVEL_VERBOSE } },
		min_u64(buffer_size >> 20, UINT32_MAX),
	};
	struct heap_choice first = { 1 };
	OWNED(clr_heap) heap = NULL;

	TRY(clr_heap_create(&first, &heap));
	TRY(run_session(client, &reset, NULL));
	TRY(run_session(client, &snapshot, heap));
	return clr_heap_finish(heap, aot_types, graph);
}

/*
 * The runtime turns a session's keywords off outside its lock (disable_helper() in its ep.c). So
 * another client's session that ends as ours starts can turn ours off too, and nothing is listed.
 */
static struct error *take_snapshot(struct client *client, uint64_t buffer_size,
				   const struct heap_type_namer *aot_types,
				   struct heap_graph *graph)
{
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		TRY(ask_for_snapshot(client, buffer_size, aot_types, graph));
		if (graph->nodes.count)
			return NULL;
		heap_graph_deinit(graph);
	}
	return error_create("it sent no snapshot, as happens while it starts or exits");
}

struct error *dotnet_take_snapshot_over(struct client *client, uint64_t buffer_size,
					struct heap_graph *graph)
{
	return take_snapshot(client, buffer_size, NULL, graph);
}

static struct error *connect_locally(struct client *client, int *fd)
{
	struct local_client *local = container_of(client, struct local_client, client);

	*fd = ipc_connect(local->folder, local->target->pid, local->target->inner_pid);
	if (*fd == -ENOENT && local->is_ahead_of_time)
		return error_create(IPC_ADVICE_FOR_AOT);
	if (*fd == -ENOENT)
		return error_create("it has no diagnostics socket in %s; start it with "
				    "DOTNET_EnableDiagnostics=1 and a writable TMPDIR",
				    local->folder_path);
	return *fd < 0 ? error_from_errno(-*fd, "cannot use its diagnostics socket in %s",
					  local->folder_path)
		       : NULL;
}

static struct error *open_folder(struct local_client *client)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};
	const char *folder = target_read_proc(client->target, "environ", &environment)
				     ? procfs_find_variable(&environment, "TMPDIR")
				     : NULL;

	snprintf(client->folder_path, sizeof(client->folder_path), "%s",
		 folder && *folder ? folder : "/tmp");
	OWNED(target_error)
	error = target_open_path(client->target, client->folder_path, true, &client->folder);

	return error ? error_create("%s", error->message) : NULL;
}

struct error *dotnet_take_snapshot(struct target *target, uint64_t buffer_size,
				   const struct heap_type_namer *aot_types,
				   struct heap_graph *graph)
{
	struct local_client local = { { connect_locally }, target, -1, "", aot_types };

	TRY(open_folder(&local));
	cleanup_close int folder = local.folder;

	return take_snapshot(&local.client, buffer_size, aot_types, graph);
}
