/* Loads the BPF sampler, and connects it to rings, counters and the scheduler. */
#pragma once

#include "bpf/abi/rule_cache.h"
#include "bpf/abi/sampler.h"
#include "sampler/plan.h"

struct program;

/* Loads and attaches all but the overflow handler. The error says why this machine cannot. */
struct error *program_create(const struct plan *plan, struct program **out);
void program_destroy(struct program *program);
DEFINE_OWNED(program)

struct error *program_add_ring(struct program *program, int cpu, int ring_fd);
/* Lets the program read a counter of a group. `counter` is its index in the plan. */
struct error *program_add_read_counter(struct program *program, int cpu, uint32_t counter, int fd);
/* Handles the overflows of the perf event `fd` until `link_fd` is closed. */
struct error *program_attach(struct program *program, uint32_t counter, int fd, int *link_fd);
/* The same for a uprobe. */
struct error *program_attach_probe(struct program *program, enum probe_action action, int fd,
				   int *link_fd);
/* The same for a tracepoint, or with `probe` for a probe that the user chose. */
struct error *program_attach_trace(struct program *program, enum probe_kind probe, uint64_t cookie,
				   int fd, int *link_fd);
struct error *program_set_trace_site(struct program *program, uint32_t index,
				     const struct trace_site *site);
/*
 * Opens a list of the selected threads that have not run since the scheduler hook began to report.
 * It is made as it is read, one struct record_waiting at a time.
 */
struct error *program_list_waiting(struct program *program, int *fd);
/* Whether its filter of tasks passes this one now. */
bool program_selects(const struct program *program, int pid, int tid);
/* Whether the scheduler hook and the probes report on this CPU. */
void program_set_sampling(struct program *program, int cpu, bool is_sampling);
/* Any thread may call this. */
void program_limit_copies(struct program *program, uint32_t limit);

/* Totals over all CPUs. */
void program_read_counts(const struct program *program, uint64_t *selected, uint64_t *lost);
/* What a counter of a group has counted while selected tasks ran. */
uint64_t program_counted(const struct program *program, uint32_t counter);
struct rule_store *program_rules(struct program *program);
struct walker_store *program_walkers(struct program *program);
/* NULL unless the options allow it. */
struct sampler_skipped *program_skipped(struct program *program);
