/* OTLP over HTTP. The spool holds each request gzipped. */
#include "formats/otlp/otlp.h"

#include "agent/push/destination.h"
#include "common/gzip.h"
#include "common/protobuf_reader.h"
#include "formats/otlp/fields.h"

#define PROFILES_PATH "/v1development/profiles"

static struct error *spool_message(void *spool, const struct buffer *message,
				   uint32_t profile_count)
{
	CLEANUP(buffer_deinit) struct buffer gzipped = {};

	if (!profile_count)
		return NULL;
	TRY(gzip_compress(message->data, message->size, &gzipped));
	return spool_add(spool, profile_count, &gzipped);
}

static struct error *encode(const struct push_context *context, const struct pushed_window *window)
{
	return otlp_encode(window->view, &(struct otlp_options){
						 .start_time = window->start_time,
						 .duration = window->duration,
						 .resource_keys = context->options->resource_labels,
						 .max_size = window->max_size,
						 .emit = spool_message,
						 .context = context->spool,
					 });
}

/* The specification names the statuses that may be retried, and forbids it for all others. */
static enum push_result judge(long status)
{
	if (status / 100 == 2)
		return PUSH_ACCEPTED;
	if (status == 429)
		return PUSH_FAILED;
	return status >= 502 && status <= 504 ? PUSH_UNAVAILABLE : PUSH_REFUSED;
}

static void settle(struct courier *courier, uint32_t profile_count, struct http_answer *answer)
{
	enum push_result result = judge(answer->status);
	struct cursor partial = protobuf_find(answer->body, OTLP_RESPONSE_PARTIAL_SUCCESS).bytes;
	struct cursor text = result == PUSH_ACCEPTED
				     ? protobuf_find(partial, OTLP_PARTIAL_SUCCESS_MESSAGE).bytes
				     : protobuf_find(answer->body, OTLP_STATUS_MESSAGE).bytes;
	uint32_t rejected =
		min_u64(protobuf_find(partial, OTLP_PARTIAL_SUCCESS_REJECTED_PROFILES).value,
			profile_count);

	if (text.size || result == PUSH_ACCEPTED)
		http_answer_quote(answer, text);
	if (result == PUSH_ACCEPTED && rejected) {
		courier_settle(courier, PUSH_REFUSED, rejected, answer);
		profile_count -= rejected;
	}
	courier_settle(courier, result, profile_count, answer);
}

static struct error *send_item(const struct push_context *context, struct courier *courier,
			       struct spooled *item)
{
	CLEANUP(buffer_deinit) struct buffer plain = {};
	const struct push_options *options = context->options;
	const struct buffer *body = options->sends_uncompressed ? &plain : &item->body;
	size_t plain_size = gzip_plain_size(item->body.data, item->body.size);
	struct http_request request = {
		.replaced_path = options->has_whole_url ? NULL : PROFILES_PATH,
		.path = options->has_whole_url ? NULL : PROFILES_PATH,
		.content_type = "application/x-protobuf",
		.is_gzipped = !options->sends_uncompressed,
	};
	struct http_answer answer;

	if (options->sends_uncompressed)
		TRY(gzip_decompress(item->body.data, item->body.size, &plain));
	request.body = cursor_over(body->data, body->size);
	if (!courier_post(courier, &request, plain_size, &answer))
		return NULL;
	if (answer.status == 413)
		courier_note_too_large(courier, plain_size);
	settle(courier, item->profile_count, &answer);
	if (judge(answer.status) < PUSH_DEFERRED)
		item->profile_count = 0;
	return NULL;
}

const struct destination otlp_destination = {
	.name = "otlp",
	.detail = OTLP_DETAIL,
	.encode = encode,
	.send = send_item,
};
