/*
 * The samples of chosen functions, by instruction and by source line. It is a sink that comes after
 * the namer, and takes any number of streams. Text is unescaped.
 */
#pragma once

#include "profile/annotate/disassembler.h"
#include "profile/build/tables.h"
#include "symbolizer/symbolizer.h"

/* An instruction, or where there is no machine code, a place that was sampled. */
struct annotated_place {
	uint64_t offset;  /* into the function */
	const char *text; /* NULL without machine code */
	const char *file; /* NULL if unknown */
	uint32_t line;
	struct amount *amounts; /* one for each counter, or NULL if it has no samples */
};

enum code_absence {
	CODE_PRESENT,
	CODE_IS_INTERPRETED,
	CODE_NOT_STORED,
	CODE_OF_KERNEL,
	CODE_NOT_FOUND,
};

/* One body of machine code. A method that was compiled twice has two. */
struct annotated_function {
	const char *name;
	const char *variant; /* or NULL */
	const char *module;
	uint64_t address; /* at link time, or for JIT code in its process */
	enum code_absence absence;
	VECTOR(struct annotated_place) places; /* by offset */
	struct amount totals[MAX_COUNTERS];
};

struct annotation_options {
	const struct logger *logger;
	struct symbolizer *const *symbolizer; /* that of the stream under way */
	bool prefers_intel;
};

/* Zero it, then call annotation_sink(). The counters are those of the first stream. */
struct annotation {
	VECTOR(struct annotated_function) functions;
	struct counter_info counters[MAX_COUNTERS];
	uint32_t counter_count;
	size_t stored_size; /* of the machine code that the recordings hold */

	/* Private. */
	struct sink sink;
	struct annotation_options options;
	struct disassembler *disassembler;
	bool has_tried_disassembler;
	const struct stream_info *info;
	struct intern_table strings;
	struct hash_map indexes;     /* of functions, by what identifies their code */
	struct hash_map stored_code; /* by pid and address */
	struct sampled_code {
		struct code_extent extent; /* in the process */
		uint64_t offset;
		bool is_apart; /* from the sample's frame, which is made up and has only a line */
	} sampled;
	uint64_t sampled_time; /* of the sample that a RUNTIME_COMPILED_SAMPLE came for */
	int sampled_tid;
};

void annotation_deinit(struct annotation *annotation);
/* It annotates every named function that is sampled, so filter the stream first. */
struct sink *annotation_sink(struct annotation *annotation,
			     const struct annotation_options *options);
