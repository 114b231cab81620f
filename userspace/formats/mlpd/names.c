#include "formats/mlpd/names.h"

#include "common/clock.h"

/* The file gives no end for a native function, and mprof-report allows it this much. */
#define LARGEST_FUNCTION 4096
#define REPORT_HASH_SIZE 9371
#define ALIAS_INTERVAL MILLISECOND /* too short to free code and reuse its place */
#define MAX_CANDIDATES 65536

static int compare_code(const void *left, const void *right)
{
	const struct mlpd_code *a = left;
	const struct mlpd_code *b = right;

	return compare_u64(a->start, b->start) ?: compare_u64(a->time, b->time);
}

struct error *mlpd_names_init(struct mlpd_names *names, struct mlpd_log *log)
{
	*names = (struct mlpd_names){ .log = log };
	vector_sort(&log->methods, compare_code);
	vector_sort(&log->functions, compare_code);
	for (size_t i = 0; i < log->methods.count; i++) {
		const struct mlpd_code *method = &log->methods.items[i];
		struct hash_entry *entry = hash_map_insert(&names->by_pointer, method->pointer);

		TRY_ALLOC(entry);
		entry->number = i;
		names->largest_method = max_u64(names->largest_method, method->size);
	}
	for (size_t i = 0; i < log->functions.count; i++) {
		struct mlpd_code *function = &log->functions.items[i];
		uint64_t end = i + 1 < log->functions.count ? function[1].start : UINT64_MAX;

		function->size = min_u64(end - function->start, LARGEST_FUNCTION);
	}
	return NULL;
}

void mlpd_names_deinit(struct mlpd_names *names)
{
	hash_map_deinit(&names->by_pointer);
}

/* Of several names for one address, mprof-report takes the first in its hash table. */
static uint64_t report_order(const struct mlpd_code *method)
{
	return (method->pointer >> 2 & 0xffff) % REPORT_HASH_SIZE;
}

static bool is_same_code(const struct mlpd_code *a, const struct mlpd_code *b)
{
	return a->start == b->start && a->size == b->size;
}

/* Mono announces a wrapper or shared generic code under each of its names. */
static bool is_alias(const struct mlpd_code *a, const struct mlpd_code *b)
{
	const char *names[] = { strrchr(a->name, ':'), strrchr(b->name, ':') };
	size_t length = names[0] ? strcspn(names[0], "< ") : 0;

	if (!is_same_code(a, b))
		return false;
	return max_u64(a->time, b->time) - min_u64(a->time, b->time) < ALIAS_INTERVAL ||
	       (names[0] && names[1] && length == strcspn(names[1], "< ") &&
		memcmp(names[0], names[1], length) == 0);
}

static bool is_better(const struct mlpd_code *method, const struct mlpd_code *best, uint64_t time)
{
	if (is_alias(method, best))
		return report_order(method) < report_order(best);
	/* Prefer the last method loaded before the sample, or else the first loaded after it. */
	if (method->time <= time)
		return best->time > time || method->time > best->time;
	return best->time > time && method->time < best->time;
}

static const struct mlpd_code *find_method(const struct mlpd_names *names, uint64_t address,
					   uint64_t time)
{
	const struct mlpd_code *methods = names->log->methods.items;
	const struct mlpd_code *best = NULL;
	size_t after =
		partition_point(i, 0, names->log->methods.count, methods[i].start <= address);

	for (size_t i = after; i-- > 0 && after - i <= MAX_CANDIDATES &&
			       address - methods[i].start < names->largest_method;) {
		if (address - methods[i].start < methods[i].size &&
		    (!best || is_better(&methods[i], best, time)))
			best = &methods[i];
	}
	return best;
}

struct error *mlpd_names_stack(const struct mlpd_names *names, const struct mlpd_sample *sample,
			       u64_vector *addresses)
{
	const struct interned *stack = &names->log->stacks.values.items[sample->stack];
	bool has_leaf = sample->counter == FILE_SAMPLES;
	const struct mlpd_code *leaf =
		has_leaf ? find_method(names, sample->address, sample->time) : NULL;
	const struct mlpd_code *methods = names->log->methods.items;
	const uint64_t *pointers = stack->data;
	size_t depth = stack->size / sizeof(*pointers);

	TRY_ALLOC(vector_reserve(addresses, depth + 1));
	addresses->items[0] = leaf ? MLPD_METHOD_BASE + (leaf - methods)
				   : min_u64(sample->address, MLPD_METHOD_BASE - 1);
	addresses->count = has_leaf;
	for (size_t i = 0; i < depth; i++) {
		const struct hash_entry *entry = hash_map_find(&names->by_pointer, pointers[i]);
		size_t index = entry ? entry->number : names->log->methods.count;

		/* The stack starts with the sampled method, if Mono could tell which it was. */
		if (i || !entry || !leaf || !is_same_code(&methods[index], leaf))
			addresses->items[addresses->count++] = MLPD_METHOD_BASE + index;
	}
	return NULL;
}
