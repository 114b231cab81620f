/*
 * The recent weight of each function and each call in a live stream. Old samples fade, and what has
 * faded away is forgotten, so memory does not grow with time.
 */
#pragma once

#include "common/hash_map.h"
#include "profile/view/view.h"

/* The most that each event keeps from one interval to the next. A new interval may add more. */
#define MAX_RANKED_FUNCTIONS 20000
#define MAX_RANKED_CALLS 60000

/* A weight that includes callees. */
struct faded {
	double weight;
	double samples;
	uint64_t last_stack; /* the last one added, so that a recursive stack counts once */
};

struct ranked_function {
	const char *name; /* unescaped */
	const char *module;
	const char *owner; /* its process or cgroup, or empty */
	enum module_kind kind;
	double self;
	struct faded total;
};

struct ranked_call {
	uint32_t caller; /* indexes into the functions */
	uint32_t callee;
	struct faded total;
};

/* One event's. Pointers and indexes hold until the next ranker_advance(). */
struct ranking {
	VECTOR(struct ranked_function) functions;
	VECTOR(struct ranked_call) calls;
	double whole;
	double seconds;   /* faded as the weights are, so whole / seconds is a rate */
	uint64_t evicted; /* functions and calls that a cap pushed out before they had faded */
	uint64_t stack_count;
	struct intern_table function_keys;
	struct hash_map call_keys;
};

/* Whose samples of one function to tell apart. */
enum ranking_owner {
	OWNER_NONE,
	OWNER_PROCESS,
	OWNER_COMMAND,
	OWNER_CGROUP,
	OWNER_COUNT,
};

struct ranker;

/* `detail` is of enum profile_detail. */
struct error *ranker_create(uint32_t detail, struct ranker **out);
void ranker_destroy(struct ranker *ranker);
DEFINE_OWNED(ranker)

/*
 * It comes after the namer, and the ranker owns it. The rest is for after it has begun, and for as
 * long as the stream_info lasts.
 */
struct sink *ranker_sink(struct ranker *ranker);
/* Multiplies all weights by `kept`, and adds the samples of the `seconds` since the last call. */
struct error *ranker_advance(struct ranker *ranker, double kept, double seconds);
/* Forgets all samples, if the stream has begun. */
struct error *ranker_set_owner(struct ranker *ranker, enum ranking_owner owner);
/* Drops the samples since the last call, and leaves the rankings as they are. */
struct error *ranker_skip(struct ranker *ranker);

/* Its columns name the events. They hold no samples. */
const struct view *ranker_view(const struct ranker *ranker);
const struct ranking *ranker_ranking(const struct ranker *ranker, size_t column);
