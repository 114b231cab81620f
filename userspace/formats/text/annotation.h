/* An annotation as text, in the layout of perf annotate --stdio. */
#pragma once

#include "formats/exporter.h"
#include "profile/annotate/annotation.h"

/* Sorts the functions, the hottest first. */
struct error *text_write_annotation(struct annotation *annotation,
				    const struct export_options *options, FILE *out);
