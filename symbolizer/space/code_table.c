#include "symbolizer/space/code_table.h"

#include <string.h>

#define MAX_TEXT_LENGTH 8192
#define MAX_UNWIND_SIZE (1u << 20)
#define MAX_LINES (1u << 16)
#define NO_BYTES UINT64_MAX

/* The parts that few methods have. Lines, unwind data and file names follow it. */
struct details {
	size_t size;
	uint32_t unwind_size;
	uint32_t unwind_header_size;
	uint32_t line_count;
	struct code_line lines[];
};

struct method {
	struct range_value shared;
	uint32_t size;
	uint64_t start;
	uint64_t time;        /* when it was announced */
	uint64_t latest_time; /* 0 unless it came from a map with no times */
	uint64_t valid_from;
	uint64_t bytes; /* a position in the ring */
	struct details *details;
	struct method_view *view;
	uint8_t frame;
	bool is_ambiguous;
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

static void method_destroy(struct code_store *store, struct method *method)
{
	struct attachment *unwind = method->view ? &method->view->code.unwind : NULL;

	if (unwind && unwind->destroy)
		unwind->destroy(unwind->data);
	store->memory -= method_memory(method);
	free(method->view);
	free(method->details);
	free(method);
}

static void release(struct range_owner *owner, struct range_value *value)
{
	struct code_store *store = container_of(owner, struct code_store, owner);
	struct method *method = container_of(value, struct method, shared);

	if (!method->view)
		method_destroy(store, method);
	else if (!vector_push(&store->retired, method))
		store->has_overflowed = true; /* a leak is better than a dangling frame */
}

void code_store_init(struct code_store *store, const struct logger *logger, size_t ring_size,
		     size_t budget)
{
	*store = (struct code_store){
		.owner = { release }, .logger = logger, .ring_size = ring_size, .budget = budget
	};
}

void code_store_collect(struct code_store *store)
{
	while (store->retired.count)
		method_destroy(store, store->retired.items[--store->retired.count]);
}

void code_store_deinit(struct code_store *store)
{
	code_store_collect(store);
	vector_deinit(&store->retired);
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

static bool starts_new_file(const struct code_line *lines, size_t index)
{
	const char *previous = index ? lines[index - 1].file : NULL;

	return lines[index].file && (!previous || strcmp(previous, lines[index].file) != 0);
}

static struct details *details_create(const struct code_info *code)
{
	size_t unwind_size =
		code->unwind_data && code->unwind_size <= MAX_UNWIND_SIZE ? code->unwind_size : 0;
	size_t count = code->lines && code->line_count <= MAX_LINES ? code->line_count : 0;
	size_t size = sizeof(struct details) + count * sizeof(*code->lines) + unwind_size;

	for (size_t i = 0; i < count; i++)
		size += starts_new_file(code->lines, i) ? strlen(code->lines[i].file) + 1 : 0;
	struct details *details = count || unwind_size ? malloc(size) : NULL;

	if (!details)
		return NULL;
	*details = (struct details){ size, unwind_size, code->unwind_header_size, count };
	char *next = (char *)(details->lines + count);
	const char *file = NULL;

	if (unwind_size)
		next = mempcpy(next, code->unwind_data, unwind_size);
	for (size_t i = 0; i < count; i++) {
		if (starts_new_file(code->lines, i)) {
			file = next;
			next = stpcpy(next, code->lines[i].file) + 1;
		}
		details->lines[i] = code->lines[i];
		details->lines[i].file = code->lines[i].file ? file : NULL;
	}
	return details;
}

/* The caller holds the one reference. */
static struct method *method_create(struct code_store *store, uint64_t time,
				    const struct code_info *code)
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
		.start = code->start,
		.time = time,
		.latest_time = code->latest_time,
		.valid_from = time,
		.bytes = NO_BYTES,
		.details = details_create(code),
		.frame = code->frame,
	};
	char *next = mempcpy(method->text, code->name, name_length);

	*next++ = '\0';
	*(char *)mempcpy(next, variant, variant_length) = '\0';
	store->memory += method_memory(method);
	return method;
}

static struct code_info describe(const struct code_store *store, const struct method *method)
{
	const struct details *details = method->details;
	struct code_info info = {
		.start = method->start,
		.size = method->size,
		.name = method->text,
		.variant = *variant_of(method) ? variant_of(method) : NULL,
		.frame = method->frame,
		.bytes = bytes_of(store, method),
		.latest_time = method->latest_time,
	};

	if (details && details->line_count) {
		info.lines = details->lines;
		info.line_count = details->line_count;
	}
	if (details && details->unwind_size) {
		info.unwind_data = details->lines + details->line_count;
		info.unwind_size = details->unwind_size;
		info.unwind_header_size = details->unwind_header_size;
	}
	return info;
}

/* Removes all the pieces that are left of a method. */
static void retire(struct range_map *table, const struct method *method)
{
	const struct method old = *method;

	range_map_for_each(piece, table, old.start, old.start + old.size) {
		const struct method *other = method_of(&piece);

		if (other->start == old.start && other->size == old.size && other->time == old.time)
			range_map_erase(table, piece.start, piece.end);
	}
}

