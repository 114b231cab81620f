/*
 * The stage that copies the stack of a thread that was already off the CPU, from its memory and
 * without stopping it. A thread that runs meanwhile may give a torn stack, but that wait is then
 * over before sampling starts, and never reported.
 */
#pragma once

#include "stream/sink.h"
#include "target/target.h"

struct error *blocked_stacks_create(struct targets *targets, struct sink *next, struct sink **out);
