/* The stage that labels each named sample of off-CPU time with its kind and its waker. */
#pragma once

#include "stream/sink.h"

struct error *wait_kinds_create(struct sink *next, struct sink **out);
