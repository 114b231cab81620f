/* Lists of CPUs as the kernel writes them: "0-11,13-15". */
#pragma once

#include "common/error.h"
#include "common/vector.h"

#define MAX_CPUS 8192

/* Appends the CPUs that `cpus` lacks. */
struct error *cpu_list_parse(const char *text, int_vector *cpus);
/* `which` is "online", "present" or "possible". */
struct error *cpu_list_read(const char *which, int_vector *cpus);
