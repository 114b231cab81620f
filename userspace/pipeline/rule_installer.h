/*
 * The stage that keeps the kernel side's rule cache right. It comes after the unwinder. It installs
 * the pages that samples missed, and evicts those whose code changes. As it hears of a change some
 * milliseconds late, it also cuts the stacks that used a wrong rule in the meantime.
 */
#pragma once

#include "bpf/abi/rule_cache.h"
#include "unwind/unwinder.h"

/* A thrifty one leaves pages that are seldom met to user space, which suits a low rate. */
struct error *rule_installer_create(struct rule_cache *cache, struct unwinder *unwinder,
				    bool is_thrifty, struct sink *next, struct sink **out);
