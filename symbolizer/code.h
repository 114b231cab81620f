/* What the symbolizer is told about code, and what it answers with. */
#pragma once

#include "common/macros.h"
#include "symbolizer/runtime.h"

/* The process that kernel mappings and kernel code belong to. */
#define KERNEL_PID (-1)

#define BUILD_ID_MAX 20
/* What the kernel adds to the path of a mapped file that has been unlinked. */
#define DELETED_SUFFIX " (deleted)"
/* An empty section in the symbol files that mixprof writes into the build-id cache. */
#define GENERATED_FILE_MARK ".mixprof"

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
	UNNAMED_NOT_READ = 5,      /* its file system did not answer, or descriptors ran out */
	UNNAMED_FREED = 6,         /* the runtime's own description was gone when it was read */
	UNNAMED_CAUSE_COUNT,
};

/*
 * A file of code, the kernel, or JIT code. A module counts in offsets: file
 * offsets for a file, and plain addresses for the kernel and for live JIT code.
 */
struct module {
	uint64_t id; /* never reused by its symbolizer, and never 0 */
	enum module_kind kind;
	const char *path; /* as the target sees it; "[kernel.kallsyms]", "[vdso]", "[jit]" */
	struct build_id build_id;
	enum unnamed_cause unnamed_cause; /* known once the module has a site */
	bool has_unusual_names; /* likewise: some names come from a table that few other tools read
				 */
	/* The rest is known likewise, and only when live. */
	uint64_t inode;     /* or 0 */
	bool may_stall;     /* in our root its path is on FUSE or NFS, so it must not be used */
	bool has_copied_id; /* another file that ran has its build-id */
	uint64_t file_key;  /* differs between files that have the same path and build-id */
	/* The runtime that a file implements, or whose functions a made-up JIT module holds. */
	enum runtime_id runtime;
};

/* As a symbol's only line: its code is made up, and each offset in it stands for that line. */
#define LINE_IS_OFFSET (UINT32_MAX - 1)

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
	enum runtime_id runtime; /* of a function in a native file, if that is Go or NativeAOT */
};

static inline uint64_t symbol_end(const struct symbol *symbol)
{
	return symbol->offset + min_u64(symbol->size, UINT64_MAX - symbol->offset);
}

/* A deep copy in one block of this size. */
size_t symbol_size(const struct symbol *symbol);
struct symbol *symbol_copy(struct symbol *copy, const struct symbol *symbol);
/* The same for lines and their file names. Returns the end of the block. */
size_t code_lines_size(const struct code_line *lines, size_t count);
char *code_lines_copy(struct code_line *copy, const struct code_line *lines, size_t count);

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
	bool is_private;       /* false if unknown */
	bool is_doubtful;      /* it retires what was there, but its own time is unknown */
	struct module *module; /* set by a reader that defined the module itself, else NULL */
};

/* Doubtful mappings are found only at this time. */
#define DOUBTFUL_TIME UINT64_MAX

struct mapping {
	uint64_t id; /* changes whenever the range or its contents do; never 0 */
	uint64_t start;
	uint64_t end;
	uint64_t offset; /* the module offset of `start` */
	struct module *module;
};

static inline struct mapping mapping_from_info(const struct mapping_info *info)
{
	return (struct mapping){ .start = info->start,
				 .end = info->start + min_u64(info->size, UINT64_MAX - info->start),
				 .offset = info->offset,
				 .module = info->module };
}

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

/* The code as a symbol with no id, whose offset is its address. */
struct symbol code_symbol(const struct code_info *code);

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

/* A place in the code. All processes that run the code share it. */
struct site {
	uint64_t offset;             /* in the module; with no module, the address */
	uint64_t scope;              /* see module/site_table.h */
	const struct module *module; /* for announced code the JIT module, even inside a file */
	const struct symbol *symbol; /* NULL if unnamed */
	uint32_t function_offset;    /* if unnamed: how far into its function it is, if known */
};

/* Whether a late name may come for the site. Its module's id and its offset then identify it. */
static inline bool site_awaits_name(const struct site *site)
{
	return !site->symbol && site->module && site->module->unnamed_cause == UNNAMED_JIT;
}

struct site_receiver {
	struct error *(*receive)(void *context, const struct site *site);
	void *context;
};

/* Memory that a user of the symbolizer hangs on a module or on code, to be freed with it. */
struct attachment {
	void *data;
	void (*destroy)(void *data);
};

static inline void attachment_clear(struct attachment *attachment)
{
	if (attachment->destroy)
		attachment->destroy(attachment->data);
	*attachment = (struct attachment){};
}

struct loaded_code {
	struct code_info info; /* `bytes` may be NULL even if it was given */
	struct attachment *unwind;
};

struct source_frame {
	const char *function; /* NULL for the outermost, which is the site's own symbol */
	const char *file;     /* NULL if unknown */
	uint32_t line;
};
