/*
 * Gets method names and runtime events out of managed runtimes.
 *
 * The runtimes stage comes before the tracker. It watches mappings to learn
 * which process runs what, follows jitdumps, perf maps and diagnostic channels, and inserts each
 * code and runtime event ahead of the first event of that process that is not older. That work is
 * charged to the targets' shared allowance, and no trouble with a process ends the run. Its
 * finish() delivers late names, detaches, and removes the files that mixprof caused.
 */
#pragma once

#include "common/file.h"
#include "runtimes/runtime_process.h"
#include "stream/sink.h"

struct runtimes;

struct error *runtimes_create(const struct runtimes_options *options, struct sink *next,
			      struct runtimes **out);
void runtimes_destroy(struct runtimes *runtimes);
DEFINE_OWNED(runtimes)

/* Says what a live recording samples, before any launch. `counters` is borrowed. */
void runtimes_use_counters(struct runtimes *runtimes, const struct counter_info *counters,
			   uint32_t count, bool has_probes);
/* Its options, and its launch, which is empty until runtimes_launch_environment(). */
const struct runtime_context *runtimes_context(const struct runtimes *runtimes);

/* Owned by `runtimes`. */
struct sink *runtimes_stage(struct runtimes *runtimes);

/* The time that a live stream should not pass yet, as names are on their way, or UINT64_MAX. */
uint64_t runtimes_horizon(struct runtimes *runtimes);

/*
 * The environment in which to launch the command: `base` plus the settings that launch_policy.h
 * calls for, with the user's own kept. `user` is who the command will run as, or NULL. The result
 * ends in NULL and is owned by `runtimes`.
 */
struct error *runtimes_launch_environment(struct runtimes *runtimes, char *const *base,
					  const struct file_owner *user,
					  enum reading_ability ability, char *const **out);
/* After that, the command, with any options that its environment could not carry. */
char *const *runtimes_launch_command(const struct runtimes *runtimes);
/* Says which process will exec that command. */
void runtimes_note_command(struct runtimes *runtimes, int pid);
