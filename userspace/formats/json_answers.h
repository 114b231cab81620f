/* The members of the JSON report that speak of the program's own code. */
#pragma once

#include "formats/json_writer.h"
#include "profile/view/table.h"

/* The view's profile must have DETAIL_ORIGINS. `keys` are those of --sort. */
struct error *json_answers(struct json_writer *json, const struct view *view,
			   const struct table_keys *keys);
