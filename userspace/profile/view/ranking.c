#include "profile/view/ranking.h"

#define FADED_AWAY 0.05 /* samples */
#define FORGOTTEN UINT32_MAX

struct ranker {
	struct sink sink;
	const struct stream_info *info;
	struct profile *interval; /* the samples that have yet to be ranked */
	struct profile *events;   /* stays empty, so that every event has a column */
	struct view view;
	struct ranking rankings[MAX_COUNTERS];
};

static void ranking_deinit(struct ranking *ranking)
{
	vector_deinit(&ranking->functions);
	vector_deinit(&ranking->calls);
	intern_table_deinit(&ranking->function_keys);
	hash_map_deinit(&ranking->call_keys);
}

/* Adds the function if it is new, with names of the ranking's own. */
static struct error *find_function(struct ranking *ranking, struct ranked_function function,
				   uint32_t *id)
{
	CLEANUP(buffer_deinit) struct buffer key = {};

	buffer_string(&key, function.name);
	buffer_string(&key, function.module);
	TRY_ALLOC(!key.failed);
	*id = intern(&ranking->function_keys, key.data, key.size);
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id < ranking->functions.count)
		return NULL;
	function.name = intern_get(&ranking->function_keys, *id);
	function.module = function.name + strlen(function.name) + 1;
	TRY_ALLOC(vector_push(&ranking->functions, function));
	return NULL;
}

static struct error *find_call(struct ranking *ranking, struct ranked_call call, size_t *index)
{
	struct hash_entry *entry =
		hash_map_insert(&ranking->call_keys, (uint64_t)call.caller << 32 | call.callee);

	TRY_ALLOC(entry);
	if (!entry->number) {
		TRY_ALLOC(vector_push(&ranking->calls, call));
		entry->number = ranking->calls.count;
	}
	*index = entry->number - 1;
	return NULL;
}

static void add_once(struct faded *total, struct amount amount, uint64_t stack)
{
	if (total->last_stack == stack)
		return;
	total->last_stack = stack;
	total->weight += (double)amount.period;
	total->samples += (double)amount.samples;
}

/* `ids` caches, for each of the profile's functions, the ranking's plus one. */
static struct error *rank_function(struct ranking *ranking, const struct profile *profile,
				   uint32_t function, uint32_t *ids, uint32_t *id)
{
	if (!ids[function]) {
		const struct profile_function *source = profile_function(profile, function);
		const struct profile_module *module = &profile->modules.items[source->module];
		struct ranked_function wanted = {
			.name = profile_string(profile, source->name),
			.module = profile_string(profile, module->path),
			.kind = module->kind,
		};

		TRY(find_function(ranking, wanted, id));
		ids[function] = *id + 1;
	}
	*id = ids[function] - 1;
	return NULL;
}

static struct error *add_stack(struct ranking *ranking, const struct profile *profile,
			       struct profile_stack stack, struct amount amount, uint32_t *ids)
{
	struct ranked_call call = {};

	ranking->stack_count++;
	ranking->whole += (double)amount.period;
	for (size_t i = 0; i < stack.depth; i++, call.callee = call.caller) {
		uint32_t function = profile->locations.items[stack.locations[i]].function;
		size_t index;

		TRY(rank_function(ranking, profile, function, ids, &call.caller));
		add_once(&ranking->functions.items[call.caller].total, amount,
			 ranking->stack_count);
		if (!i) {
			ranking->functions.items[call.caller].self += (double)amount.period;
			continue;
		}
		TRY(find_call(ranking, call, &index));
		add_once(&ranking->calls.items[index].total, amount, ranking->stack_count);
	}
	return NULL;
}

static struct error *add_interval(struct ranking *ranking, const struct view *view,
				  const struct column *column)
{
	const struct profile *profile = view->profile;
	cleanup_free uint32_t *ids = calloc(profile->functions.values.count, sizeof(*ids));

	TRY_ALLOC(ids);
	vector_for_each(entry, &profile->entries) {
		struct amount amount = view_amount(view, column, entry->event, entry->amount);

		if (amount.samples)
			TRY(add_stack(ranking, profile, profile_stack(profile, entry->stack),
				      amount, ids));
	}
	return NULL;
}

/* Which items survive a fading. */
struct sieve {
	double kept;
	double lightest; /* the weight that an item must reach, if there are too many */
	size_t ties;     /* how many of just that weight there is room for */
	uint64_t *evicted;
};

static int compare_falling(const void *first, const void *second)
{
	double a = *(const double *)first;
	double b = *(const double *)second;

	return (a < b) - (a > b);
}

/* Reorders `weights`. */
static void make_room(struct sieve *sieve, double *weights, size_t count, size_t cap)
{
	sieve->lightest = -1;
	sieve->ties = 0;
	if (count <= cap)
		return;
	qsort(weights, count, sizeof(*weights), compare_falling);
	sieve->lightest = weights[cap - 1];
	while (sieve->ties < cap && weights[cap - 1 - sieve->ties] == sieve->lightest)
		sieve->ties++;
}

