/*
 * Most methods of a large program are never sampled. Neighbours of that kind are compressed
 * together into a pack, which takes one range of the table, with the gaps between them. A method
 * leaves its pack when anything looks at its addresses, and comes out as it went in.
 */
#pragma once

#include "symbolizer/space/method.h"

/* Packs the methods that nothing has used. They stay as they are if memory runs out. */
void method_packs_make(struct code_table *table);
/*
 * `piece` holds a pack. Gives each of its methods that overlaps [start, end) a range of its own,
 * and takes the pack off those addresses. False if memory ran out.
 */
bool method_pack_open(struct code_table *table, struct range piece, uint64_t start, uint64_t end);
void method_pack_release(struct code_store *store, struct code_entry *entry);
