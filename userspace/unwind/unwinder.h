/*
 * The user-space unwinder. It finishes stacks from a copy, and gives out the same rules by the page
 * for the kernel side's cache. Rules come from .eh_frame, .debug_frame, a jitdump's unwind records,
 * decoded machine code and, last, frame pointers. It asks the symbolizer what is where, so it must
 * come after the tracker.
 */
#pragma once

#include "bpf/abi/unwind_rule.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

struct unwinder;

struct error *unwinder_create(struct symbolizer *symbolizer, struct unwinder **out);
void unwinder_destroy(struct unwinder *unwinder);
DEFINE_OWNED(unwinder)
/* The architecture of the code to come. It starts as the host's. */
void unwinder_set_arch(struct unwinder *unwinder, enum arch arch);

/*
 * A stage that appends the frames in each sample's `copy` to its addresses, up to `max_stack` user
 * frames in all, sets its truncation and SAMPLE_GUESSED, and clears `copy`. A sample that arrives
 * with TRUNCATION_OVERLOAD keeps that cause if its copy runs out. Its begin() tells the unwinder
 * the architecture. A lone user address with SAMPLE_EXACT_ADDRESS stands for the copy's first
 * frame.
 */
struct error *unwinder_stage_create(struct unwinder *unwinder, uint32_t max_stack,
				    struct sink *next, struct sink **out);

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
/*
 * Names a page whose rules are the same in every process that maps it, as those of a file are.
 * Otherwise 0.
 */
uint64_t unwinder_page_identity(struct unwinder *unwinder, int pid, uint64_t time, uint64_t page);
/* The rule for one lookup address. */
struct unwind_rule unwinder_rule(struct unwinder *unwinder, int pid, uint64_t time,
				 uint64_t address);
