#include "formats/aot/chooser.h"

#include "common/hash_map.h"
#include "common/text.h"

/* Instances that share code have one name, and a detail each. */
struct named_code {
	uint64_t weight; /* of the samples whose innermost method it is */
	bool is_described;
	bool is_chosen;
};

struct method {
	struct described event;
	uint32_t code;
	bool is_early;
	bool is_image;
};

struct chooser {
	struct sink sink;
	const struct aot_format *format;
	const struct export_options *options;
	FILE *out;
	uint64_t counters;           /* a bit for each whose samples count */
	struct hash_map first_times; /* by pid: of its first method */
	uint32_t process_count;      /* of the earlier streams */
	struct buffer key;
	struct id_memo site_codes;
	struct intern_table names;
	VECTOR(struct named_code) code; /* by name */
	struct intern_table details;
	VECTOR(struct method) methods; /* by detail */
};

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct chooser *chooser = container_of(sink, struct chooser, sink);
	const char *events = chooser->options->view.events;

	chooser->counters = 1;
	chooser->process_count += chooser->first_times.count;
	hash_map_deinit(&chooser->first_times);
	id_memo_deinit(&chooser->site_codes);
	if (events)
		TRY(select_counters(events, info->counters, info->counter_count,
				    &chooser->counters));
	return NULL;
}

static struct error *find_code(struct chooser *chooser, const char *name, uint32_t *id)
{
	*id = intern_string(&chooser->names, name);
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id == chooser->code.count)
		TRY_ALLOC(vector_push(&chooser->code, (struct named_code){}));
	return NULL;
}

/* Sets `id` to that of its detail, which only a format with images tells apart by process. */
static struct error *describe(struct chooser *chooser, const struct event *event,
			      struct described *out, uint32_t *id)
{
	struct hash_entry *first = hash_map_insert(&chooser->first_times, event->pid);
	struct buffer *key = &chooser->key;

	TRY_ALLOC(first);
	first->number = min_u64(first->number ?: UINT64_MAX, event->time);
	out->process = chooser->process_count + (first - chooser->first_times.entries);
	key->size = 0;
	buffer_append(key, event->runtime.detail, event->runtime.detail_size);
	buffer_u32(key, chooser->format->image_tag ? out->process : 0);
	*id = key->failed ? INTERN_FAILED : intern(&chooser->details, key->data, key->size);
	TRY_ALLOC(*id != INTERN_FAILED);
	out->detail =
		(struct interned){ intern_get(&chooser->details, *id), event->runtime.detail_size };
	return NULL;
}

static struct error *add_described(struct chooser *chooser, const struct event *event,
				   bool is_image)
{
	struct method method = {};
	uint32_t id;

	TRY(describe(chooser, event, &method.event, &id));
	TRY(find_code(chooser, event->runtime.name, &method.code));
	method.event.name = intern_get(&chooser->names, method.code);
	method.is_image = is_image;
	chooser->code.items[method.code].is_described = true;
	if (id == chooser->methods.count)
		TRY_ALLOC(vector_push(&chooser->methods, method));
	/* What a rundown lists may have come at any time. */
	chooser->methods.items[id].is_early |=
		event->runtime.kind != RUNTIME_LISTED &&
		event->time - hash_map_find(&chooser->first_times, event->pid)->number <=
			chooser->options->aot.first_time;
	return NULL;
}

static bool is_method(const struct site *site)
{
	return site->symbol && site->module->kind == MODULE_JIT && site->symbol->name[0] != '(' &&
	       !text_starts_with(site->symbol->name, "dynamicClass:");
}

/* Time in native code, in a wrapper or in a trampoline goes to the method that called it. */
static struct error *add_sample(struct chooser *chooser, const struct sample *sample)
{
	uint64_t weight = chooser->options->view.counts_samples ? 1 : sample->period;

	if (sample->counter >= MAX_COUNTERS || !(chooser->counters >> sample->counter & 1) ||
	    (chooser->format->takes_names && sample->runtime != RUNTIME_ID_DOTNET))
		return NULL;
	for (uint32_t i = 0; i < sample->depth; i++) {
		const struct site *site = stack_site(&sample->stack, i);
		uint32_t *memo = memo_for_site(&chooser->site_codes, &sample->stack, i);

		TRY_ALLOC(memo);
		if (!is_method(site))
			continue;
		if (!*memo) {
			TRY(find_code(chooser, site->symbol->name, memo));
			++*memo;
		}
		chooser->code.items[*memo - 1].weight += weight;
		weight = 0;
	}
	return NULL;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct chooser *chooser = container_of(sink, struct chooser, sink);
	const struct aot_format *format = chooser->format;

