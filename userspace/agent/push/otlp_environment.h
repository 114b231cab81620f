/* The OTEL_EXPORTER_OTLP_* variables of the agent's own environment. */
#pragma once

#include "agent/push/options.h"
#include "common/buffer.h"

/*
 * Fills in the options that no flag has set. They then borrow from the environment and from
 * `headers`. No error quotes a value that could be a secret.
 */
struct error *otlp_read_environment(struct push_options *options, struct buffer *headers);
