/*
 * Writes a stream as a perf.data that stock perf reads, and that holds its own names. It comes
 * after the namer, and writes each mapping, name and symbol just before the first sample that needs
 * it. So a writer may join a stream at any point, and any prefix of its file stands alone. It
 * flushes, and updates the header, at least once a second of EVENT_ROUND time.
 *
 * A thread of its own compresses and writes. A failure there comes back from the next round, or
 * from finish(), which waits until all is written.
 */
#pragma once

#include "common/file.h"
#include "common/log.h"
#include "stream/sink.h"

struct perf_data_writer_options {
	const struct logger *logger;
	int fd;                /* borrowed; empty and open for writing */
	const char *path;      /* for messages */
	bool is_pipe;          /* write perf's pipe mode, which never seeks */
	int compression_level; /* zstd's, or 0 for none */
	/* Where stock perf will look for generated symbol files, or NULL to write none. */
	const char *build_id_cache;
	const struct file_owner *cache_owner; /* act as this user in the cache, or NULL */
};

struct error *perf_data_writer_create(const struct perf_data_writer_options *options,
				      struct sink **out);
/* What has reached the file so far. After an error or finish(), these are final. */
uint64_t perf_data_writer_size(const struct sink *writer);
uint64_t perf_data_writer_samples(const struct sink *writer);
