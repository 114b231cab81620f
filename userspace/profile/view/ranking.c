#include "profile/view/ranking.h"

#define FADED_AWAY 0.05 /* samples */

struct ranker {
	struct sink sink;
	uint32_t detail;
	enum ranking_owner owner;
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
	buffer_string(&key, function.owner);
	TRY_ALLOC(!key.failed);
	*id = intern(&ranking->function_keys, key.data, key.size);
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id < ranking->functions.count)
		return NULL;
	function.name = intern_get(&ranking->function_keys, *id);
	function.module = function.name + strlen(function.name) + 1;
	function.owner = function.module + strlen(function.module) + 1;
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

/* The functions of one owner. */
struct id_cache {
	char owner[256];
	uint64_t key;        /* differs between owners */
	struct hash_map ids; /* by that and the profile's function: the ranking's, plus one */
};

static void id_cache_deinit(struct id_cache *cache)
{
	hash_map_deinit(&cache->ids);
}

static void choose_owner(struct id_cache *cache, enum ranking_owner owner,
			 const struct profile *profile, const struct profile_context *context)
{
	uint32_t name = owner == OWNER_CGROUP    ? context->cgroup
			: owner == OWNER_COMMAND ? context->thread_name
						 : context->process_name;
	int length = owner == OWNER_PROCESS ? sprintf(cache->owner, "%d:", context->pid) : 0;

	snprintf(cache->owner + length, sizeof(cache->owner) - length, "%s",
		 profile_string(profile, name));
}

static struct error *rank_function(struct ranking *ranking, const struct profile *profile,
				   uint32_t function, struct id_cache *cache, uint32_t *id)
{
	struct hash_entry *known = hash_map_insert(&cache->ids, cache->key << 32 | function);

	TRY_ALLOC(known);
	if (!known->number) {
		struct function_text text = profile_function_text(profile, function);

		TRY(find_function(
			ranking,
			(struct ranked_function){ text.name, text.module, cache->owner, text.kind },
			id));
		known->number = *id + 1;
	}
	*id = known->number - 1;
	return NULL;
}

static struct error *add_stack(struct ranking *ranking, const struct profile *profile,
			       struct profile_stack stack, struct amount amount,
			       struct id_cache *cache)
{
	struct ranked_call call = {};

