/*
 * The stage that keeps the BPF program's rule cache right. It comes after the unwinder. It installs
 * the pages that samples missed, and evicts those whose code changes. As it hears of a change some
 * milliseconds late, it also cuts the stacks that used a wrong rule in the meantime.
 *
 * A process that needs too many rules gets no more, and a full table is emptied. Either way stacks
 * are still unwound, from copies.
 */
#pragma once

#include "sampler/bpf/rule_store.h"
#include "stream/sink.h"
#include "unwind/unwinder.h"

/* The most rules that one process may add to the table. Large programs use about 700. */
#define RULES_PER_PROCESS 2048

/* A page is installed at its `page_misses`th miss, unless another process already has its rules. */
struct error *rule_installer_create(struct rule_store *store, struct unwinder *unwinder,
				    uint32_t page_misses, struct sink *next, struct sink **out);
