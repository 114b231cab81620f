#include "profile/build/locator.h"

#include <inttypes.h>

#include "common/text.h"
#include "profile/fold/fold.h"
#include "profile/fold/state_machine.h"

#define MAX_INLINE_DEPTH 64

struct locator {
	struct profile *profile;
	struct intern_table module_keys;
	struct intern_table location_keys; /* by the same ids as the locations */
	uint32_t hidden_kernel;            /* its location, or 0 */
	VECTOR(uint32_t) stack;
	struct buffer name;
	struct buffer source_name;

	/* The rest is for one stream. */
	struct symbolizer *symbolizer;
	struct hash_map modules;
	struct id_memo sites; /* the innermost location of each */
};

/* A site that awaits a name has a location of its own, which the name will then change. */
struct awaited_key {
	uint64_t stream;
	uint64_t module_id;
	uint64_t offset;
	uint64_t unused; /* makes its size differ from that of a location */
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
			(struct profile_module){ key.path, module->kind, module->build_id, bias,
						 module->runtime };
	return NULL;
}

static struct error *find_module(struct locator *locator, const struct site *site, uint64_t address,
				 uint32_t *id)
{
	if (!site->module)
		return add_module(locator, &(struct module){ .path = "[unknown]" }, 0, id);
	struct hash_entry *entry = hash_map_insert(&locator->modules, site->module->id);

	TRY_ALLOC(entry);
	if (!entry->number) {
		TRY(add_module(locator, site->module, address - site->offset, id));
		entry->number = *id;
	}
	*id = entry->number;
	return NULL;
}

static bool is_hidden_kernel(const struct site *site)
{
	return !site->symbol && site->module &&
	       site->module->unnamed_cause == UNNAMED_KERNEL_HIDDEN;
}

/* NULL if memory ran out. */
static const char *name_site(struct locator *locator, const struct site *site)
{
	const struct symbol *symbol = site->symbol;
	const char *shown = symbol ? symbol->name : NULL;
	uint32_t detail = locator->profile->options.detail;
	struct buffer *name = &locator->name;

	if (symbol && !(detail & DETAIL_RAW_FRAMES))
		shown = site_source_name(site, &locator->source_name);
	if (symbol && !(symbol->variant && detail & DETAIL_TIERS))
		return shown;
	if (is_hidden_kernel(site))
		return "[kernel]";
	name->size = 0;
	if (symbol)
		buffer_printf(name, "%s [%s]", shown, symbol->variant);
	else
		buffer_printf(name, "%s+0x%" PRIx64,
			      site->module ? text_base_name(site->module->path) : "[unknown]",
			      site->offset - site->function_offset);
	return name->failed ? NULL : (const char *)name->data;
}

static struct error *intern_function(struct profile *profile, struct profile_function function,
				     uint32_t *id)
{
	*id = intern(&profile->functions, &function, sizeof(function));
	return *id == INTERN_FAILED ? error_no_memory() : NULL;
}

/* Names `function` for what was inlined at the site, or for the site if `inlined` is NULL. */
static struct error *add_function(struct locator *locator, const struct site *site,
				  struct profile_function function, const char *inlined,
				  uint32_t *id)
{
	const char *name = inlined ? inlined : name_site(locator, site);

	function.is_named = inlined || site->symbol;
	TRY_ALLOC(name);
	if (locator->profile->options.detail & DETAIL_ORIGINS && site->symbol &&
	    site->symbol->line_count && site->symbol->lines->line == LINE_IS_OFFSET)
		TRY(add_string(locator->profile, site->symbol->lines->file, &function.file));
	TRY(add_string(locator->profile, name, &function.name));
	return intern_function(locator->profile, function, id);
}

/* Finds the location that has `key`, or adds this one. With no key, its contents are its key. */
static struct error *add_location(struct locator *locator, struct profile_location location,
				  const struct awaited_key *key, uint32_t *id)
{
	struct profile *profile = locator->profile;

	_Static_assert(sizeof(*key) != sizeof(location), "the two kinds of key must never match");
	TRY_ALLOC(vector_reserve(&profile->locations, profile->locations.count + 1));
	*id = key ? intern(&locator->location_keys, key, sizeof(*key))
		  : intern(&locator->location_keys, &location, sizeof(location));
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id == profile->locations.count)
		profile->locations.items[profile->locations.count++] = location;
	return NULL;
}

static struct awaited_key key_of(const struct locator *locator, const struct site *site)
{
	return (struct awaited_key){ locator->profile->stream_count, site->module->id,
				     site->offset };
}