	if (event->kind == EVENT_SAMPLE)
		return add_sample(chooser, &event->sample);
	uint8_t tag = event->kind == EVENT_RUNTIME && event->runtime.detail_size &&
				      event->runtime.kind != RUNTIME_COUNTER
			      ? *(const uint8_t *)event->runtime.detail
			      : 0;

	return tag && (tag == format->method_tag || tag == format->image_tag)
		       ? add_described(chooser, event, tag == format->image_tag)
		       : NULL;
}

static int compare_weights(const void *left, const void *right, void *context)
{
	const struct named_code *code = context;
	uint32_t a = *(const uint32_t *)left;
	uint32_t b = *(const uint32_t *)right;

	return compare_u64(code[b].weight, code[a].weight) ?: compare_u64(a, b);
}

/* Chooses the fewest methods whose samples reach --cover, and warns if all of them fall short. */
static struct error *choose_hottest(struct chooser *chooser)
{
	cleanup_free uint32_t *order = calloc(chooser->code.count, sizeof(*order));
	struct named_code *code = chooser->code.items;
	double wanted = chooser->options->aot.coverage;
	double covered = 0;
	double total = 0;

	TRY_ALLOC(order);
	for (uint32_t i = 0; i < chooser->code.count; i++) {
		order[i] = i;
		total += (double)code[i].weight;
	}
	if (!total)
		return error_create("no sample is in a %s method, so --cover has none to choose; "
				    "record for longer, or raise -F",
				    chooser->format->runtime);
	qsort_r(order, chooser->code.count, sizeof(*order), compare_weights, code);
	for (size_t i = 0; i < chooser->code.count && 100 * covered < wanted * total; i++) {
		struct named_code *next = &code[order[i]];

		next->is_chosen = next->is_described && next->weight;
		covered += next->is_chosen ? (double)next->weight : 0;
	}
	if (100 * covered < wanted * total)
		log_warning(chooser->options->logger,
			    "the methods cover only %.1f%% of the managed samples; the others were "
			    "compiled before the recording began, or a profile cannot name them",
			    100 * covered / total);
	return NULL;
}

static bool is_chosen(const struct chooser *chooser, const struct method *method)
{
	const struct aot_options *options = &chooser->options->aot;

	return (!options->first_time || method->is_early) &&
	       (!options->coverage || chooser->code.items[method->code].is_chosen);
}

static struct error *add_sampled_methods(struct chooser *chooser)
{
	for (uint32_t i = 0; i < chooser->code.count; i++) {
		struct method method = { { intern_get(&chooser->names, i) }, i };

		if (!chooser->code.items[i].is_described && strchr(method.event.name, ':'))
			TRY_ALLOC(vector_push(&chooser->methods, method));
		chooser->code.items[i].is_described = true;
	}
	return NULL;
}

struct error *aot_chooser_complete(struct sink *sink)
{
	struct chooser *chooser = container_of(sink, struct chooser, sink);
	const struct export_options *options = chooser->options;
	CLEANUP(vector_deinit) described_vector chosen = {};
	CLEANUP(vector_deinit) described_vector images = {};

	if (chooser->format->takes_names)
		TRY(add_sampled_methods(chooser));
	if (!chooser->methods.count)
		return error_create("%s has %s", options->title, chooser->format->remedy);
	if (options->aot.coverage)
		TRY(choose_hottest(chooser));
	vector_for_each(method, &chooser->methods) {
		method->event.weight = chooser->code.items[method->code].weight;
		if (method->is_image)
			TRY_ALLOC(vector_push(&images, method->event));
		else if (is_chosen(chooser, method))
			TRY_ALLOC(vector_push(&chosen, method->event));
	}
	return chooser->format->write(&chosen, &images, options, chooser->out,
				      chooser->methods.count - images.count);
}

static void destroy(struct sink *sink)
{
	struct chooser *chooser = container_of(sink, struct chooser, sink);

	hash_map_deinit(&chooser->first_times);
	intern_table_deinit(&chooser->names);
	vector_deinit(&chooser->code);
	intern_table_deinit(&chooser->details);
	vector_deinit(&chooser->methods);
	buffer_deinit(&chooser->key);
	id_memo_deinit(&chooser->site_codes);
	free(chooser);
}

struct error *aot_chooser_create(const struct aot_format *format,
				 const struct export_options *options, FILE *out,
				 struct sink **sink)
{
	struct chooser chooser = { SINK(NULL, begin, consume, .destroy = destroy), format, options,
				   out };

	return sink_create(&chooser, sizeof(chooser), sink);
}
