#include "symbolizer/space/code_table.h"

#include "symbolizer/space/method_pack.h"

#define MAX_TEXT_LENGTH 8192
#define MAX_UNWIND_SIZE (1u << 20)
#define MAX_LINES (1u << 16)
#define FEW_METHODS 4096
#define FEWEST_LOADS_TO_PACK 8192
#define NO_BYTES UINT64_MAX

static void release(struct range_owner *owner, struct range_value *value)
{
	struct code_store *store = container_of(owner, struct code_store, owner);
	struct code_entry *entry = container_of(value, struct code_entry, shared);

	if (entry->is_pack) {
		method_pack_release(store, entry);
		return;
	}
	struct method *method = container_of(entry, struct method, entry);

	store->memory -= method_memory(method);
	attachment_clear(&method->unwind);
	free(method->details);
	free(method);
}

void code_store_init(struct code_store *store, const struct logger *logger, size_t ring_size,
		     size_t budget)
{
	*store = (struct code_store){
		.owner = { release }, .logger = logger, .ring_size = ring_size, .budget = budget
	};
}

void code_store_deinit(struct code_store *store)
{
	assert(store->memory == 0);
	free(store->ring);
}

static uint64_t keep_bytes(struct code_store *store, const void *bytes, size_t size)
{
	if (!bytes || size > store->ring_size / 4)
		return NO_BYTES;
	if (!store->ring)
		store->ring = malloc(store->ring_size);
	if (!store->ring)
		return NO_BYTES;
	size_t room = store->ring_size - store->ring_head % store->ring_size;
	uint64_t position = store->ring_head + (size > room ? room : 0);

	memcpy(store->ring + position % store->ring_size, bytes, size);
	store->ring_head = position + size;
	return position;
}

static const void *bytes_of(const struct code_store *store, const struct method *method)
{
	if (method->bytes == NO_BYTES || store->ring_head - method->bytes > store->ring_size)
		return NULL;
	return store->ring + method->bytes % store->ring_size;
}

static struct method_details *details_create(const struct code_info *code)
{
	size_t unwind_size =
		code->unwind_data && code->unwind_size <= MAX_UNWIND_SIZE ? code->unwind_size : 0;
	size_t count = code->lines && code->line_count <= MAX_LINES ? code->line_count : 0;
	size_t size =
		sizeof(struct method_details) + code_lines_size(code->lines, count) + unwind_size;
	struct method_details *details = count || unwind_size ? malloc(size) : NULL;

	if (!details)
		return NULL;
	*details =
		(struct method_details){ size, NULL, unwind_size, code->unwind_header_size, count };
	char *end = code_lines_copy(details->lines, code->lines, count);

	if (unwind_size)
		details->unwind_data = memcpy(end, code->unwind_data, unwind_size);
	return details;
}

/* The caller holds the one reference. */
static struct method *method_create(struct code_store *store, uint64_t time,
				    const struct code_info *code, uint64_t id)
{
	const char *variant = code->variant ?: "";
	size_t name_length = strnlen(code->name, MAX_TEXT_LENGTH);
	size_t variant_length = strnlen(variant, MAX_TEXT_LENGTH);
	struct method *method = malloc(sizeof(*method) + name_length + variant_length + 2);

	if (!method)
		return NULL;
	*method = (struct method){
		.entry.shared = { 1 },
		.size = code->size,
		.id = id,
		.start = code->start,
		.time = time,
		.latest_time = code->latest_time,
		.valid_from = time,
		.bytes = keep_bytes(store, code->bytes, code->size),
		.details = details_create(code),
		.frame = code->frame,
	};
	char *next = mempcpy(method->text, code->name, name_length);

	*next++ = '\0';
	*(char *)mempcpy(next, variant, variant_length) = '\0';
	store->memory += method_memory(method);
	return method;
}

uint64_t method_id(const struct method *method)
{
	return method->id;
}

bool method_is_ambiguous(const struct method *method)
{
	return method->is_ambiguous;
}

static struct code_info describe(const struct method *method)
{
	static const struct method_details none;
	const struct method_details *details = method->details ?: &none;

	return (struct code_info){
		.start = method->start,
		.size = method->size,
		.name = method->text,
		.variant = *variant_of(method) ? variant_of(method) : NULL,
		.frame = method->frame,
		.unwind_data = details->unwind_data,
		.unwind_size = details->unwind_size,
		.unwind_header_size = details->unwind_header_size,
		.lines = details->line_count ? details->lines : NULL,
		.line_count = details->line_count,
		.latest_time = method->latest_time,
	};
}

struct loaded_code method_code(const struct code_store *store, struct method *method)
{
	struct loaded_code code = { describe(method), &method->unwind };

	code.info.bytes = bytes_of(store, method);
	return code;
}

struct symbol method_use_symbol(struct method *method)
{
	struct code_info code = describe(method);
	struct symbol symbol = code_symbol(&code);

	symbol.id = method->id;
	method->is_sampled = true;
	return symbol;
}

void code_table_clear(struct code_table *table)
{
	range_map_clear(&table->ranges);
	table->packed_count = table->recent_loads = 0;
}

struct code_table code_table_copy(const struct code_table *table)
{
	return (struct code_table){ range_map_copy(&table->ranges), table->packed_count };
}

