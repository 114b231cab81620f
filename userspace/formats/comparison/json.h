/* The part of the JSON format that writes a difference. */
#pragma once

#include "formats/exporter.h"

#define JSON_REPORT_VERSION 1 /* of reports and of differences */

struct error *json_write_difference(const struct difference *difference,
				    const struct export_options *options, FILE *out);
