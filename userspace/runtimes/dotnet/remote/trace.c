#include "runtimes/dotnet/remote/trace.h"

#include <errno.h>
#include <sys/sendfile.h>

#include "common/clock.h"
#include "common/file.h"
#include "formats/nettrace/calls.h"
#include "formats/nettrace/nettrace.h"

#define LISTING_DELAY (500 * MILLISECOND)
#define READ_MILLISECONDS 50
#define RUNDOWN_SECONDS 30

/* Of Mono's own provider, which is silent unless MONO_DIAGNOSTICS turns it on. */
#define MONO_KEYWORDS_FOR_ALLOCATIONS UINT64_C(0x8000200000)
#define MONO_KEYWORDS_FOR_HEAP_TYPES 0x8900001

struct stream {
	struct client_session session;
	struct nettrace_parser *parser;
	FILE *file;
	int kept_fd;
	uint64_t size;
	uint64_t heard_at;
	bool has_mono_allocations;
	struct error *error; /* from a read during a wait for another stream */
};

static void stream_deinit(struct stream *stream)
{
	client_session_deinit(&stream->session);
	nettrace_parser_destroy(stream->parser);
	fclose_pointer(&stream->file);
	error_destroy(stream->error);
}

static struct error *note_event(void *context, struct nettrace_event *event)
{
	((struct stream *)context)->has_mono_allocations |=
		event->provider == NETTRACE_MONO_PROFILER && event->id == MONO_ALLOCATION;
	return NULL;
}

static struct error *start(struct port *port, const struct ipc_session *request,
			   struct stream *stream)
{
	stream->file = tmpfile();
	if (!stream->file)
		return error_from_errno(errno, "cannot make a temporary file");
	TRY(nettrace_parser_create(note_event, stream, &stream->parser));
	return client_start(port_client(port), request, CLIENT_ANSWER_SECONDS, &stream->session);
}

/* Takes what arrives in a short wait. */
static struct error *receive(struct stream *stream, int milliseconds)
{
	uint8_t chunk[64 << 10];
	ssize_t size = client_read(stream->session.fd, chunk, sizeof(chunk), milliseconds);

	if (size <= 0)
		return size ? NULL
			    : error_create("it went away, as when its page is closed or reloaded");
	stream->heard_at = clock_now();
	stream->size += size;
	int code = file_write_all(fileno(stream->file), chunk, size);

	if (!code && stream->kept_fd >= 0)
		code = file_write_all(stream->kept_fd, chunk, size);
	if (code)
		return error_from_errno(code, "cannot store its events");
	if (stream->size > (uint64_t)REMOTE_TRACE_MAX_GIGABYTES << 30)
		return error_create("it sent more than %d GiB", REMOTE_TRACE_MAX_GIGABYTES);
	struct error *error = nettrace_parser_feed(stream->parser, chunk, size);

	return error ? error_wrap(error, "it sent a damaged trace") : NULL;
}

static struct error *receive_the_rest(struct port *port, struct stream *stream)
{
	if (!nettrace_parser_has_ended(stream->parser))
		TRY(client_stop(port_client(port), &stream->session));
	for (stream->heard_at = clock_now(); !nettrace_parser_has_ended(stream->parser);) {
		TRY(port_client(port)->while_waiting(port_client(port)));
		TRY(receive(stream, READ_MILLISECONDS));
		if (clock_now() - stream->heard_at > RUNDOWN_SECONDS * SECOND)
			return error_create("it fell silent for %d seconds", RUNDOWN_SECONDS);
	}
	return NULL;
}

/* A runtime that exits answers nothing until it has written its whole rundown. */
static struct error *receive_waiting(void *context)
{
	struct stream *events = context;
	uint64_t end = clock_now() + READ_MILLISECONDS * MILLISECOND;

	for (uint64_t size = ~events->size;
	     size != events->size && clock_now() < end && !events->error;) {
		if (nettrace_parser_has_ended(events->parser))
			return error_create("its trace has ended");
		size = events->size;
		events->error = receive(events, 1);
	}
	return events->error ? error_create("its trace has failed") : NULL;
}

