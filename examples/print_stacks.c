/*
 * Prints each sample's stack on a line, root first.
 *
 *	cc print_stacks.c $(pkg-config --cflags --libs mixprof) -o print_stacks
 *	./print_stacks mono app.exe
 *	./print_stacks -i perf.data
 */
#include <inttypes.h>
#include <mixprof.h>
#include <stdio.h>
#include <string.h>

static bool print_sample(void *context, const struct mixprof_sample *sample)
{
	FILE *out = context;

	fprintf(out, "%s%s", sample->thread_name, sample->is_truncated ? ";[truncated]" : "");
	for (size_t i = sample->depth; i-- > 0;) {
		const struct mixprof_frame *frame = sample->frames[i];

		if (frame->function)
			fprintf(out, ";%s", frame->function);
		else
			fprintf(out, ";%s+0x%" PRIx64, frame->module ? frame->module : "",
				frame->offset);
	}
	return fprintf(out, " %" PRIu64 "\n", sample->period) > 0;
}

static void print_warning(void *context, const char *message)
{
	(void)context;
	fprintf(stderr, "%s\n", message);
}

static struct mixprof_error *profile(char **command, const struct mixprof_callbacks *callbacks,
				     struct mixprof_summary *summary)
{
	struct mixprof_options options = { .size = sizeof(options), .command = command };
	struct mixprof_session *session;
	struct mixprof_error *error = mixprof_session_open(&options, callbacks, &session);

	while (!error && !mixprof_session_is_over(session))
		error = mixprof_session_poll(session);
	if (!error)
		error = mixprof_session_finish(session, summary);
	mixprof_session_close(session);
	return error;
}

int main(int argc, char **argv)
{
	struct mixprof_callbacks callbacks = {
		.size = sizeof(callbacks),
		.context = stdout,
		.on_sample = print_sample,
		.on_warning = print_warning,
	};
	struct mixprof_summary summary = { .size = sizeof(summary) };

	if (argc < 2) {
		fputs("usage: print_stacks CMD... | -i FILE\n", stderr);
		return 2;
	}
	struct mixprof_error *error = strcmp(argv[1], "-i") == 0
					      ? mixprof_read(argv[2], &callbacks, &summary)
					      : profile(argv + 1, &callbacks, &summary);

	if (error) {
		fprintf(stderr, "%s\n", mixprof_error_message(error));
		mixprof_error_destroy(error);
		return 1;
	}
	fprintf(stderr, "%" PRIu64 " samples, %" PRIu64 " lost\n", summary.samples, summary.lost);
	return summary.exit_status;
}
