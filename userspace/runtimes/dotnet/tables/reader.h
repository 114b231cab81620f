/* Names the code of CoreCLR 8, 9 and 10 from the runtime's own tables, as samples come upon it. */
#pragma once

#include "runtimes/dotnet/tables/process.h"
#include "runtimes/reader/reader.h"

/* The name of all code that the runtime generates and that is no method. */
#define CLR_STUB_NAME "(runtime stub)"

extern const struct stack_reader clr_reader;
