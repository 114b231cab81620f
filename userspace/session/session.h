/*
 * A live profiling run. It connects the sampler, runtimes, unwinder and symbolizer, so that
 * its sink sees whole, named samples. One thread calls all of these.
 *
 *	session_create()
 *	session_start()
 *	while (!session_is_over())
 *		session_poll()
 *	session_finish()
 */
#pragma once

#include "common/file.h"
#include "pipeline/services/chooser.h"
#include "sampler/options.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

struct session;

struct session_options {
	struct sampler_options sampler;
	/* If not NULL, run this and end with it. It is also the default selection. */
	char *const *command;
	bool is_machine_wide;
	const char *user;
	bool keeps_environment;          /* do not load hooks into the command */
	uint32_t injected_runtimes;      /* as in struct runtimes_options */
	bool prints_to_stderr;           /* send the command's standard output there */
	bool avoids_terminal;            /* the command gets /dev/null in place of a terminal */
	bool attaches;                   /* even to processes that were not selected by id */
	const char *const *attach_limit; /* see attach_limit.h */
	bool wants_lines;
	bool keeps_code; /* of the JIT methods that are sampled */
	const char *nettrace_path;
	const struct file_owner *sudo_user; /* gets the files that the session makes; or NULL */
	struct buffer labels;               /* a label set for every sample */
	struct service_options services;    /* the session adds the rest */
	uint64_t delay;
	uint64_t duration;    /* after the delay; 0 for no limit */
	size_t memory_budget; /* the symbolizer's */
	const char *build_id_cache;
	bool saves_kallsyms;                  /* in that cache, for later runs and for perf */
	const struct file_owner *cache_owner; /* act as this user there, or NULL */
	const char *const *command_line;      /* to store in the recording */
	/*
	 * Splits the processes among this many threads, or with 0 and `may_shard` among as many as
	 * the rate needs. See pipeline/router.h for what the sink must then allow. A split session
	 * takes no policy, and its symbolizer and its limit on memory are the first shard's alone.
	 */
	uint32_t shard_count;
	bool may_shard;
};

/* Whether the command is all that is sampled. */
static inline bool session_selects_command(const struct session_options *options)
{
	const struct selection *selection = &options->sampler.selection;

	return options->command && !options->is_machine_wide && !selection->pids.count &&
	       !selection->tids.count && !selection->cgroup && !selection->cpus.count;
}

/*
 * Whatever can fail does so here, before the command starts. What `options` points at is
 * borrowed.
 */
struct error *session_create(const struct session_options *options, struct session **out);
/* A command that is still running runs on. */
void session_destroy(struct session *session);
DEFINE_OWNED(session)

/* Begins `sink`, which is borrowed, and lets the command go. */
struct error *session_start(struct session *session, struct sink *sink);
/* Waits for a round, or a signal, and delivers it. A round comes every 250 ms or sooner. */
struct error *session_poll(struct session *session);
/*
 * For a caller with a poll() of its own: wait until this descriptor is readable or this many
 * milliseconds have passed, and then deliver, which does not wait.
 */
int session_fd(const struct session *session);
int session_timeout(const struct session *session);
struct error *session_deliver(struct session *session);
/* Whether the command or the selected tasks have exited, or the duration has passed. */
bool session_is_over(struct session *session);
/* Stops sampling, ends a command that is still running, delivers the rest and finishes the sink. */
struct error *session_finish(struct session *session);
/* It waits for session_start(). 0 if there is none. */
int session_command_pid(const struct session *session);
/* The command's, or 0 if there is none or the duration ended it. */
int session_exit_status(const struct session *session);

struct symbolizer *session_symbolizer(struct session *session);
/* Caps the memory that all work on behalf of targets may hold together. */
void session_limit_target_memory(struct session *session, size_t size);
/* Divides the sampling rate. Periods grow to match. */
void session_slow_down(struct session *session, uint32_t divisor);
const struct counter_info *session_counters(const struct session *session, uint32_t *count);
/*
 * Says what to sample of each service from now on. The first call comes before the start. The
 * policy is borrowed, and so is the one before it until the stream has reached the present.
 */
struct error *session_set_policy(struct session *session, const struct service_policy *policy);
size_t session_queued_bytes(const struct session *session);
