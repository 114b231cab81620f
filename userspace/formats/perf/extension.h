/*
 * What mixprof adds to a perf.data. Entries travel in EVENT_UPDATE records with a subtype of our
 * own, which other readers skip. docs/recordings.md has the layout. A reader skips the entries
 * and trailing fields that it does not know, and puts a neutral value in place of an unknown enum
 * number, so only other changes need a new version.
 */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/error.h"
#include "common/hash_map.h"
#include "common/intern.h"
#include "stream/event.h"

#define EXTENSION_SUBTYPE UINT64_C(0x666f727078696d) /* "mixprof" */
#define EXTENSION_VERSION 1
#define EXTENSION_RECORD_LIMIT 60000

/* In the reserved half of a sample's CPU field. Side-band records keep a module number there. */
#define EXTENSION_FLAG_MASK 0xff
#define EXTENSION_RUNTIME_SHIFT 8
#define EXTENSION_RUNTIME_MASK 0x1f
#define EXTENSION_LACK_SHIFT 13
#define EXTENSION_LACK_MASK 0x7
#define EXTENSION_TRUNCATION_SHIFT 16

/* The root frame of a truncated stack. It lies below vm.mmap_min_addr. */
#define TRUNCATED_ADDRESS 0x800
#define TRUNCATED_NAME "[truncated]"

enum entry_kind {
	ENTRY_STREAM = 1,
	ENTRY_MODULE = 2,
	ENTRY_SYMBOL = 3,
	ENTRY_EVENT = 4,
	ENTRY_END = 5,
	ENTRY_LABELS = 6,
	ENTRY_UNNAMED_FUNCTION = 7,
};

enum module_role {
	ROLE_FILE = 0,      /* a file or the kernel */
	ROLE_METHODS = 1,   /* JIT methods, at offsets that no other such module uses */
	ROLE_ANONYMOUS = 2, /* JIT code that had no name when sampled; its symbols are late names */
	ROLE_TRUNCATED = 3, /* holds TRUNCATED_ADDRESS */
};

struct recorded_module {
	uint32_t number; /* counts from 1 */
	enum module_role role;
	struct module module;
	/* What MMAP2 records say. The id is made up if the file is a generated one. */
	const char *perf_path;
	struct build_id perf_id;
	bool has_unknown_cause; /* when read: `unnamed_cause` is not the one that was stored */
};

/* Whole records. Entries in a row share one. A zeroed struct is empty. */
struct record_buffer {
	struct buffer bytes;
	size_t record_start;  /* of the last record */
	bool ends_in_entries; /* that record is ours, and can take more */
};

/*
 * The label sets that samples refer to by number. When it is full, the writer forgets them all and
 * numbers them from 1 again, which makes a reader forget them too. A zeroed struct is empty.
 */
struct recorded_labels {
	struct intern_table sets;
	size_t size;               /* of all the sets */
	struct hash_map by_number; /* only when reading: ids in `sets` */
};

void recorded_labels_deinit(struct recorded_labels *labels);
/* Empty for a number that is not defined. */
struct label_set recorded_labels_find(const struct recorded_labels *labels, uint64_t number);

/* Starts a record. Append its fields to `bytes`, then end it. */
struct buffer *record_begin(struct record_buffer *records, uint32_t type, uint16_t misc);
void record_end(struct record_buffer *records);
void record_buffer_clear(struct record_buffer *records);

/* Counters have one sample id each. */
static inline uint64_t counter_sample_id(uint32_t counter)
{
	return counter + 1;
}

/* Where, in a record that starts with the stream entry, a byte says that late names follow. */
#define LATE_NAMES_FLAG_OFFSET 36

void extension_write_stream(struct record_buffer *records, const struct stream_info *info);
void extension_write_module(struct record_buffer *records, const struct recorded_module *module);
void extension_write_symbol(struct record_buffer *records, uint32_t module,
			    const struct symbol *symbol);
void extension_write_unnamed_function(struct record_buffer *records, uint32_t module,
				      uint64_t offset, uint64_t size);
/* For tallies, notices, frees and runtime events. */
void extension_write_event(struct record_buffer *records, const struct event *event);
/* Returns the number of a set, and defines it if it is new. Returns 0 for an empty set. */
uint32_t extension_write_labels(struct record_buffer *records, struct recorded_labels *labels,
				struct label_set set);
void extension_write_end(struct record_buffer *records);

typedef VECTOR(struct code_line) code_line_vector;

/* These point into the record, and make `fields` fail if it is damaged. */

/* Fills in what the entry says of `counters`. A unit that it does not state is left alone. */
void extension_read_stream(struct cursor *fields, struct stream_info *info,
			   struct counter_info counters[MAX_COUNTERS], bool *has_late_names);
void extension_read_module(struct cursor *fields, struct recorded_module *module);
/* `lines` holds the symbol's lines. */
struct error *extension_read_symbol(struct cursor *fields, uint32_t *module, struct symbol *symbol,
				    code_line_vector *lines);
void extension_read_unnamed_function(struct cursor *fields, uint32_t *module, uint64_t *offset,
				     uint64_t *size);
struct error *extension_read_labels(struct cursor *fields, struct recorded_labels *labels);
/* False for a kind of event that this version does not know. */
bool extension_read_event(struct cursor *fields, struct event *event);
