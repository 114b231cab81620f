/*
 * An incremental parser for EventPipe's nettrace format, versions 4 to 6. It takes a file or a
 * live stream in pieces of any size, and hands out events in the order written, which is time order
 * only within one thread. It holds one block, and the stacks since the last sequence point.
 */
#pragma once

#include "formats/nettrace/event.h"

struct nettrace_parser;

struct error *nettrace_parser_create(nettrace_handler *handler, void *context,
				     struct nettrace_parser **out);
void nettrace_parser_destroy(struct nettrace_parser *parser);
DEFINE_OWNED(nettrace_parser)

/*
 * An error's code is ENOTSUP for another version of the format, and EBADMSG for damage. After any
 * error the parser ignores the rest of its input.
 */
struct error *nettrace_parser_feed(struct nettrace_parser *parser, const void *data, size_t size);
/* The input has ended. If it was cut, hands out the whole events and fails with EBADMSG. */
struct error *nettrace_parser_finish(struct nettrace_parser *parser);

/* Whether it is at the end of a trace, or past an error. Another trace may follow the first. */
bool nettrace_parser_has_ended(const struct nettrace_parser *parser);
/* NULL until it has been parsed, which is before the first event. */
const struct nettrace_header *nettrace_parser_header(const struct nettrace_parser *parser);
/* An estimate of the bytes that it holds. 0 for NULL. */
size_t nettrace_parser_memory(const struct nettrace_parser *parser);
/* How many events the runtime has dropped since the last call. */
uint64_t nettrace_parser_take_lost(struct nettrace_parser *parser);

/* True also for the older and newer formats, so that they can be refused by name. */
bool nettrace_recognizes(const uint8_t *head, size_t size);
