#include <errno.h>
#include <inttypes.h>

#include "cli/commands.h"
#include "cli/listening.h"
#include "cli/perf_flags.h"
#include "cli/sampling.h"
#include "common/clock.h"
#include "common/output_file.h"
#include "formats/perf/write/writer.h"
#include "pipeline/run_totals.h"
#include "profile/fold/fold.h"
#include "session/remote.h"

#define PROGRESS_INTERVAL (200 * MILLISECOND)
#define DEFAULT_COMPRESSION 3

struct recording {
	struct sampling sampling;
	struct perf_data_writer_options file;
	struct listening listening;
	bool is_quiet;
};

static struct error *parse_compression(const struct flag_use *use)
{
	*(int *)use->field = DEFAULT_COMPRESSION;
	return use->text ? flag_number(use) : NULL;
}

static struct error *parse_label(const struct flag_use *use)
{
	return label_set_put_text(use->field, use->text);
}

#define AT(member) FLAG_FIELD(struct recording, member)

static const struct flag output_flags[] = {
	{ NULL, "Output:" },
	{ "-o, --output FILE", "'-' is a pipe; an old FILE becomes FILE.old (default: perf.data)",
	  flag_text, AT(file.path) },
	{ "-z, --compression-level[=LEVEL]", "compress with zstd, as in -z or -z9",
	  parse_compression, AT(file.compression_level), 0, 22 },
	{ "--label KEY=VALUE", "store this label with every sample; may be repeated", parse_label,
	  AT(sampling.options.labels) },
	{ "--lines", "have runtimes report source lines for JIT code", flag_true,
	  AT(sampling.options.wants_lines) },
	{ "--code", "also store the JIT code that is sampled, for annotate", flag_true,
	  AT(sampling.options.keeps_code) },
	{ "--nettrace FILE", "also keep .NET's own trace, for dotnet-pgo", flag_text,
	  AT(sampling.options.nettrace_path) },
	{ "--shards N", "finish samples on N threads, split by process (default: as needed)",
	  flag_number, AT(sampling.options.shard_count), 1, MAX_SHARDS },
	{ "-q, --quiet", "no progress and no summary", flag_true, AT(is_quiet) },
	{},
};

static const struct flag remote_flags[] = {
	{ NULL, "A runtime elsewhere, which samples itself:" },
	LISTENING_FLAGS(struct recording),
	{},
};

static struct error *check_remote(const struct session_options *options)
{
	const char *flag =
		flags_given(selection_flags, NULL) ?: flags_given(sampling_flags, "--duration") ?: flags_given(recording_flags, NULL);

	flag = flag ?: options->shard_count ? "--shards" : NULL;
	if (flag || options->command)
		return error_create(
			"--listen-runtime takes the runtime's own events, so it cannot be "
			"used with %s",
			flag ?: "a command");
	return NULL;
}

static struct error *parse_options(struct recording *recording, int argc, char **argv)
{
	TRY(sampling_parse_flags(&recording->sampling, argc, argv));
	TRY(listening_check(&recording->listening));
	if (recording->listening.address)
		TRY(check_remote(&recording->sampling.options));
	recording->sampling.options.prints_to_stderr = strcmp(recording->file.path, "-") == 0;
	if (recording->sampling.options.prints_to_stderr && isatty(STDOUT_FILENO))
		return error_create("-o - writes binary data; pipe it or redirect it");
	return NULL;
}

static struct error *open_output(struct perf_data_writer_options *file, unsigned int flags,
				 struct output_file *output)
{
	file->fd = STDOUT_FILENO;
	file->is_pipe = true;
	if (strcmp(file->path, "-") == 0)
		return NULL;
	OWNED(error)
	error = output_file_create(output, file->path, OUTPUT_PRIVATE | OUTPUT_KEEPS_OLD | flags,
				   cli_invoking_user());

	/* The other errors have a remedy already. */
	if (error && error->code && error->code != EMFILE)
		return error_create("%s; choose another place with -o", error->message);
	TRY(take(error));
	file->fd = output->fd;
	file->is_pipe = output->is_stream;
	return NULL;
}

static double mebibytes_written(const struct sink *writer)
{
	return (double)perf_data_writer_size(writer) / (1 << 20);
}

