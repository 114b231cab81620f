#include "pipeline/code_keeper.h"

#define LARGEST_METHOD (1 << 20)
#define MAX_REMEMBERED 262144

struct code_keeper {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct hash_map sent; /* by pid, symbol and extent */
};

static struct error *send(struct code_keeper *keeper, const struct event *sample,
			  struct runtime_event runtime)
{
	return sink_consume(keeper->sink.next,
			    &(struct event){ EVENT_RUNTIME, sample->pid, sample->tid, sample->cpu,
					     sample->time, .runtime = runtime });
}

static struct error *send_code(struct code_keeper *keeper, const struct event *event,
			       struct code_extent code)
{
	uint64_t key[] = { event->pid, sample_leaf(&event->sample)->symbol->id, code.start,
			   code.size };
	uint8_t bytes[RUNTIME_DETAIL_LIMIT];

	if (code.size > LARGEST_METHOD || hash_map_find_bytes(&keeper->sent, key, sizeof(key)))
		return NULL;
	if (keeper->sent.count == MAX_REMEMBERED)
		hash_map_deinit(&keeper->sent);
	TRY_ALLOC(hash_map_insert_bytes(&keeper->sent, key, sizeof(key)));
	for (uint64_t done = 0; done < code.size; done += sizeof(bytes)) {
		uint32_t size = min_u64(code.size - done, sizeof(bytes));

		if (!symbolizer_read_code(keeper->symbolizer, event->pid, event->time,
					  code.start + done, bytes, size))
			break;
		TRY(send(keeper, event,
			 (struct runtime_event){ RUNTIME_CODE, 0, code.start + done, "", bytes,
						 size }));
	}
	return NULL;
}

static struct error *keep_code(struct code_keeper *keeper, const struct event *event)
{
	const struct sample *sample = &event->sample;
	const struct site *leaf = sample_leaf(sample);
	struct loaded_code compiled;

	if (!leaf->symbol || !leaf->module || leaf->module->kind != MODULE_JIT)
		return NULL;
	if (!leaf->module->runtime)
		return send_code(
			keeper, event,
			(struct code_extent){ sample->addresses[0] -
						      (leaf->offset - leaf->symbol->offset),
					      leaf->symbol->size });
	const struct mapping *mapping = symbolizer_find_mapping(
		keeper->symbolizer, event->pid, event->time, sample->compiled_address);

	/* Code in a file is the runtime's own, such as its interpreter. */
	if (!mapping || mapping->module->kind != MODULE_JIT ||
	    !symbolizer_find_code(keeper->symbolizer, event->pid, event->time,
				  sample->compiled_address, 0, &compiled))
		return NULL;
	struct code_extent code = { compiled.info.start, compiled.info.size };

	TRY(send_code(keeper, event, code));
	return send(keeper, event,
		    (struct runtime_event){ RUNTIME_COMPILED_SAMPLE, 0, sample->compiled_address,
					    "", &code, sizeof(code) });
}

static struct error *consume(struct sink *sink, struct event *event)
{
	if (event->kind == EVENT_SAMPLE)
		TRY(keep_code(container_of(sink, struct code_keeper, sink), event));
	return sink_consume(sink->next, event);
}

static void destroy(struct sink *sink)
{
	hash_map_deinit(&container_of(sink, struct code_keeper, sink)->sent);
	sink_free(sink);
}

struct error *code_keeper_create(struct symbolizer *symbolizer, struct sink *next,
				 struct sink **out)
{
	struct code_keeper keeper = { SINK(next, .consume = consume, .destroy = destroy),
				      symbolizer };

	return sink_create(&keeper, sizeof(keeper), out);
}
