#include "profile/heap/mono_roots.h"

#define SOURCE_STATIC 3

void mono_root_ranges_deinit(struct mono_root_ranges *ranges)
{
	vector_deinit(&ranges->ranges);
	intern_table_deinit(&ranges->names);
}

struct error *mono_root_ranges_add(struct mono_root_ranges *ranges, struct mono_root_range range)
{
	TRY_ALLOC((range.name = intern_copy(&ranges->names, range.name ?: "")) &&
		  vector_push(&ranges->ranges, range));
	return NULL;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct mono_root_range *a = left;
	const struct mono_root_range *b = right;

	return compare_u64(a->start, b->start) ?: compare_u64(a->time, b->time);
}

static void keep_present(struct mono_root_ranges *all, uint64_t time)
{
	struct mono_root_range *ranges = all->ranges.items;
	size_t kept = 0;

	vector_sort(&all->ranges, compare_ranges);
	for (size_t i = 0; i < all->ranges.count; i++) {
		bool is_replaced = i + 1 < all->ranges.count &&
				   ranges[i + 1].start == ranges[i].start &&
				   ranges[i + 1].time <= time;

		if (ranges[i].size && ranges[i].time <= time && !is_replaced)
			ranges[kept++] = ranges[i];
	}
	all->ranges.count = kept;
}

static const char *group_of(const struct mono_root_range *range)
{
	static const char *const groups[] = {
		[1] = "[local vars]",           [2] = "[finalizer queue]",
		[SOURCE_STATIC] = HEAP_STATICS, [4] = "[thread static vars]",
		[5] = "[context static vars]",  [6] = "[handles]",
	};

	return range && range->source < ARRAY_SIZE(groups) && groups[range->source]
		       ? groups[range->source]
		       : "[other roots]";
}

struct error *mono_roots_add(struct mono_root_ranges *ranges, const heap_link_vector *roots,
			     uint64_t time, const struct heap_type_namer *namer,
			     struct heap_builder *builder)
{
	keep_present(ranges, time);
	vector_for_each(root, roots) {
		const struct mono_root_range *all = ranges->ranges.items;
		size_t after =
			partition_point(i, 0, ranges->ranges.count, all[i].start <= root->from);
		const struct mono_root_range *range =
			after && root->from - all[after - 1].start < all[after - 1].size
				? &all[after - 1]
				: NULL;
		const char *field = NULL;

		if (range && range->source == SOURCE_STATIC)
			field = range->key ? namer->name(namer->context, range->key) : range->name;
		TRY(heap_builder_add_root(builder, group_of(range), field, root->to));
	}
	return NULL;
}
