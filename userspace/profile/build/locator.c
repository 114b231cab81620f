#include "profile/build/locator.h"

#include <inttypes.h>

#include "common/text.h"
#include "profile/quality/site_index.h"

#define RECENT_SYMBOLS 8192
#define MAX_INLINE_DEPTH 64

typedef VECTOR(uint32_t) id_vector;

/* Where in `expansions` the locations of one address are, innermost first. */
struct span {
	uint32_t first;
	uint32_t count;
};

struct locator {
	struct profile *profile;
	struct intern_table module_keys;
	struct intern_table location_keys;
	id_vector keyed_locations; /* for each key */
	uint32_t hidden_kernel;    /* its location, or 0 */
	id_vector stack;
	struct buffer name;

	/* The rest is keyed by the ids of one stream. */
	struct symbolizer *symbolizer;
	struct hash_map modules;
	struct hash_map symbols; /* -> location, when whole functions are all that is kept */
	struct hash_entry recent_symbols[RECENT_SYMBOLS];
	struct intern_table addresses;
	VECTOR(struct span) spans; /* for each address */
	id_vector expansions;
	struct site_index sites;
	id_vector site_locations;
};

static struct error *add_string(struct profile *profile, const char *text, uint32_t *id)
{
	*id = intern_string(&profile->strings, text ? text : "");
	return *id == INTERN_FAILED ? error_no_memory() : NULL;
}

static struct error *add_module(struct locator *locator, const struct module *module, uint64_t bias,
				uint32_t *id)
{
	struct profile *profile = locator->profile;
	struct {
		uint32_t path;
		uint32_t kind;
		uint8_t build_id[BUILD_ID_MAX];
	} key = { .kind = module->kind };

	TRY(add_string(profile, module->path, &key.path));
	memcpy(key.build_id, module->build_id.bytes, min_u64(module->build_id.size, BUILD_ID_MAX));
	TRY_ALLOC(vector_reserve(&profile->modules, profile->modules.count + 1));
	*id = intern(&locator->module_keys, &key, sizeof(key));
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id == profile->modules.count)
		profile->modules.items[profile->modules.count++] =
			(struct profile_module){ key.path, module->kind, module->build_id, bias };
	return NULL;
}

static struct error *find_module(struct locator *locator, const struct frame *frame, uint32_t *id)
{
	if (!frame->module)
		return add_module(locator, &(struct module){ .path = "[unknown]" }, 0, id);
	struct hash_entry *entry = hash_map_insert(&locator->modules, frame->module->id);

	TRY_ALLOC(entry);
	if (!entry->number) {
		TRY(add_module(locator, frame->module, frame->address - frame->offset, id));
		entry->number = *id;
	}
	*id = entry->number;
	return NULL;
}

static bool is_hidden_kernel(const struct frame *frame)
{
	return !frame->symbol && frame->module &&
	       frame->module->unnamed_cause == UNNAMED_KERNEL_HIDDEN;
}

/* NULL if memory ran out. */
static const char *name_frame(struct locator *locator, const struct frame *frame)
{
	const struct symbol *symbol = frame->symbol;
	struct buffer *name = &locator->name;

	if (symbol && !(symbol->variant && locator->profile->options.detail & DETAIL_TIERS))
		return symbol->name;
	if (is_hidden_kernel(frame))
		return "[kernel]";
	name->size = 0;
	if (symbol)
		buffer_printf(name, "%s [%s]", symbol->name, symbol->variant);
	else if (frame->module)
		buffer_printf(name, "%s+0x%" PRIx64, text_base_name(frame->module->path),
			      frame->offset);
	else
		buffer_printf(name, "[unknown]+0x%" PRIx64, frame->address);
	return name->failed ? NULL : (const char *)name->data;
}

static struct error *intern_function(struct profile *profile, struct profile_function function,
				     uint32_t *id)
{
	*id = intern(&profile->functions, &function, sizeof(function));
	return *id == INTERN_FAILED ? error_no_memory() : NULL;
}

/* The function inlined at the frame, or the frame's own if `inlined` is NULL. */
static struct error *add_function(struct locator *locator, const struct frame *frame,
				  const char *inlined, uint32_t *id)
{
	struct profile_function function = { .is_named = inlined || frame->symbol };
	const char *name = inlined ? inlined : name_frame(locator, frame);

	TRY_ALLOC(name);
	TRY(add_string(locator->profile, name, &function.name));
	TRY(find_module(locator, frame, &function.module));
	return intern_function(locator->profile, function, id);
}