static bool is_strictly_inside(const struct method *inner, const struct method *outer)
{
	/* Two methods with one entry point cannot both exist. A block of stubs has none. */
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
	OLD_YIELDS, /* it keeps what the new one does not cover */
	OLD_GOES,
};

static enum outcome contest(const struct method *old, const struct method *new, bool is_late)
{
	bool is_untimed = new->latest_time;

	if (is_strictly_inside(new, old))
		return OLD_YIELDS;
	/* The order of a map's lines means little, unless the map was read between them. */
	if (is_strictly_inside(old, new) &&
	    (new->frame == CODE_FRAME_STUBS ||
	     (is_untimed && new->time <= max_u64(old->time, old->latest_time))))
		return OLD_STAYS;
	/* News of the past, or the same news again with less to say. */
	if (!old->latest_time && (is_untimed ? new->latest_time : new->time) < old->time)
		return OLD_STAYS;
	if (is_untimed && !old->latest_time && old->start == new->start &&new->time <= old->time)
		return OLD_STAYS;
	if ((is_untimed || is_late) && has_same_name(old, new) && !new->details)
		return OLD_STAYS;
	return is_untimed ? OLD_YIELDS : OLD_GOES;
}

static bool place(struct range_map *table, struct method *new, bool is_late, uint64_t blank_since)
{
	uint64_t end = new->start + new->size;
	uint64_t next = new->start;
	bool has_replaced = false;

	range_map_for_each(piece, table, new->start, end) {
		struct method *old = method_of(&piece);
		enum outcome outcome = contest(old, new, is_late);

		if (outcome == OLD_STAYS) {
			if (!range_map_assign(table, next, piece.start, &new->shared))
				return false;
			next = piece.end;
			continue;
		}
		if (has_same_name(old, new))
			blank_since = old->valid_from;
		else if (!is_strictly_inside(new, old))
			has_replaced = true;
		if (outcome == OLD_GOES)
			retire(table, old);
	}
	new->is_ambiguous = has_replaced &&new->latest_time;
	if (is_late && !has_replaced)
		new->valid_from = min_u64(new->time, blank_since);
	return range_map_assign(table, next, end, &new->shared);
}

struct error *code_table_load(struct range_map *table, uint64_t time, uint64_t blank_since,
			      const struct code_info *code)
{
	struct code_store *store = store_of(table);

	if (store->memory > store->budget) {
		if (!store->has_overflowed)
			log_warning(store->logger,
				    "JIT names fill their %zu MB; new methods go unnamed",
				    store->budget >> 20);
		store->has_overflowed = true;
		TRY_ALLOC(range_map_erase(table, code->start, code->start + code->size));
		return NULL;
	}
	struct method *method = method_create(store, time, code);

	TRY_ALLOC(method);
	method->bytes = keep_bytes(store, code->bytes, code->size);

	bool is_placed = place(table, method, code->is_late, blank_since);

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
		if (!method_of(&piece)->view)
			count += range_map_erase(table, piece.start, piece.end);
	}
	return count;
}

/* Gives this table its own copy of a method that another module, such as a parent's, has viewed. */
static struct method *unshare(struct range_map *table, struct range piece)
{
	const struct method *original = method_of(&piece);
	struct code_info info = describe(store_of(table), original);
	struct method *copy = method_create(store_of(table), original->time, &info);

	if (!copy)
		return NULL;
	copy->valid_from = original->valid_from;
	copy->bytes = original->bytes;
	copy->is_ambiguous = original->is_ambiguous;

	bool is_placed = range_map_assign(table, piece.start, piece.end, &copy->shared);

	range_value_drop(table->owner, &copy->shared);
	return is_placed ? copy : NULL;
}

static struct method_view *view_create(const struct code_info *info, uint64_t symbol_id)
{
	struct method_view *view = malloc(sizeof(*view));

	if (view)
		*view = (struct method_view){
			.symbol = { symbol_id, info->start, info->size, info->name, info->variant,
				    info->lines, info->line_count },
			.code = { .info = *info },
		};
	return view;
}

struct method_view *code_table_find(struct range_map *table, uint64_t time, uint64_t start,
				    uint64_t end, uint64_t module_id, uint64_t *last_id)
{
	range_map_for_each(piece, table, start, end) {
		struct method *method = method_of(&piece);

		if (method->valid_from > time)
			continue;
		if (method->view && method->view->module_id != module_id)
			method = unshare(table, piece);
		if (!method)
			return NULL;
		if (!method->view) {
			struct code_info info = describe(store_of(table), method);

			method->view = view_create(&info, ++*last_id);
			if (!method->view)
				return NULL;
			method->view->module_id = module_id;
			method->view->is_ambiguous = method->is_ambiguous;
		}
		method->view->code.info.bytes = bytes_of(store_of(table), method);
		return method->view;
	}
	return NULL;
}
