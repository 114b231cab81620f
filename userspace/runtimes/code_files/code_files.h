/*
 * The jitdump and the perf map of one process, as two sources of code. Where a process has both,
 * the jitdump wins, as it has times, and the map only fills its gaps.
 */
#pragma once

#include "runtimes/code_source.h"
#include "runtimes/runtime_process.h"

struct code_files;

/* Borrows `process`, and keeps its jitdump_path, has_perf_map and files_memory up to date. */
struct error *code_files_create(struct runtime_process *process, struct code_files **out);
void code_files_destroy(struct code_files *files);

/* Both belong to `files`. Refresh the jitdump first. */
struct code_source *code_files_jitdump(struct code_files *files);
struct code_source *code_files_perf_map(struct code_files *files);

/* A runtime announces its jitdump by mapping it. */
bool mapping_is_jitdump_marker(const struct mapping_info *mapping);
/* Opens that jitdump at once, since it may soon be unlinked. */
void code_files_take_marker(struct code_files *files, const struct event *marker);
/* Says what could not be used. For when nothing more will be read. */
void code_files_report(struct code_files *files);