static struct error *add_location(struct locator *locator, struct profile_location location,
				  uint32_t *id)
{
	struct profile *profile = locator->profile;
	id_vector *keyed = &locator->keyed_locations;

	TRY_ALLOC(vector_reserve(&profile->locations, profile->locations.count + 1));
	TRY_ALLOC(vector_reserve(keyed, keyed->count + 1));
	uint32_t key = intern(&locator->location_keys, &location, sizeof(location));

	TRY_ALLOC(key != INTERN_FAILED);
	if (key == keyed->count) {
		keyed->items[keyed->count++] = profile->locations.count;
		profile->locations.items[profile->locations.count++] = location;
	}
	*id = keyed->items[key];
	return NULL;
}

static struct error *locate_function(struct locator *locator, const struct frame *frame,
				     uint32_t *id)
{
	struct profile_location location = {};

	TRY(add_function(locator, frame, NULL, &location.function));
	return add_location(locator, location, id);
}

static struct error *remember_symbol(struct locator *locator, const struct frame *frame)
{
	struct hash_entry *recent = &locator->recent_symbols[frame->symbol->id % RECENT_SYMBOLS];

	if (recent->key == frame->symbol->id)
		return NULL;
	struct hash_entry *entry = hash_map_insert(&locator->symbols, frame->symbol->id);
	uint32_t id;

	TRY_ALLOC(entry);
	if (!entry->number) {
		TRY(locate_function(locator, frame, &id));
		entry->number = id;
	}
	*recent = *entry;
	return NULL;
}

static bool keeps_addresses(const struct locator *locator)
{
	return locator->profile->options.detail & (DETAIL_LINES | DETAIL_INLINES);
}

/* Each site has a location of its own, since a late name may tell it from its namesakes. */
static struct error *locate_site(struct locator *locator, const struct frame *frame, uint32_t *id)
{
	struct profile *profile = locator->profile;
	uint32_t site = site_index_find(&locator->sites, frame);

	if (site == NO_SITE) {
		struct profile_location location = { .offset = keeps_addresses(locator)
								       ? frame->offset
								       : 0 };
		id_vector *locations = &locator->site_locations;

		TRY(add_function(locator, frame, NULL, &location.function));
		TRY_ALLOC(vector_push(&profile->locations, location));
		TRY_ALLOC(vector_reserve(locations, locations->count + 1));
		site = site_index_add(&locator->sites, frame);
		TRY_ALLOC(site != NO_SITE);
		locations->items[locations->count++] = profile->locations.count - 1;
	}
	*id = locator->site_locations.items[site];
	return NULL;
}

static struct error *expand_address(struct locator *locator, const struct frame *frame)
{
	struct source_frame sources[MAX_INLINE_DEPTH];
	uint32_t detail = locator->profile->options.detail;
	size_t count = 1;

	sources[0] = (struct source_frame){};
	if (keeps_addresses(locator) && locator->symbolizer && frame->module)
		count = symbolizer_source_frames(locator->symbolizer, frame, sources,
						 ARRAY_SIZE(sources));
	if (!(detail & DETAIL_INLINES)) {
		/* As in perf, the line is then the innermost and the function the outermost. */
		sources[0].function = NULL;
		count = 1;
	}
	for (size_t i = 0; i < count; i++) {
		struct profile_location location = { .line = sources[i].line,
						     .is_inlined = i + 1 < count };
		uint32_t id;

		if (keeps_addresses(locator))
			location.offset = frame->module ? frame->offset : frame->address;
		TRY(add_string(locator->profile, sources[i].file, &location.file));
		TRY(add_function(locator, frame, location.is_inlined ? sources[i].function : NULL,
				 &location.function));
		TRY(add_location(locator, location, &id));
		TRY_ALLOC(vector_push(&locator->expansions, id));
	}
	return NULL;
}

static struct error *push_address(struct locator *locator, const struct frame *frame)
{
	uint64_t key[] = {
		frame->module ? frame->module->id : 0,
		frame->module ? frame->offset : frame->address,
		frame->symbol ? frame->symbol->id : 0,
	};
	uint32_t id = intern_find(&locator->addresses, key, sizeof(key));

	if (id == INTERN_FAILED) {
		size_t first = locator->expansions.count;

		TRY(expand_address(locator, frame));
		TRY_ALLOC(vector_reserve(&locator->spans, locator->spans.count + 1));
		id = intern(&locator->addresses, key, sizeof(key));
		TRY_ALLOC(id != INTERN_FAILED);
		locator->spans.items[locator->spans.count++] =
			(struct span){ first, locator->expansions.count - first };
	}
	struct span span = locator->spans.items[id];

	for (uint32_t i = 0; i < span.count; i++)
		TRY_ALLOC(vector_push(&locator->stack, locator->expansions.items[span.first + i]));
	return NULL;
}

static struct error *push_frame(struct locator *locator, const struct frame *frame)
{
	id_vector *stack = &locator->stack;
	uint32_t id;

