/*
 * One short C# name for a CoreCLR method, however the runtime spelled it:
 * "Shop.Cart<int>:Total (string, List<Item>)". Only the declaring type keeps its namespace.
 * The results live in `out`, whose contents they replace.
 */
#pragma once

#include "common/buffer.h"
#include "symbolizer/code.h"

#define CLR_READY_TO_RUN "PreJIT"

/* From the three strings of an EventPipe method event. Never NULL. */
const char *clr_name_from_parts(const char *type, const char *method, const char *signature,
				struct buffer *out);

/*
 * From an entry of a perf map or a jitdump, with its tier or NULL as `variant`. Returns NULL if the
 * entry is not a method.
 */
const char *clr_name_from_map(const char *entry, struct buffer *out, const char **variant);

/* As method events number them. */
enum clr_tier {
	CLR_TIER_UNOPTIMIZED = 1,
	CLR_TIER_OPTIMIZED,
	CLR_TIER_QUICK,
	CLR_TIER_1,
	CLR_TIER_1_REPLACEMENT,
	CLR_TIER_INSTRUMENTED,
	CLR_TIER_INSTRUMENTED_OPTIMIZED,
};

/* The name that perf maps give to the tier with this number, or NULL. */
const char *clr_tier_name(unsigned int tier);
/* Unoptimised tiers are open to on-stack replacement. `tier` may be NULL. */
enum code_frame clr_tier_frame(const char *tier);
/* Respells a method from Mono's style. NULL if memory ran out. */
const char *clr_name_from_mono(const char *name, struct buffer *out);
