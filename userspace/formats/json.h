/* Parts of the JSON report that other formats embed. Each adds members to an open object. */
#pragma once

#include "formats/json_writer.h"
#include "profile/build/profile.h"

/* samples, lost, throttled, truncated, unnamed and so on, with shortfalls and notices. */
void json_quality(struct json_writer *json, const struct quality *quality);
/* runtime, if there were any runtime events. */
struct error *json_runtime(struct json_writer *json, const struct runtime_summary *runtime);
