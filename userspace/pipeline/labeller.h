/* The stage that gives samples their labels. */
#pragma once

#include "stream/sink.h"

/* Every sample gets `labels`, whose bytes are borrowed. Its own take precedence. */
struct error *labeller_create(struct label_set labels, struct sink *next, struct sink **out);
