/*
 * The one time-ordered stream that sources produce and sinks consume. An event, and all that it
 * points at, is borrowed for the length of the call that delivers it.
 */
#pragma once

#include "bpf/abi/probe.h"
#include "bpf/abi/walker.h"
#include "common/arch.h"
#include "stream/counter.h"
#include "stream/label.h"
#include "stream/stack.h"

#define LARGEST_MAX_STACK 4096 /* user frames */
#define DEFAULT_MAX_STACK LARGEST_MAX_STACK
#define UNKNOWN_CPU (-1)

/* What holds for a whole stream. Strings may be NULL. */
struct stream_info {
	const struct counter_info *counters;
	uint32_t counter_count;
	enum arch arch;
	const char *machine; /* uname -m */
	const char *hostname;
	const char *kernel_release;
	const char *const *command_line; /* the recorder's, ending in NULL */
	uint32_t cpu_count;
	/* One instant on both clocks, or zeros. Wall time is nanoseconds since 1970. */
	uint64_t anchor_time;
	uint64_t anchor_wall_time;
};

/* Why a stack stops short of its root. Recordings store these numbers. */
enum truncation {
	TRUNCATION_NONE = 0,
	TRUNCATION_DEPTH = 1,         /* deeper than --max-stack */
	TRUNCATION_COPY = 2,          /* the caller's frame lies outside the copied stack */
	TRUNCATION_NO_RULE = 3,       /* code with no usable unwind information */
	TRUNCATION_BAD_FRAME = 4,     /* a rule led to something that is not a caller */
	TRUNCATION_STALE = 5,         /* the code was replaced as the sample was taken */
	TRUNCATION_FRAME_POINTER = 6, /* the frame pointer chain ended before the root */
	TRUNCATION_ABI = 7,           /* a 32-bit process */
	TRUNCATION_OVERLOAD = 8,      /* the copy was shortened to keep up */
	TRUNCATION_MANAGED = 9,       /* a runtime's own frames could not be followed */
	TRUNCATION_ENTRY = 10,        /* the kernel had not yet saved the user's registers */
	TRUNCATION_COUNT,
};

#define STACK_COPY_REGISTERS 33

/* What is left to unwind of a user stack. It holds secrets, so it must never reach a file. */
struct stack_copy {
	/* By DWARF number. The pc is 16 on x86-64 and 32 on arm64. */
	uint64_t registers[STACK_COPY_REGISTERS];
	uint64_t known_registers; /* a bit for each */
	bool is_interrupted;      /* the pc is not a return address */
	uint64_t start;           /* the address of bytes[0] */
	const uint8_t *bytes;
	size_t size;
	/* For a thread of a Go program, else NULL. Part of its other stack follows `size` bytes. */
	const struct go_thread *go_thread;
	uint64_t other_start;
	size_t other_size;
	/* Set if the thread is still off the CPU, so that its memory is as it was. Else NULL. */
	const struct record_waiting *waiting;
};

/* Where a user frame lies in the stack. */
struct frame_position {
	uint64_t sp;
	uint64_t fp;
};

/* What a process's walker emitted, leaf first. */
struct managed_stack {
	const struct managed_frame *frames;
	uint32_t count;
	uint32_t serial;
	bool is_whole;
	const void *kept; /* blocks of the process's memory, as secret as a stack copy */
	uint32_t kept_size;
	/* As in struct record_managed. */
	uint32_t executable;
	uint64_t code_start;
	uint64_t bias;
};

enum sample_flag {
	SAMPLE_IN_KERNEL_MODE = 1 << 0,
	SAMPLE_EXACT_ADDRESS = 1 << 1, /* a precise event gave the first address */
	SAMPLE_GUESSED = 1 << 2,       /* part of the stack rests on unverified frame pointers */
	SAMPLE_UNWOUND_IN_KERNEL = 1 << 3,
	SAMPLE_AMBIGUOUS = 1 << 4,      /* some frame's symbol is ambiguous */
	SAMPLE_LACKS_MANAGED = 1 << 5,  /* it shows only the native frames of a runtime */
	SAMPLE_CONTINUES_WAIT = 1 << 6, /* see stream/wait.h */
	/* Recordings store the low 8 bits. This only passes from the BPF back end to its stages. */
	SAMPLE_IN_EXEC_OR_EXIT = 1 << 16,
	/* From the fold stage alone: an unnamed frame that it took out may be a collector. */
	SAMPLE_MAY_HIDE_GC = 1 << 17,
};

/* Why a sample has SAMPLE_LACKS_MANAGED. Recordings store these numbers, in 3 bits. */
enum managed_lack {
	LACK_NEW_PROCESS = 0, /* it was taken before its process had a walker */
	LACK_NO_BPF = 1,
	LACK_UNKNOWN_BUILD = 2,
	LACK_NO_ACCESS = 3,   /* to the process's memory */
	LACK_OVERLOAD = 4,    /* the table of walkers was full, or the allowance was used up */
	LACK_WALK_FAILED = 5, /* before its first frame */
	LACK_EXITED = 6,      /* before its runtime could be looked at */
	LACK_OTHER = 7,
	LACK_COUNT,
};

