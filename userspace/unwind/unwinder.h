/*
 * The user-space unwinder. It finishes stacks from a copy, and gives out the same rules by the page
 * for the kernel side's cache. Rules come from .eh_frame, .debug_frame, a jitdump's unwind records,
 * decoded machine code and, last, frame pointers. It asks the symbolizer what is where, so it must
 * come after the tracker.
 */
#pragma once

#include "target/target.h"
#include "unwind/rules.h"

#define UNWINDER_CACHE_BITS 14

/* Flags of rules of kind NONE, in user space only. */
#define UNWIND_NOT_CODE (1 << 15)    /* the address holds no code at all */
#define UNWIND_OUT_OF_TIME (1 << 14) /* the process has used up its share of this round */

struct cached_rule {
	uint64_t scope; /* a state of a process, or a module; 0 when the entry is free */
	uint64_t address;
	struct unwind_rule rule;
};

/* Is told each address before its frame is unwound, and may then load or unload code there. */
struct code_finder {
	struct error *(*find)(struct code_finder *finder, uint64_t address);
};

struct unwinder {
	struct symbolizer *symbolizer;
	const struct architecture *architecture; /* NULL if it is not one that can be unwound */
	struct targets *targets;    /* set it to charge each process for its rules; else NULL */
	struct code_finder *finder; /* for the sample at hand, or NULL */
	struct target *charged;
	uint32_t charged_steps;
	struct span_list scratch;
	struct cached_rule cache[1 << UNWINDER_CACHE_BITS];
};

struct error *unwinder_create(struct symbolizer *symbolizer, struct unwinder **out);
void unwinder_destroy(struct unwinder *unwinder);
DEFINE_OWNED(unwinder)
/* The architecture of the code to come. It starts as the host's. */
void unwinder_set_arch(struct unwinder *unwinder, enum arch arch);

/* Gives the process's one warning that it is costly to unwind. */
void unwinder_report(struct unwinder *unwinder, int pid, uint64_t time, const char *cause);
/* Charges the process for the time until unwinder_end_work(). False if it has none left. */
bool unwinder_may_work(struct unwinder *unwinder, const struct code_view *view);
void unwinder_end_work(struct unwinder *unwinder);

/* The rule for the bytes from `first` to `last`, inclusive, of a page. */
struct unwind_row {
	uint16_t first;
	uint16_t last;
	struct unwind_rule rule;
};

typedef VECTOR(struct unwind_row) unwind_row_vector;

/*
 * Replaces `rows` with those of the UNWIND_PAGE_SIZE bytes at `page`: sorted, disjoint, and merged
 * where neighbours agree. Addresses whose rule is unknown, or depends on more than the address, are
 * left out. Unless `focus` is 0, so is code that has yet to be analysed and does not hold it.
 */
struct error *unwinder_page_rows(struct unwinder *unwinder, int pid, uint64_t time, uint64_t page,
				 uint64_t focus, unwind_row_vector *rows);

struct file_page {
	uint64_t module_id;
	uint64_t offset;
};

/* Whether the page is all from one file, and so has the same rules in every process. */
bool unwinder_file_page(struct unwinder *unwinder, int pid, uint64_t time, uint64_t page,
			struct file_page *out);
/* The rule for one lookup address. */
struct unwind_rule unwinder_rule(struct unwinder *unwinder, int pid, uint64_t time,
				 uint64_t address);

static inline struct cached_rule *unwinder_slot(struct unwinder *unwinder, uint64_t scope,
						uint64_t address)
{
	uint64_t hash = (address + (scope << 24)) * 0x9e3779b97f4a7c15;

	return &unwinder->cache[hash >> (64 - UNWINDER_CACHE_BITS)];
}

/* The slow path of unwinder_frame_rule(). */
struct unwind_rule unwinder_find_rule(struct unwinder *unwinder, const struct code_view *view,
				      uint64_t generation, const struct unwind_state *state);

/*
 * The rule for a frame. `generation` is the symbolizer's for the process. Call unwinder_end_work()
 * after the last frame of a stack.
 */
static inline struct unwind_rule unwinder_frame_rule(struct unwinder *unwinder,
						     const struct code_view *view,
						     uint64_t generation,
						     const struct unwind_state *state)
{
	uint64_t address = unwind_lookup_address(state);
	struct cached_rule *slot = unwinder_slot(unwinder, generation, address);

	if (slot->scope == generation && slot->address == address && generation)
		return slot->rule;
	return unwinder_find_rule(unwinder, view, generation, state);
}
