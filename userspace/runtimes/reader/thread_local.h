/*
 * Writes the walker operations that fetch the sampled thread's value of a pthread key or of a
 * thread-local variable. They look up module ids and offsets as they run, so they hold for every
 * process with the same image and C library. They jump to DONE if the thread has no such storage.
 */
#pragma once

#include "runtimes/reader/c_library.h"
#include "runtimes/reader/image.h"
#include "runtimes/reader/walker.h"
#include "target/memory.h"

enum thread_local_model {
	LOCAL_EXEC,   /* `offset` is from the thread pointer */
	INITIAL_EXEC, /* the slot holds an offset from the thread pointer */
	DYNAMIC,      /* the slot holds a module id, and `offset` is in that module's block */
	DESCRIPTOR,   /* the slot is a TLS descriptor */
	DYNAMIC_PAIR, /* the slot holds a module id, and the next an offset in that module's block
		       */
};

struct thread_local
{
	enum thread_local_model model;
	uint64_t slot;   /* a link-time address in the global offset table */
	uint64_t offset; /* to add to what the slot leads to */
};

bool thread_local_from_export(const struct runtime_image *image, const char *name,
			      struct thread_local *out);
/*
 * The variable that the image means by a name, whichever file the loader finds it in. An executable
 * need not export it while it has its full symbol table.
 */
bool thread_local_from_name(const struct runtime_image *image, const char *name,
			    struct thread_local *out);
/* The first of the image's own that an exported function reads or writes. */
bool thread_local_from_function(const struct runtime_image *image, const char *function,
				struct thread_local *out);

/* Leaves the address of a global variable in a register. False if the image exports none. */
bool walker_load_export_address(struct walker *walker, const struct runtime_image *image,
				const char *name, uint8_t to);
static inline bool thread_local_needs_c_library(const struct thread_local *variable)
{
	return variable->model > INITIAL_EXEC;
}

/* Where to jump if the thread has no such storage, and if a load fails. */
struct thread_local_exits {
	uint32_t absent;
	uint32_t unreadable;
};

/* Leaves the variable's address, less its `offset`, in a register. */
void walker_locate_thread_local(struct walker *walker, const struct c_library *library,
				const struct thread_local *variable, uint8_t to,
				struct thread_local_exits exits);
/* Leaves the variable's first 8 bytes in a register. */
struct target_error *walker_load_thread_local(struct walker *walker, struct memory *memory,
					      const struct thread_local *variable, uint8_t to);
/* Replaces the key in a register with its value. */
struct target_error *walker_load_pthread_key(struct walker *walker, struct memory *memory,
					     uint8_t key);
