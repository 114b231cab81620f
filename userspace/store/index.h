/*
 * A copy of each closed recording's contents, in one file, so that a query opens no recording that
 * cannot match. It is only a cache: an entry that is missing, damaged or for a file of another size
 * has the reader look at the recording itself.
 */
#pragma once

#include "store/contents.h"
#include "store/folder.h"

#define INDEX_NAME ".mixprof-index"

/* Set `folder`, and `fd` to -1. A failure to write costs only speed, so none is reported. */
struct index_writer {
	const struct folder *folder;
	int fd;
	uint64_t size;
	uint64_t tidy_size; /* just after it was last written anew */
};

void index_writer_deinit(struct index_writer *writer);
/*
 * Writes it anew without deleted recordings, at first and whenever it has doubled. No other file of
 * the folder may be unfinished.
 */
void index_tidy(struct index_writer *writer);
void index_add(struct index_writer *writer, const char name[FILE_NAME_SIZE],
	       const struct buffer *contents);

/* A zeroed index is empty. */
struct index {
	struct buffer bytes;
	struct hash_map by_name; /* offsets in `bytes` */
};

void index_deinit(struct index *index);
/* Leaves it empty if the folder has none that can be read. */
struct error *index_load(struct index *index, const char *folder);
bool index_find(const struct index *index, const char *name, uint64_t file_size,
		struct stored_contents *out);