struct sample {
	uint32_t counter; /* an index into stream_info.counters */
	uint32_t flags;
	uint64_t period;
	uint64_t summed_count; /* in a file of sums, the samples that this one stands for; else 0 */
	/*
	 * For a group that is read together, what each of its counters counted since the last
	 * sample: periods[i] belongs to counter + i, and periods[0] equals `period`. Otherwise NULL
	 * and 0.
	 */
	const uint64_t *group_periods;
	uint32_t group_size;
	uint64_t
		data_address; /* for an allocation, what EVENT_FREE will say; 0 if none will come */
	uint64_t cgroup_id;   /* 0 if unknown */
	struct label_set labels;
	const void *raw; /* a trace event's fields */
	uint32_t raw_size;
	uint32_t branch_count;
	const struct perf_branch_entry *branches; /* the latest first */
	uint64_t weight;                          /* of a memory access: its latency in cycles */
	uint64_t data_source;                     /* as union perf_mem_data_src */
	enum runtime_id runtime;                  /* of its process */
	enum managed_lack lack;

	/* Leaf first, kernel before user. Return addresses have had 1 subtracted. */
	const uint64_t *addresses;
	uint32_t depth;
	uint32_t kernel_depth;
	uint32_t foreign_depth; /* the first addresses, which perf's file held with nothing
				   subtracted */
	enum truncation
		truncation; /* views show a [truncated] root; it is not among the addresses */
	const struct stack_copy *copy; /* continues the addresses; NULL after stack_fixup */
	/* For the first user frames, until the same stage. */
	const struct frame_position *positions;
	uint32_t position_count;
	const struct managed_stack *managed;       /* or NULL */
	const struct managed_stack *thread_labels; /* what its label walker emitted, or NULL */

	/* Set by the BPF back end for its own stages, else 0. */
	uint64_t address_space;   /* the key into the rule cache */
	uint32_t cached_depth;    /* the addresses that it found by itself */
	uint64_t precise_address; /* to replace the first address once the stack is unwound */
	const struct record_detail *detail; /* of a probe, followed by its text */
	/* For a wait. Its data address is the futex that it is on, if any. */
	const struct record_switch *switch_out;
	const struct record_switch *wake_up; /* or NULL */
	uint64_t compiled_address; /* the sampled pc, where a made-up frame has replaced it; else 0
				    */

	/* Set by the tracker. Names are never NULL after it, but `cgroup` may be. */
	const char *thread_name;
	const char *process_name;
	const char *cgroup;
	uint64_t image; /* changes when the pid execs or is reused, or may have in a gap */
	/*
	 * Set by the labeller, with the labels of known_labels.h, else NULL. It is the service that
	 * was worked out, even where --label has put another in `labels`.
	 */
	const char *service;
	/* Set by the namer. A filter may lower `depth` after it, and then the rest does not count.
	 */
	struct stack stack;
	const struct mapping *const *mappings; /* for each address; NULL in announced code */
	/* When live, and with branches: a copy whose addresses are their ends, the kernel's first.
	 */
	const struct sample *branch_ends;
};

static inline uint64_t sample_count(const struct sample *sample)
{
	return sample->summed_count ?: 1;
}

/* The site that was sampled. Without a stack, it is one with no module. */
static inline const struct site *sample_leaf(const struct sample *sample)
{
	return &sample->stack.sites->sites[sample->depth ? sample->stack.site_ids[0] : NO_SITE];
}

/* Recordings store these numbers. */
enum tally_kind {
	TALLY_LOST_IN_RING = 0,   /* samples that found their ring full */
	TALLY_LOST_IN_QUEUE = 1,  /* samples dropped because processing fell behind */
	TALLY_LOST_SIDE_BAND = 2, /* task and mapping records */
	TALLY_THROTTLED = 3,      /* times that the kernel paused an event */
	TALLY_SELECTED = 4,       /* BPF runs that passed the filter: delivered + lost */
	TALLY_LOST_RUNTIME = 5,   /* runtime events and methods that a runtime dropped */
	TALLY_TIME_ENABLED = 6,   /* nanoseconds; with the next, the extent of multiplexing */
	TALLY_TIME_RUNNING = 7,
	TALLY_LOST_UNWRITTEN = 8, /* samples that an earlier file of the agent failed to take */
	TALLY_COUNTED = 9, /* what a member of a group counted, whether or not a sample says so */
	TALLY_LOST_MALFORMED = 10, /* samples whose ring record could not be decoded */
	TALLY_LOST_BYPASSED = 11,  /* precise samples that the kernel did not show to BPF */
	TALLY_LEFT_OUT = 12, /* selected samples that the agent's configuration does not keep */
	TALLY_KIND_COUNT,
};