	if (is_hidden_kernel(frame)) {
		if (!locator->hidden_kernel)
			TRY(locate_function(locator, frame, &locator->hidden_kernel));
		id = locator->hidden_kernel;
		if (stack->count && stack->items[stack->count - 1] == id)
			return NULL;
	} else if (!frame->symbol && frame->module && frame->module->kind == MODULE_JIT) {
		TRY(locate_site(locator, frame, &id));
	} else {
		return push_address(locator, frame);
	}
	TRY_ALLOC(vector_push(stack, id));
	return NULL;
}

/* The usual case, in a tight loop. Stops at a frame that needs more, and returns its index. */
static uint32_t push_recent_symbols(struct locator *locator, const struct sample *sample,
				    uint32_t first)
{
	uint32_t *next = locator->stack.items + locator->stack.count;
	const struct frame *frames = sample->frames;
	uint32_t depth = sample->depth;
	uint32_t i = first;

	for (; i < depth && frames[i].symbol; i++) {
		uint64_t key = frames[i].symbol->id;
		const struct hash_entry *recent = &locator->recent_symbols[key % RECENT_SYMBOLS];

		if (recent->key != key)
			break;
		*next++ = recent->number;
	}
	locator->stack.count += i - first;
	return i;
}

struct error *locator_locate(struct locator *locator, const struct sample *sample,
			     struct profile_stack *out)
{
	id_vector *stack = &locator->stack;
	bool by_symbol = !keeps_addresses(locator);

	stack->count = 0;
	for (uint32_t i = 0; i < sample->depth;) {
		const struct frame *frame = &sample->frames[i];

		if (!by_symbol || !frame->symbol) {
			TRY(push_frame(locator, frame));
			i++;
			continue;
		}
		TRY(remember_symbol(locator, frame));
		TRY_ALLOC(vector_reserve(stack, stack->count + sample->depth));
		i = push_recent_symbols(locator, sample, i);
	}
	if (!sample->depth)
		TRY(push_frame(locator, &(struct frame){}));
	if (sample->truncation != TRUNCATION_NONE)
		TRY_ALLOC(vector_push(stack, PROFILE_TRUNCATED));
	*out = (struct profile_stack){ stack->items, stack->count };
	return NULL;
}

struct renaming {
	struct locator *locator;
	uint32_t function;
};

static void rename_site(void *context, uint32_t site)
{
	const struct renaming *renaming = context;
	struct locator *locator = renaming->locator;

	locator->profile->locations.items[locator->site_locations.items[site]].function =
		renaming->function;
}

struct error *locator_apply_late_name(struct locator *locator, const struct module *module,
				      const struct symbol *symbol)
{
	struct renaming renaming = { .locator = locator };

	if (!hash_map_find(&locator->modules, module->id))
		return NULL;
	TRY(add_function(locator, &(struct frame){ .module = module, .symbol = symbol }, NULL,
			 &renaming.function));
	site_index_visit(&locator->sites, module, symbol, rename_site, &renaming);
	return NULL;
}

void locator_use_symbolizer(struct locator *locator, struct symbolizer *symbolizer)
{
	if (locator->symbols.count)
		memset(locator->recent_symbols, 0, sizeof(locator->recent_symbols));
	locator->symbolizer = symbolizer;
	hash_map_deinit(&locator->modules);
	hash_map_deinit(&locator->symbols);
	intern_table_deinit(&locator->addresses);
	vector_deinit(&locator->spans);
	vector_deinit(&locator->expansions);
	site_index_deinit(&locator->sites);
	vector_deinit(&locator->site_locations);
}

static struct error *add_truncated(struct locator *locator)
{
	struct profile_function function = { .is_named = true };
	uint32_t id;

	TRY(add_module(locator, &(struct module){ .path = "" }, 0, &function.module));
	TRY(add_string(locator->profile, "[truncated]", &function.name));
	TRY(intern_function(locator->profile, function, &id));
	return add_location(locator, (struct profile_location){ .function = id }, &id);
}

struct error *locator_create(struct profile *profile, struct locator **out)
{
	struct locator *locator = calloc(1, sizeof(*locator));

	TRY_ALLOC(locator);
	locator->profile = profile;
	struct error *error = add_truncated(locator);

	if (error)
		locator_destroy(locator);
	else
		*out = locator;
	return error;
}

void locator_destroy(struct locator *locator)
{
	if (!locator)
		return;
	locator_use_symbolizer(locator, NULL);
	intern_table_deinit(&locator->module_keys);
	intern_table_deinit(&locator->location_keys);
	vector_deinit(&locator->keyed_locations);
	vector_deinit(&locator->stack);
	buffer_deinit(&locator->name);
	free(locator);
}
