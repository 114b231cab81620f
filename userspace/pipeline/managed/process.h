/* One process whose runtime is read from its memory: its walker, and the frames named so far. */
#pragma once

#include "common/range_map.h"
#include "pipeline/managed/functions.h"
#include "runtimes/reader/reader.h"
#include "stream/event.h"

struct managed_process {
	const struct stack_reader *reader;
	struct function_table *functions;
	struct target *target; /* referenced */
	uint64_t image;        /* as in its samples; 0 until the first */
	uint64_t address;      /* of some of the runtime's own code */
	uint64_t retry_time;   /* while the runtime is starting; UINT64_MAX if it cannot be read */
	uint64_t first_open_time;
	uint64_t generated_time; /* of its first sample in generated code, until it has a walker */
	struct walker *walker;   /* NULL until the reader has opened it */
	uint32_t serial;         /* of the walker in the kernel, or 0 */
	enum managed_lack lack;  /* why it has no walker, or none in the kernel */
	bool frees_code;         /* some that was found has gone since */
	bool has_own_names;      /* a perf map or a jitdump has named some of its frames */

	uint64_t module_id;    /* of the function table's module that `known` is about */
	struct hash_map known; /* by frame: where in `addresses` its own are, and how many */
	u64_vector addresses;
	size_t memory;              /* taken from the target's share */
	struct hash_map type_names; /* by address, as last read */
	struct frame_names names;
	struct range_map code;   /* code_cache.c's */
	uint32_t executable;     /* its key, once executables.c has looked at it */
	uint32_t earlier_serial; /* of its parent's or its executable's, which served first */
	struct cursor kept;      /* borrowed from the sample at hand */

	_Alignas(uint64_t) char state[]; /* the reader's */
};

/* Takes over the reference to `target`, which may be NULL. NULL if memory ran out. */
struct managed_process *managed_process_create(const struct stack_reader *reader,
					       struct function_table *functions,
					       struct target *target, uint64_t address);
void managed_process_destroy(struct managed_process *process);

/* For one question to its reader, which no junk in the process can make slow to answer. */
struct memory managed_process_memory(const struct managed_process *process, struct cursor kept);

/* The name of a type that a probe has seen, or the empty string. It holds until the next call. */
const char *managed_process_type_name(struct managed_process *process, uint64_t type);

/* The file whose code lies at `address`. It holds until the symbolizer's next change. */
bool managed_find_image(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t address,
			struct runtime_image *image);

/*
 * Has the reader look at the runtime, unless it is too soon. Sets `walker` if that works. Before
 * the process's first sample, a failure is neither reported nor final.
 */
struct error *managed_process_open(struct managed_process *process, uint64_t time);
/* Does the same without looking, from another process's image, which this one has at `bias`. */
struct error *managed_process_inherit(struct managed_process *process, const struct walker *walker,
				      const void *state, uint64_t bias);

/* Call it before the frames of each sample, with the blocks that it has kept. */
struct error *managed_process_begin_stack(struct managed_process *process, struct cursor kept);
/* Whether an earlier sample has had this frame named. */
bool managed_process_knows_frame(struct managed_process *process,
				 const struct managed_frame *frame);
/* Appends the made-up addresses that a frame stands for. */
struct error *managed_process_add_frame(struct managed_process *process,
					const struct managed_frame *frame, u64_vector *out);
