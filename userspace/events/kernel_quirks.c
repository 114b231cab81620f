#include "events/kernel_quirks.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/macros.h"

#define LINUX(major, minor, patch) ((uint64_t)(major) << 40 | (uint64_t)(minor) << 20 | (patch))
#define SERIES(number) ((number) >> 20)

/*
 * Since commit 0aef499f3172 ("mm/usercopy: Detect vmalloc overruns"), hardened usercopy takes
 * vmap_area_lock when bpf_probe_read_user() writes to a map, and the interrupted code may hold it.
 * Commit d319f344561d ("mm: Fix copy_from_user_nofault().") ended that in 6.4, 6.3.10 and 6.1.36.
 */
static const struct {
	uint64_t first;
	uint64_t fixed;
} deadlocking[] = {
	{ LINUX(5, 19, 0), LINUX(6, 1, 36) },
	{ LINUX(6, 2, 0), LINUX(6, 3, 10) },
};

/* Reads "6.1" or "6.1.36". */
static uint64_t parse_number(const char *text)
{
	unsigned long parts[3] = {};
	char *end;

	for (size_t i = 0; i < ARRAY_SIZE(parts) && isdigit((unsigned char)*text); i++) {
		parts[i] = min_u64(strtoul(text, &end, 10), 0xfffff);
		text = *end == '.' ? end + 1 : "";
	}
	return LINUX(parts[0], parts[1], parts[2]);
}

/* Debian calls every 6.1 kernel 6.1.0, and gives the real version in "#1 SMP Debian 6.1.27-1
 * (...)". */
static uint64_t true_number(const char *release, const char *version)
{
	uint64_t number = parse_number(release);

	for (const char *next = version; *next; next++) {
		uint64_t mentioned = *next == ' ' || *next == ':' ? parse_number(next + 1) : 0;

		if (SERIES(mentioned) == SERIES(number))
			number = max_u64(number, mentioned);
	}
	return number;
}

const char *kernel_bpf_hazard(const char *release, const char *version)
{
	uint64_t number = true_number(release, version);

	for (size_t i = 0; i < ARRAY_SIZE(deadlocking); i++) {
		if (number >= deadlocking[i].first && number < deadlocking[i].fixed)
			return "this kernel can deadlock when BPF reads a stack (fixed in Linux "
			       "6.1.36, 6.3.10 and 6.4)";
	}
	return NULL;
}
