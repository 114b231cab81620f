/* Chooses the methods for `mono --aot=profile=FILE`, from the hook's events and the samples. */
#include "common/hash_map.h"
#include "formats/aot/records.h"
#include "formats/exporter.h"

/* Instances that share code have one name, and a detail each. */
struct named_code {
	uint64_t weight; /* of the samples whose innermost method it is */
	bool is_described;
	bool is_chosen;
};

struct method {
	uint32_t code;
	bool is_early;
};

struct chooser {
	struct sink sink;
	const struct export_options *options;
	FILE *out;
	uint64_t counters;           /* a bit for each whose samples count */
	struct hash_map first_times; /* by pid: of its first method */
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

static struct error *add_method(struct chooser *chooser, const struct event *event)
{
	const struct runtime_event *runtime = &event->runtime;
	struct hash_entry *first = hash_map_insert(&chooser->first_times, event->pid);
	uint32_t id = intern(&chooser->details, runtime->detail, runtime->detail_size);
	struct method method = {};

	TRY_ALLOC(first && id != INTERN_FAILED);
	TRY(find_code(chooser, runtime->name, &method.code));
	chooser->code.items[method.code].is_described = true;
	if (id == chooser->methods.count)
		TRY_ALLOC(vector_push(&chooser->methods, method));
	first->number = min_u64(first->number ?: UINT64_MAX, event->time);
	chooser->methods.items[id].is_early |=
		event->time - first->number <= chooser->options->aot.first_time;
	return NULL;
}

/* Time in native code, in a wrapper or in a trampoline goes to the method that called it. */
static struct error *add_sample(struct chooser *chooser, const struct sample *sample)
{
	if (sample->counter >= MAX_COUNTERS || !(chooser->counters >> sample->counter & 1))
		return NULL;
	for (uint32_t i = 0; i < sample->depth; i++) {
		const struct site *site = stack_site(&sample->stack, i);
		uint32_t id;

		if (!site->symbol || site->module->kind != MODULE_JIT ||
		    site->symbol->name[0] == '(')
			continue;
		TRY(find_code(chooser, site->symbol->name, &id));
		chooser->code.items[id].weight +=
			chooser->options->view.counts_samples ? 1 : sample->period;
		break;
	}
	return NULL;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct chooser *chooser = container_of(sink, struct chooser, sink);
	const struct runtime_event *runtime = &event->runtime;

	if (event->kind == EVENT_SAMPLE)
		return add_sample(chooser, &event->sample);
	if (event->kind == EVENT_RUNTIME && runtime->detail_size &&
	    (runtime->kind == RUNTIME_JIT || runtime->kind == RUNTIME_AOT_LOAD))
		return add_method(chooser, event);
	return NULL;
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
		return error_create("no sample is in a Mono method, so --cover has none to choose; "
				    "record for longer, or raise -F");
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

static struct error *finish(struct sink *sink)
{
	struct chooser *chooser = container_of(sink, struct chooser, sink);
	CLEANUP(vector_deinit) VECTOR(struct interned) chosen = {};
	const struct logger *logger = chooser->options->logger;
	size_t damaged;

	if (!chooser->methods.count)
		return error_create("%s has no methods from the Mono hook, which an AOT profile "
				    "needs; make it with `mixprof record -- mono PROGRAM`",
				    chooser->options->title);
	if (chooser->options->aot.coverage)
		TRY(choose_hottest(chooser));
	for (size_t i = 0; i < chooser->methods.count; i++) {
		if (is_chosen(chooser, &chooser->methods.items[i]))
			TRY_ALLOC(vector_push(&chosen, chooser->details.values.items[i]));
	}
	TRY(aot_records_write(chosen.items, chosen.count, chooser->out, &damaged));
	if (damaged)
		log_warning(logger, "leaving out %zu methods whose descriptions are damaged",
			    damaged);
	log_warning(logger, "the AOT profile lists %zu of the %zu methods that Mono loaded",
		    chosen.count - damaged, chooser->methods.count);
	return NULL;
}

static void destroy(struct sink *sink)
{
	struct chooser *chooser = container_of(sink, struct chooser, sink);

	hash_map_deinit(&chooser->first_times);
	intern_table_deinit(&chooser->names);
	vector_deinit(&chooser->code);
	intern_table_deinit(&chooser->details);
	vector_deinit(&chooser->methods);
	free(chooser);
}

static struct error *create_sink(const struct export_options *options, FILE *out,
				 struct sink **sink)
{
	struct chooser chooser = { SINK(NULL, begin, consume, finish, destroy), options, out };

	return sink_create(&chooser, sizeof(chooser), sink);
}

const struct exporter aot_profile_exporter = {
	.name = "aotprofile",
	.extensions = (const char *const[]){ ".aotprofile", ".aotprof", NULL },
	.is_binary = true,
	.detail = DETAIL_RAW_FRAMES,
	.create_sink = create_sink,
};
