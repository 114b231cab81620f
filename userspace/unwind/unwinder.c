#include "unwind/unwinder.h"

/* Keeps the scopes of modules apart from the generations of processes. */
#define MODULE_SCOPE (UINT64_C(1) << 63 | UINT64_C(1) << 39)
/* Code above this has no rules, so that adding a page or a gap's context cannot wrap around. */
#define HIGHEST_CODE (UINT64_MAX - (1 << 20))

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

void unwinder_report(struct unwinder *unwinder, int pid, uint64_t time, const char *cause)
{
	struct target *target =
		unwinder->targets ? targets_acquire(unwinder->targets, pid, time) : NULL;

	if (target)
		target_report(target,
			      target_error_create(0, "%s, so some of its stacks may be truncated",
						  cause));
	target_release(target);
}

bool unwinder_may_work(struct unwinder *unwinder, const struct code_view *view)
{
	if (!unwinder->charged && unwinder->targets) {
		unwinder->charged = targets_acquire(unwinder->targets, view->pid, view->time);
		unwinder->charged_steps = 0;
	}
	if (!unwinder->charged)
		return true;
	struct share *share = &unwinder->charged->share;

	assert(unwinder->charged->pid == view->pid);
	if (unwinder->charged_steps % STEPS_PER_TIME_CHECK == 0 && !share_has_time(share)) {
		unwinder_report(unwinder, view->pid, view->time,
				"working out its unwind rules takes more than its share of time");
		return false;
	}
	if (!unwinder->charged_steps++)
		share_begin_work(share);
	return true;
}

void unwinder_end_work(struct unwinder *unwinder)
{
	if (!unwinder->charged)
		return;
	if (unwinder->charged_steps)
		share_end_work(&unwinder->charged->share);
	target_release(take(unwinder->charged));
}

static struct unwind_rule only_rule(const struct span_list *list)
{
	return list->spans.count ? list->spans.items[0].rule : (struct unwind_rule){};
}

static struct unwind_rule rule_at(struct unwinder *unwinder, const struct code_view *view,
				  const struct mapping *mapping, uint64_t address)
{
	struct span_list *list = &unwinder->scratch;
	/* What a file's CFI says holds for every process that maps the file. */
	uint64_t scope = mapping && mapping->module ? mapping->module->id ^ MODULE_SCOPE : 0;
	uint64_t offset = scope ? address - mapping->start + mapping->offset : 0;
	struct cached_rule *slot = unwinder_slot(unwinder, scope, offset);
	struct native_place place;

	if (scope && slot->scope == scope && slot->address == offset)
		return slot->rule;
	if (address > HIGHEST_CODE)
		return (struct unwind_rule){ .flags = UNWIND_NOT_CODE };
	if (!unwinder_may_work(unwinder, view))
		return (struct unwind_rule){ .flags = UNWIND_OUT_OF_TIME };
	span_list_reset(list, address, address + 1);
	if (scope && native_locate(view, mapping, address, &place) && place.has_function) {
		native_add_rules(view, &place, address, address + 1, list);
		if (!list->failed)
			*slot = (struct cached_rule){ scope, offset, only_rule(list) };
	} else {
		rules_collect(view, NULL, list);
	}
	return only_rule(list);
}

static bool is_jit_guess(const struct mapping *mapping, const struct unwind_rule *rule)
{
	return (rule->flags & UNWIND_GUESSED) && mapping && mapping->module &&
	       mapping->module->kind == MODULE_JIT;
}

struct unwind_rule unwinder_find_rule(struct unwinder *unwinder, const struct code_view *view,
				      const struct unwind_state *state)
{
	uint64_t address = unwind_lookup_address(state);
	const struct mapping *mapping = view_mapping(view, address);
	struct unwind_rule rule = rule_at(unwinder, view, mapping, address);

	if (is_jit_guess(mapping, &rule) && !view_code(view, address, address + 1)) {
		struct unwind_rule proven = jit_prove_rule(view, state->pc, state->is_interrupted);

		return proven.kind == UNWIND_RULE_NONE ? rule : proven;
	}
	if (rule.kind != UNWIND_RULE_NONE || rule.flags)
		return rule;
	if (mapping)
		return unwinder_may_work(unwinder, view)
			       ? jit_prove_rule(view, state->pc, state->is_interrupted)
			       : (struct unwind_rule){ .flags = UNWIND_OUT_OF_TIME };
	if (!view_code(view, address, address + 1))
		rule.flags = UNWIND_NOT_CODE;
	return rule;
}

struct unwind_rule unwinder_rule(struct unwinder *unwinder, int pid, uint64_t time,
				 uint64_t address)
{
	struct code_view view = { unwinder->symbolizer, unwinder->architecture, pid, time };

	if (!view.architecture)
		return (struct unwind_rule){};
	struct unwind_rule rule = rule_at(unwinder, &view, view_mapping(&view, address), address);

	unwinder_end_work(unwinder);
	return rule;
}

bool unwinder_file_page(struct unwinder *unwinder, int pid, uint64_t time, uint64_t page,
			struct file_page *out)
{
	struct code_view view = { unwinder->symbolizer, unwinder->architecture, pid, time };
	const struct mapping *mapping = view_mapping(&view, page);

	if (!view.architecture || !mapping || mapping->end - page < UNWIND_PAGE_SIZE ||
	    view_code(&view, page, page + UNWIND_PAGE_SIZE) ||
	    !native_has_file(&view, mapping->module))
		return false;
	*out = (struct file_page){ mapping->module->id, page - mapping->start + mapping->offset };
	return true;
}

struct error *unwinder_page_rows(struct unwinder *unwinder, int pid, uint64_t time, uint64_t page,
				 uint64_t focus, unwind_row_vector *rows)
{
	struct code_view view = { unwinder->symbolizer, unwinder->architecture, pid, time };
	struct span_list *list = &unwinder->scratch;

	rows->count = 0;
	assert(page % UNWIND_PAGE_SIZE == 0);
	if (!view.architecture || page > HIGHEST_CODE)
		return NULL;
	span_list_reset(list, page, page + UNWIND_PAGE_SIZE);
	list->focus = focus;
	if (unwinder_may_work(unwinder, &view))
		rules_collect(&view, unwinder->charged ? &unwinder->charged->share : NULL, list);
	unwinder_end_work(unwinder);
	TRY_ALLOC(!list->failed && vector_reserve(rows, list->spans.count));

	/* Leave out guesses for JIT code that is not announced yet. A copy can be unwound better.
	 */
	const struct mapping *mapping = view_mapping(&view, page);
	bool has_methods = view_code(&view, page, page + UNWIND_PAGE_SIZE);

	vector_for_each(span, &list->spans) {
		if ((is_jit_guess(mapping, &span->rule) ||
		     (has_methods && (span->rule.flags & UNWIND_GUESSED))) &&
		    !view_code(&view, span->start, span->end))
			continue;
		rows->items[rows->count++] =
			(struct unwind_row){ span->start - page, span->end - 1 - page, span->rule };
	}
	return NULL;
}
