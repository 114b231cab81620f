#include "unwind/page_rules.h"

#include "common/hash.h"

/* Keeps the scopes of modules apart from the generations of processes. */
#define MODULE_SCOPE (UINT64_C(1) << 63 | UINT64_C(1) << 39)

struct error *unwinder_create(struct symbolizer *symbolizer, struct unwinder **out)
{
	struct unwinder *unwinder = calloc(1, sizeof(*unwinder));

	TRY_ALLOC(unwinder);
	unwinder->symbolizer = symbolizer;
	unwinder->architecture = architecture_for(ARCH_HOST);
	*out = unwinder;
	return NULL;
}

void unwinder_destroy(struct unwinder *unwinder)
{
	if (!unwinder)
		return;
	span_list_deinit(&unwinder->scratch);
	free(unwinder);
}

void unwinder_set_arch(struct unwinder *unwinder, enum arch arch)
{
	if (unwinder->architecture == architecture_for(arch))
		return;
	unwinder->architecture = architecture_for(arch);
	memset(unwinder->cache, 0, sizeof(unwinder->cache));
}

static struct unwind_rule only_rule(const struct span_list *list)
{
	return list->spans.count ? list->spans.items[0].rule : (struct unwind_rule){};
}

static struct unwind_rule rule_at(struct unwinder *unwinder, const struct target *target,
				  const struct mapping *mapping, uint64_t address)
{
	struct span_list *list = &unwinder->scratch;

	span_list_reset(list, address, address + 1);
	/* What a file's CFI says holds for every process that maps the file. */
	if (mapping && mapping->module) {
		uint64_t scope = mapping->module->id ^ MODULE_SCOPE;
		uint64_t offset = address - mapping->start + mapping->offset;
		struct cached_rule *slot = rule_cache_slot(unwinder, scope, offset);
		struct native_place place;

		if (slot->scope == scope && slot->address == offset)
			return slot->rule;
		if (native_locate(target, mapping, address, &place) && place.has_function) {
			native_add_rules(target, &place, address, address + 1, list);
			if (!list->failed)
				*slot = (struct cached_rule){ scope, offset, only_rule(list) };
			return only_rule(list);
		}
	}
	rules_collect(target, list);
	return only_rule(list);
}

static bool is_jit_guess(const struct mapping *mapping, const struct unwind_rule *rule)
{
	return (rule->flags & UNWIND_GUESSED) && mapping && mapping->module &&
	       mapping->module->kind == MODULE_JIT;
}

struct unwind_rule unwinder_find_rule(struct unwinder *unwinder, const struct target *target,
				      const struct unwind_state *state)
{
	uint64_t address = unwind_lookup_address(state);
	const struct mapping *mapping = target_mapping(target, address);
	struct unwind_rule rule = rule_at(unwinder, target, mapping, address);

	if (is_jit_guess(mapping, &rule) && !target_code(target, address, address + 1)) {
		struct unwind_rule proven =
			jit_prove_rule(target, state->pc, state->is_interrupted);

		return proven.kind == UNWIND_RULE_NONE ? rule : proven;
	}
	if (rule.kind != UNWIND_RULE_NONE)
		return rule;
	if (mapping)
		return jit_prove_rule(target, state->pc, state->is_interrupted);
	if (!target_code(target, address, address + 1))
		rule.flags = UNWIND_NOT_CODE;
	return rule;
}

struct unwind_rule unwinder_rule(struct unwinder *unwinder, int pid, uint64_t time,
				 uint64_t address)
{
	struct target target = { unwinder->symbolizer, unwinder->architecture, pid, time };

	if (!target.architecture)
		return (struct unwind_rule){};
	return rule_at(unwinder, &target, target_mapping(&target, address), address);
}

uint64_t unwinder_page_identity(struct unwinder *unwinder, int pid, uint64_t time, uint64_t page)
{
	struct target target = { unwinder->symbolizer, unwinder->architecture, pid, time };
	const struct mapping *mapping = target_mapping(&target, page);
	if (!target.architecture || !mapping || mapping->end - page < UNWIND_PAGE_SIZE ||
	    target_code(&target, page, page + UNWIND_PAGE_SIZE) ||
	    !native_has_file(&target, mapping->module))
		return 0;
	return hash_combine(hash_combine(0, mapping->module->id),
			    page - mapping->start + mapping->offset) |
	       1;
}

struct error *unwinder_page_rows(struct unwinder *unwinder, int pid, uint64_t time, uint64_t page,
				 uint64_t focus, unwind_row_vector *rows)
{
	struct target target = { unwinder->symbolizer, unwinder->architecture, pid, time };
	struct span_list *list = &unwinder->scratch;

	rows->count = 0;
	if (!target.architecture)
		return NULL;
	span_list_reset(list, page, page + UNWIND_PAGE_SIZE);
	list->focus = focus;
	rules_collect(&target, list);
	TRY_ALLOC(!list->failed && vector_reserve(rows, list->spans.count));

	/* What lies between methods may be announced later, and can be decoded in the meantime. */
	const struct mapping *mapping = target_mapping(&target, page);
	bool has_methods = target_code(&target, page, page + UNWIND_PAGE_SIZE);

	vector_for_each(span, &list->spans) {
		if ((is_jit_guess(mapping, &span->rule) ||
		     (has_methods && (span->rule.flags & UNWIND_GUESSED))) &&
		    !target_code(&target, span->start, span->end))
			continue;
		rows->items[rows->count++] =
			(struct unwind_row){ span->start - page, span->end - 1 - page, span->rule };
	}
	return NULL;
}
