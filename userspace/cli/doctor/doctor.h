/* What the parts of `mixprof doctor` share. */
#pragma once

#include "cli/cli.h"

enum verdict {
	VERDICT_OK,
	VERDICT_SKIPPED,
	VERDICT_LIMITED, /* profiling works, but does less than it could */
	VERDICT_FAILED,
};

struct doctor {
	bool has_failed;
};

/* Prints one line of the results. */
void doctor_say(struct doctor *doctor, enum verdict verdict, const char *topic, const char *format,
		...) printf_like(4);

/* Fails with the reason if `event` does not open for sampling. */
struct error *doctor_probe(const char *event);
/* Samples work whose counts are known, and says whether each counter found them. */
struct error *doctor_self_test(struct doctor *doctor);
/* Fails with the reason if the BPF back end cannot sample here. */
struct error *doctor_try_bpf(struct buffer *verifier_log);
