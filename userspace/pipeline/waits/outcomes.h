/*
 * The stage of a replay that gives every piece of a wait the labels of its last, since only that
 * one knows the waker, and so perhaps the kind. It holds the pieces back until then, so they come
 * after later samples of other threads.
 */
#pragma once

#include "stream/sink.h"

struct error *wait_outcomes_create(struct sink *next, struct sink **out);
