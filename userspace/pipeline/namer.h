/* The stage that gives each unwound sample its stack of sites. It comes after the tracker. */
#pragma once

#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

struct error *namer_create(struct symbolizer *symbolizer, bool is_live, struct sink *next,
			   struct sink **out);