static inline bool tally_is_of_lost_samples(enum tally_kind kind)
{
	return kind == TALLY_LOST_IN_RING || kind == TALLY_LOST_IN_QUEUE ||
	       kind == TALLY_LOST_UNWRITTEN || kind == TALLY_LOST_MALFORMED ||
	       kind == TALLY_LOST_BYPASSED;
}

/* An increase in one of the counts that say how far a recording can be trusted. */
struct tally {
	enum tally_kind kind;
	uint32_t counter; /* where it concerns one, else 0 */
	uint64_t amount;
};

/* Recordings store these numbers, and readers pass on those that they do not know. */
enum runtime_event_kind {
	RUNTIME_GC = 0,  /* a pause; `value` is the oldest generation collected */
	RUNTIME_JIT = 1, /* a compilation; `name` is the method and `value` its code size */
	RUNTIME_THREAD_START = 2,
	RUNTIME_THREAD_END = 3,
	RUNTIME_THREAD_NAME = 4,
	RUNTIME_DOMAIN_LOAD = 5,
	RUNTIME_DOMAIN_UNLOAD = 6,
	RUNTIME_CONTEXT_LOAD = 7,
	RUNTIME_CONTEXT_UNLOAD = 8,
	RUNTIME_ASSEMBLY_LOAD = 9,
	RUNTIME_ASSEMBLY_UNLOAD = 10,
	RUNTIME_IMAGE_LOAD = 11,
	RUNTIME_IMAGE_UNLOAD = 12,
	RUNTIME_CLASS_LOAD = 13,
	RUNTIME_CLASS_UNLOAD = 14,
	RUNTIME_HEAP_SIZE = 15, /* `value` is bytes */
	RUNTIME_AOT_LOAD = 16,  /* as RUNTIME_JIT, for the first use of a precompiled method */
	RUNTIME_COUNTER = 17,   /* the present `value` of the runtime's own counter `name` */
	RUNTIME_LISTED =
		18,        /* a method or an image that a runtime had loaded at some earlier time */
	RUNTIME_CODE = 19, /* the detail is the machine code at the address `value` */
	RUNTIME_COMPILED_SAMPLE = 20, /* `value` is the next sample's pc; a code_extent */
	RUNTIME_SESSION = 21,         /* mixprof has asked the runtime for its events */
	RUNTIME_EVENT_KIND_COUNT,
};

#define RUNTIME_DETAIL_LIMIT 16384

struct code_extent {
	uint64_t start;
	uint64_t size;
};

/* Something that a managed runtime did. The event's time is when it ended. */
struct runtime_event {
	uint32_t kind;
	uint64_t duration;
	uint64_t value;
	const char *name;   /* never NULL */
	const void *detail; /* the runtime's own description */
	uint32_t detail_size;
};

enum event_kind {
	EVENT_SAMPLE,
	EVENT_FORK, /* a new thread, or a new process when pid differs from parent_pid */
	EVENT_NAME, /* a thread's name, which an exec also sets */
	EVENT_EXIT, /* of one thread */
	EVENT_MAPPING,
	EVENT_CODE_LOAD,
	EVENT_CODE_UNLOAD,
	EVENT_LATE_NAME, /* made by the tracker: names a site of earlier samples */
	EVENT_TRAITS,
	EVENT_CGROUP, /* the path for an id that samples carry */
	EVENT_RUNTIME,
	EVENT_TALLY,
	EVENT_NOTICE, /* a line for the quality summary: a shortfall, its cause and its remedy */
	EVENT_ROUND,  /* the stream has reached this time; comes several times a second when live */
	/* Task and mapping records from its time to `gap_end` may be lost. Comes early, to
	 * proc_scan. */
	EVENT_GAP,
	EVENT_FREE,   /* a sampled allocation was freed or collected */
	EVENT_SWITCH, /* a waiting thread is woken or runs again; it ends at the off_cpu stage */
};

struct event {
	enum event_kind kind;
	int pid;
	int tid;
	int cpu;
	/*
	 * Never decreases between the events of one process, except that runtimes may report code
	 * and runtime events from before the stream's present.
	 */
	uint64_t time;
	union {
		struct sample sample;
		struct {
			int parent_pid;
			int parent_tid;
		} fork;
		struct {
			const char *text;
			bool is_exec;
			bool is_rescan;  /* the process is described afresh, from /proc */
			bool keeps_code; /* and is known to run the same program */
		} name;
		struct mapping_info mapping;
		struct code_info code;
		struct {
			uint64_t start;
			uint64_t size; /* 0 for the one method at `start` */
		} unload;
		const struct site *late_name; /* a named copy; see site_awaits_name() */
		struct process_traits traits;
		struct {
			uint64_t id;
			const char *path;
		} cgroup;
		struct runtime_event runtime;
		struct tally tally;
		const char *notice;
		uint64_t gap_end;
		uint64_t freed_address;
		const struct record_switch *switch_step;
	};
};