static struct error *sample_until_done(struct session *session, const struct recording *recording,
				       const struct quality *quality, const struct sink *writer)
{
	uint64_t start = clock_now();
	uint64_t last_shown = start;

	while (!sampling_is_interrupted() && !session_is_over(session)) {
		TRY(session_poll(session));

		uint64_t now = clock_now();

		if (recording->is_quiet || now - last_shown < PROGRESS_INTERVAL)
			continue;
		last_shown = now;
		cli_progress("recording: %.1f s, %" PRIu64 " samples, %" PRIu64
			     " lost, %.1f MiB (Ctrl-C stops)",
			     (double)(now - start) / SECOND, quality->samples,
			     quality_lost(quality), mebibytes_written(writer));
	}
	return session_finish(session);
}

static void print_totals(const struct sink *totals)
{
	CLEANUP(buffer_deinit) struct buffer text = {};

	run_totals_describe(totals, &text);
	if (text.size && !text.failed)
		fwrite(text.data, 1, text.size, stderr);
}

static struct error *trace_remote_runtime(const struct recording *recording, struct sink *sink)
{
	const struct session_options *options = &recording->sampling.options;
	CLEANUP(output_file_deinit) struct output_file kept = {};

	if (options->nettrace_path)
		TRY(output_file_create(&kept, options->nettrace_path, OUTPUT_PRIVATE,
				       options->sudo_user));
	return remote_record(
		&(struct remote_trace_options){ listening_start(&recording->listening),
						options->duration,
						options->nettrace_path ? kept.fd : -1 },
		(struct label_set){ options->labels.data, options->labels.size }, sink);
}

static struct error *record(struct recording *recording, int *status)
{
	CLEANUP(quality_deinit) struct quality quality = {};
	CLEANUP(output_file_deinit) struct output_file output = {};
	OWNED(sink) writer = NULL;
	OWNED(sink) totals = NULL;
	OWNED(sink) counter = NULL;
	OWNED(sink) fold = NULL;
	OWNED(session) session = NULL;

	recording->sampling.options.may_shard = true;
	recording->sampling.options.saves_kallsyms = true;
	recording->sampling.options.cache_owner = cli_invoking_user();
	if (!recording->listening.address)
		TRY(session_create(&recording->sampling.options, &session));
	TRY(open_output(&recording->file, session ? 0 : OUTPUT_STAGED, &output));
	sampling_catch_signals();
	sampling_raise_priority();
	recording->file.build_id_cache = cli_build_id_cache();
	recording->file.cache_owner = cli_invoking_user();
	TRY(perf_data_writer_create(&recording->file, &writer));
	TRY(run_totals_create(writer, &totals));
	/* The summary is about the frames that a report shows. */
	TRY(quality_stage_create(&quality, NULL, &counter));
	TRY(fold_stage_create(counter, &fold));
	writer->next = fold;
	TRY(session ? session_start(session, totals)
			      ?: sample_until_done(session, recording, &quality, writer)
		    : trace_remote_runtime(recording, totals));
	if (!session)
		TRY(output_file_commit(&output));
	cli_progress_clear();
	if (!recording->is_quiet) {
		log_warning(&cli_logger, "wrote %.2f MiB to %s", mebibytes_written(writer),
			    recording->file.path);
		print_totals(totals);
		cli_print_quality(&quality);
	}
	*status = session ? session_exit_status(session) : EXIT_SUCCESS;
	return NULL;
}

static int run(int argc, char **argv)
{
	struct recording recording = { .file = { .logger = &cli_logger, .path = "perf.data" } };
	struct error *error = parse_options(&recording, argc, argv);
	int status = EXIT_FAILURE;

	if (error)
		status = command_usage_error(error);
	else if ((error = record(&recording, &status)))
		status = cli_exit_status(error);
	sampling_deinit(&recording.sampling);
	return status;
}

const struct command record_command = {
	.name = "record",
	.summary = "sample a command, some processes or the machine into perf.data",
	.usage = "usage: mixprof record [FLAGS] [[--] CMD...]\n\n"
		 "Samples until CMD exits, the selected tasks exit, or Ctrl-C. Exits with CMD's "
		 "status.\n",
	.run = run,
	.flags = { selection_flags, sampling_flags, recording_flags, output_flags, remote_flags },
	.perf_flags = { perf_record_flags, perf_sampling_flags },
	.runs_program = true,
};
