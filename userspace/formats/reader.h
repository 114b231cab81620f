/* What every reader of a file format is given, and must provide. */
#pragma once

#include "profile/heap/graph.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

#define READER_MAGIC_SIZE 32

struct reader_input {
	const struct logger *logger;
	const char *path; /* for messages */
	int fd;           /* borrowed; positioned just after `head` */
	uint64_t size;    /* 0 if it is a pipe */
	/* The first bytes, which were read to tell the format. Fewer only in a shorter file. */
	uint8_t head[READER_MAGIC_SIZE];
	size_t head_size;
	struct symbolizer *symbolizer; /* to define the modules and symbols that the file carries */
	bool wants_inlines;            /* as frames, where the file itself lists them */
	/* May be NULL. Called now and then with the bytes read so far. */
	void (*progress)(void *context, uint64_t done, uint64_t size);
	void *progress_context;
	/* Set by the reader before begin(): the file names its own JIT code, so seek no maps. */
	bool has_own_names;
};

/* Which of a file's heap snapshots to read. */
struct heap_choice {
	uint32_t wanted; /* counted from 1, or 0 for the last */
	uint32_t count;  /* of those that have begun so far */
};

static inline bool heap_choice_is_current(const struct heap_choice *choice)
{
	return !choice->wanted || choice->wanted == choice->count;
}

/* Counts one that begins, and returns whether to gather it in place of any earlier one. */
static inline bool heap_choice_takes_next(struct heap_choice *choice)
{
	choice->count++;
	return heap_choice_is_current(choice);
}

static inline bool heap_choice_was_met(const struct heap_choice *choice)
{
	return choice->count >= max_u64(choice->wanted, 1);
}

struct reader {
	const char *name;
	bool (*recognizes)(const uint8_t *head, size_t size);
	/* May be NULL. If it says so, a pipe is first copied to a temporary file. */
	bool (*needs_seeking)(const uint8_t *head, size_t size);
	/*
	 * May be NULL. Sends the whole file to `sink`, from begin() to finish(). Damage after the
	 * header is a warning that names the offset, and what is whole is still delivered.
	 */
	struct error *(*read)(struct reader_input *input, struct sink *sink);
	/* May be NULL. Damage is an error, or else the graph's shortfall. Errors leave out the
	 * path. */
	struct error *(*read_heap)(struct reader_input *input, struct heap_choice *choice,
				   struct heap_graph *graph);
};

extern const struct reader perf_data_reader;
extern const struct reader nettrace_reader;
extern const struct reader mlpd_reader;
extern const struct reader gcdump_reader;
extern const struct reader pprof_reader;
extern const struct reader folded_reader;

/*
 * Opens `path`, or standard input for "-", and tells its format, looking through gzip. Fills in the
 * path, descriptor, size and head of `input`. The caller closes the descriptor unless it is -1,
 * also after a failure.
 */
struct error *reader_open(const char *path, struct reader_input *input,
			  const struct reader **reader);
/* Passes the whole input to `feed` in pieces, and shows the progress. */
struct error *reader_feed(struct reader_input *input,
			  struct error *(*feed)(void *context, const void *bytes, size_t size),
			  void *context);