/*
 * A browser's runtime does not wait for us, and one that goes away sends no rundown. So the names
 * of what came before the trace are fetched early. Only a heap dump names Mono's older types.
 */
static void list_names(struct port *port, struct stream *events, struct stream *names)
{
	bool with_types = events->has_mono_allocations;
	struct ipc_session request = {
		{ { NETTRACE_MONO_PROFILER_NAME, with_types ? MONO_KEYWORDS_FOR_HEAP_TYPES : 0,
		    with_types ? LEVEL_INFORMATION : LEVEL_CRITICAL } },
		256,
		RUNDOWN_OF_METHODS,
	};

	port_set_background(port, receive_waiting, events);
	OWNED(error) error = start(port, &request, names);

	/* Mono dumps its heap once it is back in its event loop. */
	for (uint64_t end = clock_now() + LISTING_DELAY; !error && with_types && clock_now() < end;)
		error = receive_waiting(events) ?: receive(names, READ_MILLISECONDS);
	error = error ?: receive_the_rest(port, names);
	port_set_background(port, NULL, NULL);
	if (error && names->file)
		fclose(take(names->file));
}

static struct error *follow(const struct remote_trace_options *options, struct port *port,
			    struct stream *events, struct stream *names)
{
	uint64_t listing_time = clock_now() + LISTING_DELAY;
	uint64_t end = options->duration ? clock_now() + options->duration : UINT64_MAX;

	TRY(client_resume(port_client(port)));
	while (clock_now() < end && !options->port.interruptions() &&
	       !nettrace_parser_has_ended(events->parser)) {
		TRY(receive(events, READ_MILLISECONDS));
		port_serve(port);
		if (clock_now() >= listing_time) {
			list_names(port, events, names);
			TRY(take(events->error));
			listing_time = UINT64_MAX;
		}
	}
	port_begin_last_step(port);
	if (!nettrace_parser_has_ended(events->parser))
		log_warning(options->port.logger,
			    "waiting for its methods' names; Ctrl-C keeps what has arrived");
	return receive_the_rest(port, events);
}

static struct error *append(const struct stream *first, const struct stream *second)
{
	for (off_t done = 0; (uint64_t)done < second->size;) {
		ssize_t count =
			sendfile(fileno(first->file), fileno(second->file), &done, INT32_MAX);

		if (count < 0)
			return error_from_errno(errno, "cannot write a temporary file");
		if (!count)
			break;
	}
	return NULL;
}

struct error *remote_trace(const struct remote_trace_options *options, FILE **out)
{
	static const struct ipc_session request = {
		{ { NETTRACE_RUNTIME_NAME,
		    KEYWORDS_FOR_METHODS | KEYWORDS_FOR_GENERICS | KEYWORD_GC | KEYWORD_CONTENTION |
			    KEYWORD_EXCEPTIONS,
		    LEVEL_VERBOSE },
		  { NETTRACE_SAMPLER_NAME, 0, LEVEL_INFORMATION },
		  { NETTRACE_MONO_PROFILER_NAME, MONO_KEYWORDS_FOR_ALLOCATIONS,
		    LEVEL_INFORMATION } },
		256,
		RUNDOWN_OF_EVERYTHING,
	};
	OWNED(port) port = NULL;
	CLEANUP(stream_deinit)
	struct stream events = { NO_CLIENT_SESSION, .kept_fd = options->kept_fd };
	CLEANUP(stream_deinit) struct stream names = { NO_CLIENT_SESSION, .kept_fd = -1 };

	TRY(port_create(&options->port, &port));
	log_warning(options->port.logger, "a runtime has connected; Ctrl-C stops");

	OWNED(error)
	error = start(port, &request, &events) ?: follow(options, port, &events, &names);
	const char *cause = error ? port_fault(port) ?: error->message : NULL;

	if (!events.parser || !nettrace_parser_header(events.parser))
		return error_create("cannot trace the runtime: %s", cause ?: "it sent no trace");
	if (cause)
		log_warning(options->port.logger,
			    "the runtime's trace ended early: %s; keeping what arrived", cause);
	if (names.file)
		TRY(append(&names, &events));
	*out = names.file ? take(names.file) : take(events.file);
	return NULL;
}
