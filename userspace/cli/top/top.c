#include <errno.h>
#include <math.h>
#include <poll.h>

#include "cli/commands.h"
#include "cli/perf_flags.h"
#include "cli/sampling.h"
#include "cli/top/table.h"
#include "common/clock.h"
#include "profile/build/process_filter.h"
#include "profile/fold/fold.h"

#define SHORTEST_INTERVAL (100 * MILLISECOND)
#define LONGEST_INTERVAL (60 * SECOND) /* an interval's stacks are all in memory */
#define FIRST_REFRESH_DELAY (500 * MILLISECOND)
#define MAX_HELD_WARNINGS 100

struct top {
	struct sampling sampling;
	uint64_t interval;
	uint64_t half_life;
	uint64_t row_limit;
	bool is_plain;
	bool shows_raw_frames;
	struct filter filter;

	struct top_table table;
	struct quality quality;
	struct ranker *ranker;
	struct terminal *terminal; /* NULL for plain tables */
	struct logger logger;
	struct intern_table held_warnings; /* until the screen is given back */
	uint64_t last_advance;
	bool quits;
};

static struct error *parse_interval(const struct flag_use *use)
{
	const uint64_t *interval = use->field;

	TRY(flag_duration(use));
	if (*interval < SHORTEST_INTERVAL || *interval > LONGEST_INTERVAL)
		return error_create("-d takes 0.1 to 60 seconds, not '%s'", use->text);
	return NULL;
}

static struct error *parse_filter(const struct flag_use *use)
{
	if (strlen(use->text) >= use->flag->size)
		return error_create("--filter takes at most %zu bytes", use->flag->size - 1);
	memcpy(use->field, use->text, strlen(use->text) + 1);
	return NULL;
}

static struct error *parse_owner(const struct flag_use *use)
{
	struct table_keys keys;
	size_t owners = 0;

	TRY(table_keys_parse(use->text, &keys));
	for (size_t i = 0; i < keys.count; i++)
		owners += keys.items[i] != KEY_MODULE && keys.items[i] != KEY_FUNCTION;
	*(enum ranking_owner *)use->field = top_owner_of(&keys);
	if (owners > (top_owner_of(&keys) != OWNER_NONE))
		return error_create("top sorts by dso and sym, with one of pid, comm and cgroup; "
				    "report has the other keys");
	return NULL;
}

static struct error *parse_label(const struct flag_use *use)
{
	return filter_add_label(use->field, use->text);
}

static struct error *refuse_data(const struct flag_use *use)
{
	return error_create("top shows no data addresses; use record %s", use->name);
}

#define AT(member) FLAG_FIELD(struct top, member)

static const struct flag top_flags[] = {
	{ "-D MS", "wait before sampling", sampling_parse_delay },
	{ "--data", NULL, refuse_data },
	{ NULL, "Display:" },
	{ "-d, --delay SECONDS", "between refreshes (default: 1)", parse_interval, AT(interval) },
	{ "--half-life SECONDS", "after which a sample counts half (default: 5)", flag_duration,
	  AT(half_life) },
	{ "-z, --zero", "show only the samples since the last refresh", flag_constant,
	  AT(half_life), 0 },
	{ "--children", "order by total rather than self", flag_true, AT(table.orders_by_total) },
	{ "--no-children", NULL, flag_constant, AT(table.orders_by_total), false },
	{ "--filter TEXT", "only functions with TEXT in their name, module or owner", parse_filter,
	  AT(table.filter) },
	{ "-s, --sort KEYS", "add a column: pid, comm or cgroup", parse_owner, AT(table.owner) },
	{ "--comms NAMES", "only the samples of these threads or processes", flag_names,
	  AT(filter.comms) },
	{ "--dsos MODULES", "only those in these modules", flag_names, AT(filter.modules) },
	{ "--symbols NAMES", "only those in these functions", flag_names, AT(filter.symbols) },
	{ "--label KEY=VALUE", "only those of this pid, process, cgroup or container", parse_label,
	  AT(filter) },
	{ "--raw-frames", "show interpreters' own frames, and .NET's async plumbing", flag_true,
	  AT(shows_raw_frames) },
	{ "--stdio", "plain tables, even on a terminal", flag_true, AT(is_plain) },
	{ "-E, --entries N", "rows in a plain table (default: 20)", flag_number, AT(row_limit), 1,
	  MAX_RANKED_FUNCTIONS },
	{},
};

static void take_warning(void *context, const char *message)
{
	struct top *top = context;

	if (!top->terminal)
		log_warning(&cli_logger, "%s", message);
	else if (top->held_warnings.values.count < MAX_HELD_WARNINGS)
		top->table.warning = intern_copy(&top->held_warnings, message);
}

static void take_screen(struct top *top)
{
	struct session_options *options = &top->sampling.options;

	if (!top->is_plain && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)) {
		struct error *error = terminal_create(&top->terminal);

		if (error)
			log_error(&cli_logger, error_wrap(error, "printing plain tables"));
	}
	top->logger = (struct logger){ take_warning, top };
	options->sampler.logger = &top->logger;
	options->avoids_terminal = top->terminal;
	options->prints_to_stderr = true;
}

static void release_screen(struct top *top)
{
	terminal_destroy(take(top->terminal));
	top->table.warning = NULL;
	vector_for_each(warning, &top->held_warnings.values)
		log_warning(&cli_logger, "%s", (const char *)warning->data);
	intern_table_deinit(&top->held_warnings);
}

