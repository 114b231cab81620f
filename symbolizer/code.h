/* What the symbolizer is told about code, and what it answers with. */
#pragma once

#include "common/macros.h"

#define BUILD_ID_MAX 20
/* What the kernel adds to the path of a mapped file that has been unlinked. */
#define DELETED_SUFFIX " (deleted)"

struct build_id {
	uint8_t size; /* 0 when there is none */
	uint8_t bytes[BUILD_ID_MAX];
};

enum module_kind {
	MODULE_NATIVE,
	MODULE_KERNEL, /* the kernel, its modules and its BPF programs */
	MODULE_JIT,    /* managed code, compiled at run time or ahead of it */
};

/* Why an address has no name. Recordings store these numbers. */
enum unnamed_cause {
	UNNAMED_STRIPPED = 0,      /* the file has no symbol there */
	UNNAMED_FILE_MISSING = 1,  /* the file that ran cannot be read, or has been replaced */
	UNNAMED_JIT = 2,           /* no runtime announced code there */
	UNNAMED_KERNEL_HIDDEN = 3, /* kptr_restrict, or another machine's kernel */
	UNNAMED_UNMAPPED = 4,      /* no known mapping holds the address */
	UNNAMED_CAUSE_COUNT,
};

/*
 * A file of code, the kernel, or the JIT code of one process. A module counts in offsets: file
 * offsets for a file, and plain addresses for the kernel and for live JIT code.
 */
struct module {
	uint64_t id; /* never reused by its symbolizer, and never 0 */
	enum module_kind kind;
	const char *path; /* as the target sees it; "[kernel.kallsyms]", "[vdso]", "[jit]" */
	struct build_id build_id;
	enum unnamed_cause unnamed_cause; /* settled by the first lookup in the module */
	bool has_unusual_names; /* likewise: some come from a table that few other tools read */
};

/* The source line that starts `offset` bytes into a JIT method. Sorted by offset. */
struct code_line {
	uint32_t offset;
	uint32_t line;
	const char *file;
};

struct symbol {
	uint64_t id; /* never reused by its symbolizer, and never 0 */
	uint64_t offset;
	uint64_t size;
	const char *name;    /* demangled */
	const char *variant; /* a JIT tier such as "Tier1", or NULL */
	const struct code_line *lines;
	uint32_t line_count;
};

/* An executable mapping, as the kernel reports it. */
struct mapping_info {
	uint64_t start;
	uint64_t size;
	uint64_t offset;
	const char *path;
	struct build_id build_id;
	uint32_t device_major;
	uint32_t device_minor;
	uint64_t inode;
	struct module *module; /* set by a reader that defined the module itself, else NULL */
};

struct mapping {
	uint64_t id; /* changes whenever the range or its contents do; never 0 */
	uint64_t start;
	uint64_t end;
	uint64_t offset; /* the module offset of `start` */
	struct module *module;
};

/* How to find the caller of a piece of JIT code. */
enum code_frame {
	CODE_FRAME_ANALYZE, /* decode its instructions, starting at the first */
	CODE_FRAME_POINTER, /* the runtime promises a frame pointer in its body */
	CODE_FRAME_STUBS,   /* a block of stubs, each with an entry point of its own */
	/* Like the first, but a later tier may take over its frame and its frame pointer. */
	CODE_FRAME_REPLACEABLE,
};

/* A method or stub that a runtime announced. */
struct code_info {
	uint64_t start;
	uint64_t size;
	const char *name;
	const char *variant;
	enum code_frame frame;
	const void *bytes; /* `size` bytes of machine code, or NULL to read them from the process */
	const void *unwind_data; /* a jitdump's .eh_frame then .eh_frame_hdr, or NULL */
	uint32_t unwind_size;
	uint32_t unwind_header_size;
	const struct code_line *lines;
	uint32_t line_count;
	/* A perf map has no times: the code appeared between its event's time and this. Else 0. */
	uint64_t latest_time;
	bool is_late; /* the code may have run before it was announced */
};

enum frame_pointer_use {
	FRAME_POINTERS_UNKNOWN,
	FRAME_POINTERS_KEPT,
	FRAME_POINTERS_OMITTED,
	FRAME_POINTERS_IN_METHODS, /* most announced methods keep one, and no other code does */
};

/* What is known about the runtime in a process. */
struct process_traits {
	const char *runtime;                   /* a static string such as "mono", or NULL */
	enum frame_pointer_use frame_pointers; /* in JIT code that nobody announced */
};

/* A resolved address. Its pointers hold until the symbolizer is next told of a change. */
struct frame {
	uint64_t address;
	uint64_t offset;
	const struct mapping *mapping; /* NULL if nothing is mapped there */
	const struct module *module;   /* for announced code the JIT module, even inside a file */
	const struct symbol *symbol;   /* NULL if unnamed */
	bool is_ambiguous;             /* an untimed map gave this address more than one name */
};

struct source_frame {
	const char *function; /* NULL for the outermost, which is the frame's own symbol */
	const char *file;     /* NULL if unknown */
	uint32_t line;
};
