/* What the frames of a blocked thread say about the kind of its wait. */
#pragma once

#include "stream/wait.h"

/* These use `memo` for what each site means, and give WAIT_UNKNOWN if no frame tells. */

struct error *wait_kind_from_kernel_frames(const struct sample *sample, struct id_memo *memo,
					   enum wait_kind *kind);
/* For a wait on a futex, on which runtimes build locks, conditions and sleeps alike. */
struct error *wait_kind_from_user_frames(const struct sample *sample, struct id_memo *memo,
					 enum wait_kind *kind);
