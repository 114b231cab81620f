/*
 * The parts of the text report that speak of the program's own code. Their rows begin with an
 * amount, so that a script that looks for a leading percentage finds only the table of functions.
 */
#pragma once

#include "formats/text/page.h"
#include "profile/origin/origins.h"

/* The hottest own code, the longest waits and each process's time, or each thread's wall time. */
struct error *text_write_summary(struct page *page, const struct origins *origins);
/* Only the first of those. */
struct error *text_write_own_code(struct page *page, const struct origins *origins);
/* For a view of off-CPU time: waits in the middle of work, their stacks, and then idle threads. */
struct error *text_write_waits(struct page *page, const struct origins *origins);
