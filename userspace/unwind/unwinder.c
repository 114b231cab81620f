#include "unwind/unwinder.h"

/* Keeps the scopes of modules apart from the generations of processes. */
#define MODULE_SCOPE (UINT64_C(1) << 63 | UINT64_C(1) << 39)
/* Code above this has no rules, so that adding a page or a gap's context cannot wrap around. */
#define HIGHEST_CODE (UINT64_MAX - (1 << 20))
/* Reading a thread's CPU clock is a system call. */
#define STEPS_PER_TIME_CHECK 16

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
	/* Whoever first found the share used up in this round has reported it. */
	if (share->is_exhausted && share->round == share->allowance->round)
		return false;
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

/*
 * Adds the rules of what lies at `start`, and returns where that ends. A file's own CFI comes
 * first, then announced code, which may be inside a file, and then whatever can be made out.
 */
static uint64_t add_next(const struct code_view *view, uint64_t start, struct span_list *list)
{
	const struct mapping *mapping = view_mapping(view, start);
	uint64_t end = mapping ? min_u64(mapping->end, list->end) : list->end;
	struct native_place place;
	bool is_native = mapping && native_locate(view, mapping, start, &place);

	if (is_native)
		end = min_u64(end, place.end);
	if (!is_native || !place.has_function) {
		struct loaded_code code;
		bool has_code = symbolizer_find_code(view->symbolizer, view->pid, view->time, start,
						     end, &code);

		if (has_code && code.info.start <= start) {
			end = min_u64(end, code.info.start + code.info.size);
			jit_add_rules(view, &code, start, end, list);
			return end;
		}
		if (has_code)
			end = min_u64(end, code.info.start);
	}
	if (is_native)
		native_add_rules(view, &place, start, end, list);
	else if (mapping)
		span_list_add(list, start, end, jit_unannounced_rule(view));
	return end;
}

/* Fills the scratch list, whose range lies in one page. The list fails if time runs out. */
static void collect_rules(struct unwinder *unwinder, const struct code_view *view)
{
	struct span_list *list = &unwinder->scratch;

	for (uint64_t at = list->start; at < list->end && !list->failed;) {
		if (unwinder_may_work(unwinder, view))
			at = max_u64(add_next(view, at, list), at + 1);
		else
			list->failed = true;
	}
}

/* A live process's file may be unreadable only for now, so guesses about it must not be kept. */
static bool awaits_file(const struct unwinder *unwinder, const struct code_view *view,
			const struct mapping *mapping)
{
	return unwinder->targets && mapping && mapping->module &&
	       mapping->module->kind == MODULE_NATIVE &&
	       !symbolizer_module_files(view->symbolizer, view->pid, mapping->module, false).file;
}

static struct unwind_rule only_rule(const struct span_list *list)
{
	if (list->failed)
		return (struct unwind_rule){ .flags = UNWIND_OUT_OF_TIME };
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
		collect_rules(unwinder, view);
	}
	return only_rule(list);
}

static bool is_jit_guess(const struct mapping *mapping, const struct unwind_rule *rule)
{
	return (rule->flags & UNWIND_GUESSED) && mapping && mapping->module &&
	       mapping->module->kind == MODULE_JIT;
}

static struct unwind_rule find_rule(struct unwinder *unwinder, const struct code_view *view,
				    const struct mapping *mapping, const struct unwind_state *state)
{
	uint64_t address = unwind_lookup_address(state);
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

struct unwind_rule unwinder_find_rule(struct unwinder *unwinder, const struct code_view *view,
				      uint64_t generation, const struct unwind_state *state)
{
	uint64_t address = unwind_lookup_address(state);
	const struct mapping *mapping = view_mapping(view, address);
	struct unwind_rule rule = find_rule(unwinder, view, mapping, state);

	/* A rule that took no work came from a file's CFI. */
	if (!(rule.flags & UNWIND_OUT_OF_TIME) &&
	    !(unwinder->charged && awaits_file(unwinder, view, mapping)))
		*unwinder_slot(unwinder, generation, address) =
			(struct cached_rule){ generation, address, rule };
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
	collect_rules(unwinder, &view);
	unwinder_end_work(unwinder);
	TRY_ALLOC(!list->failed && vector_reserve(rows, list->spans.count));

	/* Leave out guesses for JIT code that is not announced yet. A copy can be unwound better.
	 */
	const struct mapping *mapping = view_mapping(&view, page);
	bool has_methods = view_code(&view, page, page + UNWIND_PAGE_SIZE);
	bool is_provisional = awaits_file(unwinder, &view, mapping);

	vector_for_each(span, &list->spans) {
		if ((is_provisional || is_jit_guess(mapping, &span->rule) ||
		     (has_methods && (span->rule.flags & UNWIND_GUESSED))) &&
		    !view_code(&view, span->start, span->end))
			continue;
		rows->items[rows->count++] =
			(struct unwind_row){ span->start - page, span->end - 1 - page, span->rule };
	}
	return NULL;
}
