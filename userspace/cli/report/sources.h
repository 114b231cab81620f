/* Which files a report reads, and which labels it needs that they may lack. */
#pragma once

#include "cli/report/report.h"
#include "store/recordings.h"

/* Whether it is a folder of recordings, rather than one recording. */
bool report_is_folder(const char *path);
/*
 * The files and folders that `path` stands for, each once: the other inputs too if it is the
 * request's and there is a folder among them, and the subfolders of a folder of hosts.
 */
struct error *report_list_sources(const struct report_request *request, const char *path,
				  path_vector *sources);
/*
 * The recordings of all the sources that may match, a source's together. If only --service rules
 * them all out, one is kept, so that the report is empty as for any other filter.
 */
struct error *report_list_files(const struct report_request *request, const path_vector *sources,
				path_vector *files);

/* Whether the request shows or chooses by a label of known_labels.h other than the host. */
bool report_needs_services(const struct report_request *request);
bool report_uses_label(const struct report_request *request, const char *key);
/* For several hosts: adds the key `host` to a table of processes or threads, whose ids recur. */
struct error *report_tell_hosts_apart(struct report_request *request);