/* As range_map_step(), but takes methods out of the packs that it meets. */
static bool next_method(struct code_table *table, struct range *piece, uint64_t end)
{
	uint64_t start = piece->end;

	while (range_map_step(&table->ranges, piece, end)) {
		if (!holds_pack(piece))
			return true;
		if (!method_pack_open(table, *piece, start, end))
			return false;
		piece->end = start;
	}
	return false;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define for_each_method(piece, table, from, to)                                                    \
	for (struct range piece = { .end = (from) }; next_method(table, &piece, to);)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Removes all the pieces that are left of a method. */
static void retire(struct code_table *table, const struct method *method)
{
	const struct method old = *method;

	range_map_for_each(piece, &table->ranges, old.start, old.start + old.size) {
		if (!holds_pack(&piece) && method_of(&piece)->id == old.id)
			range_map_erase(&table->ranges, piece.start, piece.end);
	}
}

static bool is_strictly_inside(const struct method *inner, const struct method *outer)
{
	/* A method at the start of another replaces it, unless that one is a block of stubs. */
	return inner->size < outer->size &&
	       inner->start >= outer->start + (outer->frame != CODE_FRAME_STUBS) &&
	       inner->start + inner->size <= outer->start + outer->size;
}

static bool has_same_name(const struct method *a, const struct method *b)
{
	return a->start == b->start && a->size == b->size && strcmp(a->text, b->text) == 0;
}

enum outcome {
	OLD_STAYS,
	OLD_SHRINKS, /* it keeps what the new one does not cover */
	OLD_GOES,
};

static enum outcome resolve_overlap(const struct method *old, const struct method *added,
				    bool is_late)
{
	bool is_untimed = added->latest_time;

	if (is_strictly_inside(added, old))
		return OLD_SHRINKS;
	/* Lines of a map that were read together have no order, so the inner one wins. */
	if (is_strictly_inside(old, added) &&
	    (added->frame == CODE_FRAME_STUBS ||
	     (is_untimed && added->time <= max_u64(old->time, old->latest_time))))
		return OLD_STAYS;
	/*
	 * Keep the old method if the new record is older, or if it comes from a perf map and
	 * repeats a jitdump entry, which has an exact time.
	 */
	if (!old->latest_time && (is_untimed ? added->latest_time : added->time) < old->time)
		return OLD_STAYS;
	if (is_untimed && !old->latest_time && old->start == added->start &&
	    added->time <= old->time)
		return OLD_STAYS;
	if ((is_untimed || is_late) && has_same_name(old, added) && !added->details)
		return OLD_STAYS;
	return is_untimed ? OLD_SHRINKS : OLD_GOES;
}

static bool place(struct code_table *table, struct method *added, bool is_late, uint64_t lost_time)
{
	uint64_t end = added->start + added->size;
	uint64_t next = added->start;
	bool has_replaced = false;

	for_each_method(piece, table, added->start, end) {
		struct method *old = method_of(&piece);
		enum outcome outcome = resolve_overlap(old, added, is_late);

		if (outcome == OLD_STAYS) {
			if (!range_map_assign(&table->ranges, next, piece.start,
					      &added->entry.shared))
				return false;
			next = piece.end;
			continue;
		}
		if (has_same_name(old, added))
			lost_time = old->valid_from;
		else if (!is_strictly_inside(added, old))
			has_replaced = true;
		if (outcome == OLD_GOES)
			retire(table, old);
	}
	added->is_ambiguous = has_replaced && added->latest_time;
	if (is_late && !has_replaced)
		added->valid_from = min_u64(added->time, lost_time);
	return range_map_assign(&table->ranges, next, end, &added->entry.shared);
}

struct error *code_table_load(struct code_table *table, uint64_t time, uint64_t lost_time,
			      const struct code_info *code, uint64_t id)
{
	struct code_store *store = store_of(table);

	/* A process that fills the budget must not cost those with little code their names. */
	size_t reserve = code_table_count(table) < FEW_METHODS ? store->budget / 16 : 0;

	if (store->memory > store->budget + reserve) {
		if (!store->has_overflowed)
			log_warning(store->logger,
				    "JIT names fill their %zu MB; new methods go unnamed",
				    store->budget >> 20);
		store->has_overflowed = true;
		/* A method that is cut must not be in a pack. */
		for_each_method(piece, table, code->start, code->start + code->size)
			continue;
		TRY_ALLOC(range_map_erase(&table->ranges, code->start, code->start + code->size));
		return NULL;
	}
	struct method *method = method_create(store, time, code, id);

	TRY_ALLOC(method);
	bool is_placed = place(table, method, code->is_late, lost_time);

	range_value_drop(table->ranges.owner, &method->entry.shared);
	TRY_ALLOC(is_placed);
	/* Packing visits every range, so it waits longer where many cannot be packed. */
	if (++table->recent_loads >=
	    max_u64(FEWEST_LOADS_TO_PACK, range_map_count(&table->ranges) / 4)) {
		table->recent_loads = 0;
		method_packs_make(table);
	}
	return NULL;
}

bool code_table_unload(struct code_table *table, uint64_t time, uint64_t start, uint64_t end)
{
	bool has_retired = false;

	for_each_method(piece, table, start, end) {
		const struct method *method = method_of(&piece);

		if (method->start >= start && method->valid_from <= time &&
		    method->latest_time != UINT64_MAX) {
			retire(table, method);
			has_retired = true;
		}
	}
	return has_retired;
}

size_t code_table_erase_unseen(struct code_table *table, size_t size)
{
	const struct code_store *store = store_of(table);
	size_t goal = store->memory - min_u64(size, store->memory);
	size_t count = 0;

	for_each_method(piece, table, 0, UINT64_MAX) {
		if (store->memory <= goal)
			break;
		if (!method_of(&piece)->is_sampled && !method_of(&piece)->unwind.data)
			count += range_map_erase(&table->ranges, piece.start, piece.end);
	}
	return count;
}

struct method *code_table_find(struct code_table *table, uint64_t time, uint64_t start,
			       uint64_t end, struct range *piece)
{
	for (*piece = (struct range){ .end = start }; next_method(table, piece, end);) {
		if (method_of(piece)->valid_from <= time)
			return method_of(piece);
	}
	return NULL;
}
