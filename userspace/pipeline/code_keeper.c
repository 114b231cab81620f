#include "pipeline/code_keeper.h"

#define LARGEST_METHOD (1 << 20)
#define MAX_REMEMBERED 262144

struct code_keeper {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct hash_map sent; /* by pid and symbol */
};

static struct error *send_code(struct code_keeper *keeper, const struct event *event)
{
	const struct site *leaf = sample_leaf(&event->sample);
	uint8_t bytes[RUNTIME_DETAIL_LIMIT];

	if (!leaf->symbol || !leaf->module || leaf->module->kind != MODULE_JIT ||
	    leaf->symbol->size > LARGEST_METHOD)
		return NULL;
	if (keeper->sent.count == MAX_REMEMBERED)
		hash_map_deinit(&keeper->sent);
	uint64_t key[] = { event->pid, leaf->symbol->id };
	struct hash_entry *entry = hash_map_insert_bytes(&keeper->sent, key, sizeof(key));
	uint64_t start = event->sample.addresses[0] - (leaf->offset - leaf->symbol->offset);
	struct event code = {
		EVENT_RUNTIME, event->pid,  event->tid,
		event->cpu,    event->time, .runtime = { RUNTIME_CODE, .name = "", .detail = bytes }
	};

	TRY_ALLOC(entry);
	for (uint64_t done = 0; !entry->number && done < leaf->symbol->size;
	     done += sizeof(bytes)) {
		code.runtime.value = start + done;
		code.runtime.detail_size = min_u64(leaf->symbol->size - done, sizeof(bytes));
		if (!symbolizer_read_code(keeper->symbolizer, event->pid, event->time, start + done,
					  bytes, code.runtime.detail_size))
			break;
		TRY(sink_consume(keeper->sink.next, &code));
	}
	entry->number = true;
	return NULL;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	if (event->kind == EVENT_SAMPLE)
		TRY(send_code(container_of(sink, struct code_keeper, sink), event));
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
