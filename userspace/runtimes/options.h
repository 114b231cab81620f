/* What a recording, or the replay of one, asks of the runtimes stage. */
#pragma once

#include "common/file.h"
#include "common/log.h"

/* How far a recording can read the stacks of what it launches. */
enum reading_ability {
	READS_ALL,
	READS_WITHOUT_BPF, /* only readers that follow native frames work */
	READS_NO_FRAMES,   /* frame pointers alone tell a reader too little */
	READS_NO_MEMORY,
};

struct runtimes_options {
	const struct logger *logger;
	/* Borrowed. NULL for a replay, in which only perf maps and jitdumps are read. */
	struct targets *targets;
	bool may_attach; /* ask running processes for their methods over their own channels */
	const char *const *attach_limit; /* see stage/attach_limit.h */
	bool wants_lines;
	const char *nettrace_path;          /* keep CoreCLR's trace here, or NULL */
	const struct file_owner *sudo_user; /* gets that trace; or NULL */
	const char *recording_folder;       /* in a replay, also look for maps and jitdumps here */
	const char *symfs;
	char *const *command; /* what will be launched, or NULL */
	/* A bit for each runtime_id whose settings the command gets, needed or not. */
	uint32_t injected_runtimes;
};
