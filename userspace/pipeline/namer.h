/* The stage that gives each unwound sample its frames. It comes after the tracker. */
#pragma once

#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

struct error *namer_create(struct symbolizer *symbolizer, struct sink *next, struct sink **out);
