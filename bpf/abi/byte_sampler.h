/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Chooses which of one thread's allocations to sample. Its bytes are cut into windows of one
 * period, and one byte of each window is drawn at random. So every byte has the same chance, and no
 * rhythm of the program can line up with the samples. Each range of sizes has windows of its own,
 * so the total of each range is off by at most one period.
 */
#pragma once

#include <linux/types.h>

#define DEFAULT_ALLOCATION_PERIOD (512 << 10)
#define SIZE_RANGES 6

struct byte_window {
	__u64 before; /* the bytes that come before the one that was drawn */
	__u64 after;  /* the rest of the window, from that byte on; 0 until the first is drawn */
};

/* A zeroed sampler has yet to start. */
struct byte_sampler {
	struct byte_window windows[SIZE_RANGES];
	__u64 random;
};

static inline struct byte_window *byte_sampler_window(struct byte_sampler *sampler, __u64 size)
{
	return &sampler->windows[(size >= 64) + (size >= 512) + (size >= 4096) + (size >= 32768) +
				 (size >= 262144)];
}

/* The quick answer for most allocations. If it is false, ask byte_sampler_weigh(). */
static inline _Bool byte_sampler_skips(struct byte_sampler *sampler, __u64 size, __u64 period)
{
	struct byte_window *window = byte_sampler_window(sampler, size);

	if (size > window->before || size >= period)
		return 0;
	window->before -= size;
	return 1;
}

static inline void byte_sampler_draw(struct byte_sampler *sampler, struct byte_window *window,
				     __u64 period)
{
	/* Knuth's MMIX generator, whose high bits are the good ones. */
	sampler->random = sampler->random * 6364136223846793005ULL + 1442695040888963407ULL;

	__u64 offset = (sampler->random >> 16) % period;

	window->before += window->after + offset;
	window->after = period - offset;
}

/*
 * The bytes that an allocation stands for, or 0 if it is not sampled. `bytes` is its size, unless
 * it is itself a runtime's sample of more. Only the first seed counts.
 */
static inline __u64 byte_sampler_weigh(struct byte_sampler *sampler, __u64 size, __u64 bytes,
				       __u64 period, __u64 seed)
{
	struct byte_window *window = byte_sampler_window(sampler, size);
	__u64 weight = 0;

	if (bytes >= period)
		return bytes;
	if (!sampler->random)
		sampler->random = seed * 0x9e3779b97f4a7c15ULL;
	if (!window->after)
		byte_sampler_draw(sampler, window, period);
	/* It is smaller than a window, so it reaches into two at most. */
	for (int i = 0; i < 2 && bytes > window->before; i++) {
		weight += period;
		byte_sampler_draw(sampler, window, period);
	}
	window->before -= bytes;
	return weight;
}
