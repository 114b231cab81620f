/* The last live stage. Each round it sends, as notices, what the others have reported of targets.
 */
#pragma once

#include "stream/sink.h"
#include "target/target.h"

/* `targets` is borrowed. */
struct error *target_notices_create(struct targets *targets, struct sink *next, struct sink **out);
