/* Lists the methods that Mono's interpreter is running. It does nothing where Mono compiles. */
#pragma once

#include "runtimes/reader/reader.h"

extern const struct stack_reader mono_interpreter_reader;
