/* What a symbolizer is made of. Only symbolizer.c and lookup.c, its two halves, see this. */
#pragma once

#include "symbolizer/kernel/symbols.h"
#include "symbolizer/module/site_table.h"
#include "symbolizer/space/late_names.h"

struct symbolizer {
	struct symbolizer_options options;
	struct module_table modules;
	struct space_table spaces;
	struct kernel kernel;
	struct site_table sites;
	late_code_queue late_code;
};
