#pragma once

#include "formats/exporter.h"

struct error *json_write_difference(const struct view *baseline, const struct view *view,
				    const struct export_options *options, FILE *out);
