/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A walker lists the frames of a runtime that the native stack does not show. They are gone by the
 * time user space sees a sample, so it runs in the kernel.
 *
 * A walker is data: a short list of loads, sums and jumps, with the offsets of one build of one
 * runtime in it. The BPF program holds only the machine that runs such lists. So it is verified
 * once, and loads as fast whichever runtimes there are.
 */
#pragma once

#include <linux/types.h>

#define WALKER_OPERATIONS 512
#define WALKER_PROGRAMS 64
#define WALKER_PARAMETERS 7
#define WALKER_BUCKETS 1024
#define WALKER_WAYS 4
#define WALKER_STEPS 65536        /* for one sample */
#define WALKER_FRAMES 1024        /* that it may emit */
#define WALKER_NATIVE_FRAMES 2048 /* whose positions are kept */
#define WALKER_HASHED_WORDS 16
#define WALKER_HASHED_BYTES (WALKER_HASHED_WORDS * sizeof(__u64))
#define WALKER_KEPT_BLOCK 2048  /* the most bytes that one operation keeps */
#define WALKER_KEPT_SPACE 32768 /* and one sample */
#define WALKER_SEEN_FRAMES 32768
/* Marks a key that stands for all of one user's processes of one executable, and not for a pid. */
#define WALKER_EXECUTABLE_KEY (1U << 31)
/*
 * Added to a pid, the key of a second walker, which emits the labels of the sampled thread. Alone,
 * that of the one for a process that user space has yet to look at.
 */
#define WALKER_LABELS_KEY (1U << 30)

/* Those with no meaning here start as 0. */
enum walker_register {
	WALKER_ZERO, /* writes to it are lost */
	/* The fields of the next frame that is emitted. */
	WALKER_METHOD,
	WALKER_POSITION,
	WALKER_CHECK,
	WALKER_ANCHOR,
	WALKER_THREAD_POINTER,
	/* The interrupted frame, until WALK_NEXT_NATIVE sets them. */
	WALKER_PC,
	WALKER_SP,
	WALKER_FP,
	WALKER_NATIVE_COUNT, /* how many frames that has given, so 1 at the leaf */
	WALKER_HAS_COPY,     /* user space will unwind more native frames than those */
	/* Then the first frame that the kernel had no rule for, as NEXT_NATIVE would give it. */
	WALKER_COPY_PC,
	WALKER_COPY_SP,
	WALKER_COPY_FP,
	WALKER_BIAS, /* of the runtime's image: its addresses, less their link-time values */
	/* For a label walker whose first parameter is not 0: the runtime.g at work, if any. */
	WALKER_GOROUTINE,
	/* Shared helpers overwrite these. */
	WALKER_SCRATCH,
	WALKER_OTHER_SCRATCH,
	WALKER_FIRST_FREE,
	WALKER_REGISTERS = 64,
	WALKER_FIRST_PARAMETER = WALKER_REGISTERS - WALKER_PARAMETERS,
};

/* An operation's operand is its register `b` plus its constant. */
enum walker_code {
	WALK_FAIL,
	WALK_DONE,
	WALK_LOAD, /* out = `a` bytes at the operand; if they are unreadable, jumps */
	WALK_ADD,  /* out = a + operand, and so on */
	WALK_SUBTRACT,
	WALK_MULTIPLY,
	WALK_AND,
	WALK_XOR,
	WALK_SHIFT_RIGHT,
	WALK_IF_EQUAL, /* jumps if a == operand */
	WALK_IF_NOT_EQUAL,
	WALK_IF_BELOW,
	WALK_EMIT,        /* a frame, with the operand as its flags */
	WALK_NEXT_NATIVE, /* the next native frame from the leaf; if there is none, jumps */
	WALK_REGISTER,    /* out = the interrupted thread's register, by its index in pt_regs */
	WALK_HASH, /* mixes `a` bytes at the operand into out; if they are unreadable, jumps */
	/*
	 * A frame is named later, when its code may be freed and its process gone. So the first
	 * sample that has it carries the bytes that its name will be read from.
	 */
	WALK_IF_SEEN, /* jumps unless this method, check and position are new in this process */
	WALK_KEEP, /* copies `a` bytes at the operand into the sample, as far as they are readable
		    */
};

struct walker_operation {
	__u8 code;
	__u8 out;
	__u8 a;
	__u8 b;
	__u32 jump; /* an index in the program */
	__u64 constant;
};

/*
 * A call is the run of frames that one native frame holds, such as one entry to an evaluator. Its
 * outermost frame ends it, and has its anchor.
 */
enum managed_flag {
	MANAGED_ENDS_CALL = 1 << 0,
	MANAGED_IS_MARKER = 1 << 1, /* it ends a call, and is not shown */
	MANAGED_REPLACES = 1 << 2,  /* the call is shown instead of its native frame */
	MANAGED_FIRST_OWN_FLAG = 1 << 8,
};

/* Only the runtime's reader knows what the first three mean. Together they decide the name. */
struct managed_frame {
	__u64 method;
	__u64 check; /* tells the method from a later one at the same address */
	__u32 position;
	__u32 flags;
	__u64 anchor; /* a stack address inside the call's native frame, or 0 if none is known */
};

/* Followed by the bytes, padded to a whole word. */
struct kept_block {
	__u64 address;
	__u64 size;
};

struct walker_process {
	__u32 serial; /* of this use of the slot, which each sample repeats */
	__u32 program;
	/* Under an executable's key, WALKER_BIAS starts as this plus the address of its code. */
	__u64 bias;
	__u64 parameters[WALKER_PARAMETERS];
};

/* User space writes it while BPF reads. A torn slot gives a sample with another's serial. */
struct walker_table {
	__u32 keys[WALKER_BUCKETS][WALKER_WAYS]; /* pids, and executables' keys */
	struct walker_process processes[WALKER_BUCKETS][WALKER_WAYS];
	struct walker_operation programs[WALKER_PROGRAMS][WALKER_OPERATIONS];
	__u32 seen[WALKER_SEEN_FRAMES]; /* hashes, which only BPF writes */
};

static inline __u64 walker_mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

/* What WALK_HASH computes, from bytes that are padded with zeros. */
static inline __u64 walker_hash(__u64 hash, const __u64 words[WALKER_HASHED_WORDS])
{
	for (int i = 0; i < WALKER_HASHED_WORDS; i++)
		hash = walker_mix(hash, words[i]);
	return hash;
}
