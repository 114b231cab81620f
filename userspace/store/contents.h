/*
 * Which times and services a closed recording holds, so that a query need not read it. The agent
 * puts these bytes at the end of the file, where perf never looks, and in the folder's index.
 * docs/recordings.md has the layout.
 */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/hash_map.h"

#define CONTENTS_MAX_SERVICES 4096 /* with more, it may hold any */
#define CONTENTS_MAX_SIZE (4 * CONTENTS_MAX_SERVICES + 48)

/* A zeroed struct is empty. */
struct contents {
	uint64_t first_time; /* wall time */
	uint64_t last_time;
	struct hash_map services; /* the keys are their hashes */
	bool has_more_services;
};

void contents_deinit(struct contents *contents);
void contents_add_time(struct contents *contents, uint64_t wall_time);
void contents_add_service(struct contents *contents, const char *service);
/* Appends the bytes for a recording that has `size` bytes without them. */
void contents_encode(const struct contents *contents, uint64_t size, struct buffer *out);

/* What contents_encode() wrote. It points into those bytes. */
struct stored_contents {
	uint64_t first_time;
	uint64_t last_time;
	struct cursor services;
	bool has_more_services;
};

/* False unless the bytes are whole, and belong to a file of `file_size` bytes. */
bool contents_decode(const void *bytes, size_t size, uint64_t file_size,
		     struct stored_contents *out);
/* The same for the end of a file, which it reads into `storage`. */
bool contents_read(const char *path, struct buffer *storage, struct stored_contents *out);
bool contents_may_have_service(const struct stored_contents *contents, const char *service);
