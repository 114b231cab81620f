/* The stage that sends the machine code of a JIT method before its first sample. After the namer.
 */
#pragma once

#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

struct error *code_keeper_create(struct symbolizer *symbolizer, struct sink *next,
				 struct sink **out);