static struct error *advance(struct top *top)
{
	uint64_t now = clock_now();
	double elapsed = (double)(now - top->last_advance);
	double kept = top->half_life ? exp2(-elapsed / (double)top->half_life) : 0;

	top->last_advance = now;
	if (top->table.is_paused)
		return ranker_skip(top->ranker);
	TRY(ranker_advance(top->ranker, kept, elapsed / SECOND));
	return top_table_update(&top->table);
}

/* A reader that has had enough, such as head, is no failure. */
static struct error *print(struct top *top, bool with_quality)
{
	TRY(top_table_print(&top->table, top->row_limit, with_quality, stdout));
	if (fflush(stdout) == 0 && !ferror(stdout))
		return NULL;
	if (errno != EPIPE && errno != EIO)
		return error_from_errno(errno, "cannot write to standard output");
	top->quits = true;
	clearerr(stdout);
	return NULL;
}

static struct error *interact(struct top *top, bool is_stale)
{
	int key;

	while (!top->quits && (key = terminal_key(top->terminal)) != TOP_KEY_NONE) {
		if (key == 'o' && !top->table.is_typing) {
			top->table.owner = (top->table.owner + 1) % OWNER_COUNT;
			top->table.focus.names.size = 0;
			TRY(ranker_set_owner(top->ranker, top->table.owner));
		}
		TRY(top_table_press(&top->table, key, &top->quits));
		top->table.warning = NULL;
		is_stale = true;
	}
	return is_stale ? top_table_draw(&top->table, top->terminal) : NULL;
}

static struct error *watch(struct top *top, struct session *session)
{
	uint64_t wait = top->terminal ? min_u64(top->interval, FIRST_REFRESH_DELAY) : top->interval;
	uint64_t due = (top->last_advance = clock_now()) + wait;

	if (top->terminal)
		TRY(interact(top, true));
	while (!top->quits && !sampling_is_interrupted() && !session_is_over(session)) {
		struct pollfd watched[] = {
			{ .fd = session_fd(session), .events = POLLIN },
			{ .fd = top->terminal ? STDIN_FILENO : -1, .events = POLLIN },
		};

		poll(watched, ARRAY_SIZE(watched), session_timeout(session));
		TRY(session_deliver(session));

		bool is_due = clock_now() >= due;

		if (is_due) {
			TRY(advance(top));
			due = max_u64(due + top->interval, top->last_advance + top->interval / 2);
		}
		if (top->terminal)
			TRY(interact(top, is_due));
		else if (is_due)
			TRY(print(top, true));
	}
	return NULL;
}

static struct error *show(struct top *top, int *status)
{
	OWNED(sink) counter = NULL;
	OWNED(sink) filter = NULL;
	OWNED(sink) processes = NULL;
	OWNED(sink) fold = NULL;
	OWNED(session) session = NULL;

	TRY(ranker_create(top->shows_raw_frames ? DETAIL_RAW_FRAMES : 0, &top->ranker));
	TRY(ranker_set_owner(top->ranker, top->table.owner));
	TRY(quality_stage_create(&top->quality, ranker_sink(top->ranker), &counter));
	TRY(filter_stage_create(&top->filter, counter, &filter));
	TRY(process_filter_create(&top->filter, filter, &processes));
	if (!top->shows_raw_frames)
		TRY(fold_stage_create(processes, &fold));
	top->table.ranker = top->ranker;
	top->table.quality = &top->quality;
	take_screen(top);
	TRY(session_create(&top->sampling.options, &session));
	sampling_catch_signals();
	sampling_raise_priority();
	TRY(session_start(session, fold ?: processes));

	OWNED(error) failure = watch(top, session);

	/* Even after a failure, so that the command does not run on unseen. */
	release_screen(top);
	TRY(session_finish(session));
	TRY(take(failure));
	TRY(advance(top));
	TRY(print(top, false));
	cli_print_quality(&top->quality);
	*status = top->quits ? EXIT_SUCCESS : session_exit_status(session);
	return NULL;
}

static void top_deinit(struct top *top)
{
	top_table_deinit(&top->table);
	ranker_destroy(top->ranker);
	quality_deinit(&top->quality);
	filter_deinit(&top->filter);
	sampling_deinit(&top->sampling);
}

static int run(int argc, char **argv)
{
	CLEANUP(top_deinit)
	struct top top = { .interval = SECOND, .half_life = 5 * SECOND, .row_limit = 20 };
	struct error *error = sampling_parse_flags(&top.sampling, argc, argv);
	int status = EXIT_FAILURE;

	if (error)
		return command_usage_error(error);
	error = show(&top, &status);
	release_screen(&top);
	return error ? cli_exit_status(error) : status;
}

const struct command top_command = {
	.name = "top",
	.summary = "show the hottest functions as they run",
	.usage = "usage: mixprof top [FLAGS] [[--] CMD...]\n\n"
		 "Fills the terminal, with the keys on the last line. Elsewhere it repeats a plain "
		 "table.\n",
	.run = run,
	.flags = { selection_flags, sampling_flags, top_flags },
	.perf_flags = { perf_top_flags, perf_sampling_flags, perf_browser_flags },
	.runs_program = true,
};