/* Adds a location for each inlined call, from the outermost in, and gives the innermost. */
static struct error *locate_site(struct locator *locator, const struct site *site, uint64_t address,
				 enum runtime_id runtime, uint32_t *id)
{
	uint32_t detail = locator->profile->options.detail;
	bool keeps_offset = detail & (DETAIL_LINES | DETAIL_INLINES) && !is_hidden_kernel(site);
	struct profile_location location = { .offset = keeps_offset ? site->offset : 0 };
	struct source_frame sources[MAX_INLINE_DEPTH];
	size_t count = 1;
	struct profile_function function = { .runtime = runtime };

	TRY(find_module(locator, site, address, &function.module));
	if (site_awaits_name(site)) {
		struct awaited_key key = key_of(locator, site);

		TRY(add_function(locator, site, function, NULL, &location.function));
		return add_location(locator, location, &key, id);
	}
	sources[0] = (struct source_frame){};
	if (keeps_offset && locator->symbolizer)
		count = symbolizer_source_frames(locator->symbolizer, site, sources,
						 ARRAY_SIZE(sources));
	/* Without inlines, as in perf, the line is the innermost and the function the outermost. */
	for (size_t i = detail & DETAIL_INLINES ? count : 1; i--; location.inlined_into = *id) {
		const char *inlined = location.inlined_into ? sources[i].function : NULL;

		location.line = sources[i].line;
		TRY(add_string(locator->profile, sources[i].file, &location.file));
		TRY(add_function(locator, site, function, inlined, &location.function));
		TRY(add_location(locator, location, NULL, id));
	}
	if (is_hidden_kernel(site))
		locator->hidden_kernel = *id;
	return NULL;
}

struct error *locator_locate(struct locator *locator, const struct sample *sample,
			     struct profile_stack *out)
{
	const struct profile *profile = locator->profile;
	const struct stack *stack = &sample->stack;
	bool has_inlines = profile->options.detail & DETAIL_INLINES;
	size_t depth = 0;

	TRY_ALLOC(vector_reserve(&locator->stack,
				 sample->depth * (has_inlines ? MAX_INLINE_DEPTH : 1) + 2));
	uint32_t *locations = locator->stack.items;

	for (uint32_t i = 0; i < sample->depth; i++) {
		uint32_t *id = memo_for_site(&locator->sites, stack, i);

		TRY_ALLOC(id);
		if (!*id)
			TRY(locate_site(locator, stack_site(stack, i), sample->addresses[i],
					frame_runtime(sample, stack_site(stack, i)), id));
		/* All the frames of a hidden kernel show as one. */
		if (*id == locator->hidden_kernel && depth && locations[depth - 1] == *id)
			continue;
		for (uint32_t next = *id; next;
		     next = has_inlines ? profile->locations.items[next].inlined_into : 0)
			locations[depth++] = next;
	}
	if (!depth)
		TRY(locate_site(locator, &(struct site){}, 0, RUNTIME_ID_NONE,
				&locations[depth++]));
	if (sample->truncation != TRUNCATION_NONE)
		locations[depth++] = PROFILE_TRUNCATED;
	*out = (struct profile_stack){ locations, depth };
	return NULL;
}

struct error *locator_apply_late_name(struct locator *locator, const struct site *site)
{
	struct awaited_key key = key_of(locator, site);
	uint32_t id = intern_find(&locator->location_keys, &key, sizeof(key));

	if (id == INTERN_FAILED)
		return NULL;
	return add_function(locator, site, *profile_function_at(locator->profile, id), NULL,
			    &locator->profile->locations.items[id].function);
}

void locator_use_symbolizer(struct locator *locator, struct symbolizer *symbolizer)
{
	locator->symbolizer = symbolizer;
	hash_map_deinit(&locator->modules);
	id_memo_deinit(&locator->sites);
}

static struct error *add_truncated(struct locator *locator)
{
	struct profile_function function = { .is_named = true };
	uint32_t id;

	TRY(add_module(locator, &(struct module){ .path = "" }, 0, &function.module));
	TRY(add_string(locator->profile, "[truncated]", &function.name));
	TRY(intern_function(locator->profile, function, &id));
	return add_location(locator, (struct profile_location){ .function = id }, NULL, &id);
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
	vector_deinit(&locator->stack);
	buffer_deinit(&locator->name);
	buffer_deinit(&locator->source_name);
	free(locator);
}