	ranking->stack_count++;
	ranking->whole += (double)amount.period;
	for (size_t i = 0; i < stack.depth; i++, call.callee = call.caller) {
		uint32_t function = profile_stack_function(profile, stack, i);
		size_t index;

		TRY(rank_function(ranking, profile, function, cache, &call.caller));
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
				  const struct column *column, enum ranking_owner owner)
{
	const struct profile *profile = view->profile;
	CLEANUP(id_cache_deinit) struct id_cache cache = {};

	vector_for_each(entry, &profile->entries) {
		struct amount amount = view_amount(view, column, entry->event, entry->amount);

		if (owner) {
			choose_owner(&cache, owner, profile,
				     profile_context(profile, entry->context));
			cache.key = entry->context;
		}
		if (amount.samples)
			TRY(add_stack(ranking, profile, profile_stack(profile, entry->stack),
				      amount, &cache));
	}
	return NULL;
}

/* Fades a total, and says whether it still counts for anything. */
static bool fade_total(struct faded *total, double kept)
{
	*total = (struct faded){ .weight = total->weight * kept, .samples = total->samples * kept };
	return total->samples >= FADED_AWAY;
}

static int compare_weights(double a, double b)
{
	return (a < b) - (a > b);
}

static int compare_functions(const void *first, const void *second, void *functions)
{
	const struct ranked_function *all = functions;

	return compare_weights(all[*(const uint32_t *)first].total.weight,
			       all[*(const uint32_t *)second].total.weight);
}

static int compare_calls(const void *first, const void *second)
{
	return compare_weights(((const struct ranked_call *)first)->total.weight,
			       ((const struct ranked_call *)second)->total.weight);
}

/* Copies the heaviest functions, and sets `new_ids` to their ids plus one. */
static struct error *keep_functions(struct ranking *ranking, struct ranking *old, double kept,
				    uint32_t *new_ids)
{
	CLEANUP(vector_deinit) u32_vector order = {};

	for (uint32_t i = 0; i < old->functions.count; i++) {
		old->functions.items[i].self *= kept;
		if (fade_total(&old->functions.items[i].total, kept))
			TRY_ALLOC(vector_push(&order, i));
	}
	if (order.count > MAX_RANKED_FUNCTIONS) {
		vector_sort_with(&order, compare_functions, old->functions.items);
		ranking->evicted += order.count - MAX_RANKED_FUNCTIONS;
		order.count = MAX_RANKED_FUNCTIONS;
	}
	vector_for_each(id, &order) {
		TRY(find_function(ranking, old->functions.items[*id], &new_ids[*id]));
		new_ids[*id]++;
	}
	return NULL;
}

static struct error *keep_calls(struct ranking *ranking, struct ranking *old, double kept,
				const uint32_t *new_ids)
{
	if (old->calls.count > MAX_RANKED_CALLS)
		vector_sort(&old->calls, compare_calls);
	vector_for_each(call, &old->calls) {
		uint32_t caller = new_ids[call->caller];
		uint32_t callee = new_ids[call->callee];
		size_t index;

		if (!caller || !callee || !fade_total(&call->total, kept))
			continue;
		if (ranking->calls.count == MAX_RANKED_CALLS)
			ranking->evicted++;
		else
			TRY(find_call(ranking,
				      (struct ranked_call){ caller - 1, callee - 1, call->total },
				      &index));
	}
	return NULL;
}

/* Interned names cannot be removed, so what is kept moves to a new ranking. */
static struct error *fade(struct ranking *ranking, double kept)
{
	CLEANUP(ranking_deinit) struct ranking old = *ranking;
	cleanup_free uint32_t *new_ids = calloc(old.functions.count + 1, sizeof(*new_ids));

	*ranking = (struct ranking){ .seconds = old.seconds * kept, .evicted = old.evicted };
	TRY_ALLOC(new_ids);
	TRY_ALLOC(vector_reserve(&ranking->functions, max_u64(old.functions.count, 1)));
	TRY(keep_functions(ranking, &old, kept, new_ids));
	ranking->whole = ranking->functions.count ? old.whole * kept : 0;
	return keep_calls(ranking, &old, kept, new_ids);
}

static struct error *start_profile(const struct ranker *ranker, struct profile **profile)
{
	static const uint32_t details[OWNER_COUNT] = {
		[OWNER_PROCESS] = DETAIL_PROCESS, [OWNER_CGROUP] = DETAIL_CGROUP
	};

	profile_destroy(take(*profile));
	TRY(profile_create(
		&(struct profile_options){ .detail = ranker->detail | details[ranker->owner] },
		profile));
	return sink_begin(profile_sink(*profile), ranker->info);
}

struct error *ranker_skip(struct ranker *ranker)
{
	return start_profile(ranker, &ranker->interval);
}

struct error *ranker_set_owner(struct ranker *ranker, enum ranking_owner owner)
{
	ranker->owner = owner;
	for (size_t i = 0; i < ARRAY_SIZE(ranker->rankings); i++) {
		ranking_deinit(&ranker->rankings[i]);
		ranker->rankings[i] = (struct ranking){};
	}
	return ranker->info ? ranker_skip(ranker) : NULL;
}

struct error *ranker_advance(struct ranker *ranker, double kept, double seconds)
{
	struct view view = ranker->view;

	view.profile = ranker->interval;
	for (size_t i = 0; i < view.column_count; i++) {
		TRY(fade(&ranker->rankings[i], kept));
		TRY(add_interval(&ranker->rankings[i], &view, &view.columns[i], ranker->owner));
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

struct error *ranker_create(uint32_t detail, struct ranker **out)
{
	TRY_ALLOC(*out = calloc(1, sizeof(**out)));
	(*out)->sink = SINK(NULL, .begin = begin, .consume = consume);
	(*out)->detail = detail;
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