/* Fades the total, and says whether to keep it. */
static bool sift(struct sieve *sieve, struct faded *total)
{
	double weight = total->weight;

	*total = (struct faded){ .weight = weight * sieve->kept,
				 .samples = total->samples * sieve->kept };
	if (total->samples < FADED_AWAY)
		return false;
	if (weight > sieve->lightest)
		return true;
	if (weight == sieve->lightest && sieve->ties) {
		sieve->ties--;
		return true;
	}
	++*sieve->evicted;
	return false;
}

static struct error *keep_functions(struct ranking *ranking, const struct ranking *old,
				    struct sieve sieve, uint32_t *new_ids)
{
	cleanup_free double *weights = calloc(old->functions.count + 1, sizeof(*weights));

	TRY_ALLOC(weights);
	for (size_t i = 0; i < old->functions.count; i++)
		weights[i] = old->functions.items[i].total.weight;
	make_room(&sieve, weights, old->functions.count, MAX_RANKED_FUNCTIONS);
	for (size_t i = 0; i < old->functions.count; i++) {
		struct ranked_function function = old->functions.items[i];

		new_ids[i] = FORGOTTEN;
		function.self *= sieve.kept;
		if (sift(&sieve, &function.total))
			TRY(find_function(ranking, function, &new_ids[i]));
	}
	return NULL;
}

static struct error *keep_calls(struct ranking *ranking, const struct ranking *old,
				struct sieve sieve, const uint32_t *new_ids)
{
	cleanup_free double *weights = calloc(old->calls.count + 1, sizeof(*weights));

	TRY_ALLOC(weights);
	for (size_t i = 0; i < old->calls.count; i++)
		weights[i] = old->calls.items[i].total.weight;
	make_room(&sieve, weights, old->calls.count, MAX_RANKED_CALLS);
	vector_for_each(known, &old->calls) {
		struct ranked_call call = { new_ids[known->caller], new_ids[known->callee],
					    known->total };
		size_t index;

		if (call.caller != FORGOTTEN && call.callee != FORGOTTEN &&
		    sift(&sieve, &call.total))
			TRY(find_call(ranking, call, &index));
	}
	return NULL;
}

/* Interned names cannot be removed, so the survivors move to a new ranking. */
static struct error *fade(struct ranking *ranking, double kept)
{
	CLEANUP(ranking_deinit) struct ranking old = *ranking;
	cleanup_free uint32_t *new_ids = calloc(old.functions.count + 1, sizeof(*new_ids));
	struct sieve sieve = { .kept = kept, .evicted = &ranking->evicted };

	*ranking = (struct ranking){ .seconds = old.seconds * kept, .evicted = old.evicted };
	TRY_ALLOC(new_ids);
	TRY_ALLOC(vector_reserve(&ranking->functions, max_u64(old.functions.count, 1)));
	TRY(keep_functions(ranking, &old, sieve, new_ids));
	ranking->whole = ranking->functions.count ? old.whole * kept : 0;
	return keep_calls(ranking, &old, sieve, new_ids);
}

static struct error *start_profile(const struct ranker *ranker, struct profile **profile)
{
	profile_destroy(take(*profile));
	TRY(profile_create(&(struct profile_options){}, profile));
	return sink_begin(profile_sink(*profile), ranker->info);
}

struct error *ranker_skip(struct ranker *ranker)
{
	return start_profile(ranker, &ranker->interval);
}

struct error *ranker_advance(struct ranker *ranker, double kept, double seconds)
{
	struct view view = ranker->view;

	view.profile = ranker->interval;
	for (size_t i = 0; i < view.column_count; i++) {
		TRY(fade(&ranker->rankings[i], kept));
		TRY(add_interval(&ranker->rankings[i], &view, &view.columns[i]));
		ranker->rankings[i].seconds += seconds;
	}
	return ranker_skip(ranker);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	struct ranker *ranker = container_of(sink, struct ranker, sink);

	ranker->info = info;
	TRY(start_profile(ranker, &ranker->events));
	TRY(view_init(&ranker->view, ranker->events, &(struct view_options){}));
	return ranker_skip(ranker);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	return sink_consume(profile_sink(container_of(sink, struct ranker, sink)->interval), event);
}

struct error *ranker_create(struct ranker **out)
{
	static const struct sink_operations operations = { .begin = begin, .consume = consume };

	TRY_ALLOC(*out = calloc(1, sizeof(**out)));
	(*out)->sink.operations = &operations;
	return NULL;
}

void ranker_destroy(struct ranker *ranker)
{
	if (!ranker)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(ranker->rankings); i++)
		ranking_deinit(&ranker->rankings[i]);
	profile_destroy(ranker->interval);
	profile_destroy(ranker->events);
	free(ranker);
}

struct sink *ranker_sink(struct ranker *ranker)
{
	return &ranker->sink;
}

const struct view *ranker_view(const struct ranker *ranker)
{
	return &ranker->view;
}

const struct ranking *ranker_ranking(const struct ranker *ranker, size_t column)
{
	return &ranker->rankings[column];
}
