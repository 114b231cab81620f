#include "symbolizer/space/code_table.h"

#include <string.h>

#define MAX_TEXT_LENGTH 8192
#define MAX_UNWIND_SIZE (1u << 20)
#define MAX_LINES (1u << 16)
#define FEW_METHODS 4096
#define NO_BYTES UINT64_MAX

/* The parts that few methods have. Lines, their file names and unwind data follow it. */
struct details {
	size_t size;
	const void *unwind_data;
	uint32_t unwind_size;
	uint32_t unwind_header_size;
	uint32_t line_count;
	struct code_line lines[];
};

struct method {
	struct range_value shared;
	uint32_t size;
	uint64_t id;
	uint64_t start;
	uint64_t time;        /* when it was announced */
	uint64_t latest_time; /* 0 unless it came from a map with no times */
	uint64_t valid_from;
	uint64_t bytes; /* a position in the ring */
	struct details *details;
	struct attachment unwind;
	uint8_t frame;
	bool is_ambiguous;
	bool is_sampled;
	char text[]; /* the name, then the variant */
};

static struct code_store *store_of(const struct range_map *table)
{
	return container_of(table->owner, struct code_store, owner);
}

static struct method *method_of(const struct range *range)
{
	return container_of(range->value, struct method, shared);
}

static const char *variant_of(const struct method *method)
{
	return method->text + strlen(method->text) + 1;
}

static size_t method_memory(const struct method *method)
{
	return sizeof(*method) + strlen(method->text) + strlen(variant_of(method)) +
	       2 * sizeof(struct range) + (method->details ? method->details->size : 0);
}

static void release(struct range_owner *owner, struct range_value *value)
{
	struct method *method = container_of(value, struct method, shared);

	container_of(owner, struct code_store, owner)->memory -= method_memory(method);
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

static struct details *details_create(const struct code_info *code)
{
	size_t unwind_size =
		code->unwind_data && code->unwind_size <= MAX_UNWIND_SIZE ? code->unwind_size : 0;
	size_t count = code->lines && code->line_count <= MAX_LINES ? code->line_count : 0;
	size_t size = sizeof(struct details) + code_lines_size(code->lines, count) + unwind_size;
	struct details *details = count || unwind_size ? malloc(size) : NULL;

	if (!details)
		return NULL;
	*details = (struct details){ size, NULL, unwind_size, code->unwind_header_size, count };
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
		.shared = { 1 },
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
	static const struct details none;
	const struct details *details = method->details ?: &none;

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

/* Removes all the pieces that are left of a method. */
static void retire(struct range_map *table, const struct method *method)
{
	const struct method old = *method;

	range_map_for_each(piece, table, old.start, old.start + old.size) {
		if (method_of(&piece)->id == old.id)
			range_map_erase(table, piece.start, piece.end);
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

static bool place(struct range_map *table, struct method *added, bool is_late, uint64_t lost_time)
{
	uint64_t end = added->start + added->size;
	uint64_t next = added->start;
	bool has_replaced = false;

	range_map_for_each(piece, table, added->start, end) {
		struct method *old = method_of(&piece);
		enum outcome outcome = resolve_overlap(old, added, is_late);

		if (outcome == OLD_STAYS) {
			if (!range_map_assign(table, next, piece.start, &added->shared))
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
	return range_map_assign(table, next, end, &added->shared);
}

struct error *code_table_load(struct range_map *table, uint64_t time, uint64_t lost_time,
			      const struct code_info *code, uint64_t id)
{
	struct code_store *store = store_of(table);

	/* A process that fills the budget must not cost those with little code their names. */
	size_t reserve = range_map_count(table) < FEW_METHODS ? store->budget / 16 : 0;

	if (store->memory > store->budget + reserve) {
		if (!store->has_overflowed)
			log_warning(store->logger,
				    "JIT names fill their %zu MB; new methods go unnamed",
				    store->budget >> 20);
		store->has_overflowed = true;
		TRY_ALLOC(range_map_erase(table, code->start, code->start + code->size));
		return NULL;
	}
	struct method *method = method_create(store, time, code, id);

	TRY_ALLOC(method);
	bool is_placed = place(table, method, code->is_late, lost_time);

	range_value_drop(table->owner, &method->shared);
	TRY_ALLOC(is_placed);
	return NULL;
}

bool code_table_unload(struct range_map *table, uint64_t time, uint64_t start, uint64_t end)
{
	bool has_retired = false;

	range_map_for_each(piece, table, start, end) {
		const struct method *method = method_of(&piece);

		if (method->start >= start && method->valid_from <= time &&
		    method->latest_time != UINT64_MAX) {
			retire(table, method);
			has_retired = true;
		}
	}
	return has_retired;
}

size_t code_table_erase_unseen(struct range_map *table, size_t size)
{
	const struct code_store *store = store_of(table);
	size_t goal = store->memory - min_u64(size, store->memory);
	size_t count = 0;

	range_map_for_each(piece, table, 0, UINT64_MAX) {
		if (store->memory <= goal)
			break;
		if (!method_of(&piece)->is_sampled && !method_of(&piece)->unwind.data)
			count += range_map_erase(table, piece.start, piece.end);
	}
	return count;
}

struct method *code_table_find(const struct range_map *table, uint64_t time, uint64_t start,
			       uint64_t end, struct range *piece)
{
	for (*piece = (struct range){ .end = start }; range_map_step(table, piece, end);) {
		if (method_of(piece)->valid_from <= time)
			return method_of(piece);
	}
	return NULL;
}
