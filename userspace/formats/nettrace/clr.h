/*
 * Turns the events of one CoreCLR process into code loads, code unloads and runtime events, which
 * go to a sink out of time order and without a pid.
 *
 * A rundown lists the methods that exist at its time. The decoder keeps that list, because only the
 * loads and unloads up to then tell which of those methods were there from the start.
 */
#pragma once

#include "formats/nettrace/nettrace.h"
#include "stream/sink.h"

/* The ids of the runtime provider's events that the decoder uses, and then 0. */
extern const uint32_t clr_decoded_events[];

bool clr_event_unloads_assembly(const struct nettrace_event *event);

struct clr_decoder;

struct error *clr_decoder_create(struct sink *sink, struct clr_decoder **out);
void clr_decoder_destroy(struct clr_decoder *decoder);
DEFINE_OWNED(clr_decoder)

/* An estimate of the bytes that it holds. */
size_t clr_decoder_memory(const struct clr_decoder *decoder);

/* The runtime tells no size when it first uses a ReadyToRun method, so that load's is 0. */
struct error *clr_decoder_add(struct clr_decoder *decoder, struct nettrace_event *event);
/* Reports the collections up to `time`, or all if that is UINT64_MAX. */
struct error *clr_decoder_settle(struct clr_decoder *decoder, uint64_t time);

/*
 * Announces up to `limit` more of the listed methods, and sets `has_more`. Those that can never be
 * unloaded get the time 0. The others get `watched_since`, from when loads have been reported.
 */
struct error *clr_decoder_announce_listed(struct clr_decoder *decoder, uint64_t watched_since,
					  size_t limit, bool *has_more);
