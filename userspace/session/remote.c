#include "session/remote.h"

#include "pipeline/labeller.h"
#include "session/replay.h"

struct error *remote_record(const struct remote_trace_options *options, struct label_set labels,
			    struct sink *sink)
{
	cleanup_file FILE *trace = NULL;
	OWNED(replay) replay = NULL;
	OWNED(sink) labeller = NULL;
	char path[32];
	/* No logger, since a trace that was cut has been told of. */
	struct replay_options source = { .path = path };

	TRY(remote_trace(options, &trace));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fileno(trace));
	TRY(replay_create(&source, &replay));
	if (labels.size)
		TRY(labeller_create(labels, NULL, sink, &labeller));
	return replay_run(replay, labeller ?: sink);
}
