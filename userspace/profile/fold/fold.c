#include "profile/fold/fold.h"

#include "common/text.h"
#include "profile/fold/rules.h"
#include "profile/fold/state_machine.h"

enum frame_role {
	IS_MANAGED = 1 << 0,
	IS_INTERPRETED = 1 << 1,
	IS_INTERPRETER = 1 << 2,
	IS_HELPER = 1 << 3,
	IS_STATE_MACHINE = 1 << 4,
	IS_PLUMBING = 1 << 5,
	IS_FOLDED = 1 << 6, /* in the stack at hand */
};

/* Processes of several runtimes can share a site, so its memo also says which one it is about. */
#define MEMO_RUNTIME_SHIFT 8

struct fold_stage {
	struct sink sink;
	struct id_memo site_roles;
	struct buffer name;
	VECTOR(uint8_t) roles; /* of each frame */
	u32_vector site_ids;
	u64_vector addresses;
	VECTOR(const struct mapping *) mappings;
};

static bool is_interpreter(enum runtime_id runtime, const struct module *module)
{
	const char *companion = fold_rules_of(runtime)->companion;

	return module->runtime == runtime ||
	       (companion && strcmp(text_base_name(module->path), companion) == 0);
}

static uint8_t role_of(enum runtime_id runtime, const struct site *site)
{
	const struct fold_rules *rules = fold_rules_of(runtime);
	const char *name = site->symbol ? site->symbol->name : "";

	if (!site->module || site->module->kind == MODULE_KERNEL)
		return 0;
	if (fold_patterns_match(rules->helpers, name))
		return IS_HELPER;
	if (site->module->kind == MODULE_NATIVE)
		return is_interpreter(runtime, site->module) &&
				       !fold_patterns_match(rules->kept, name)
			       ? IS_INTERPRETER
			       : 0;
	if (site->module->runtime == runtime || fold_patterns_match(rules->interpreted, name))
		return IS_MANAGED | IS_INTERPRETED;
	return site->symbol ? IS_MANAGED : 0;
}

static uint8_t async_role_of(struct fold_stage *stage, enum runtime_id runtime,
			     const struct site *site)
{
	const char *const *plumbing = fold_rules_of(runtime)->async_plumbing;

	if (!plumbing || !site->symbol)
		return 0;
	if (fold_patterns_match(plumbing, site->symbol->name))
		return IS_PLUMBING;
	return site_source_name(site, &stage->name) != site->symbol->name ? IS_STATE_MACHINE : 0;
}

/* Also gives the roles of all frames together. */
static struct error *find_roles(struct fold_stage *stage, const struct sample *sample, uint8_t *all)
{
	TRY_ALLOC(vector_reserve(&stage->roles, sample->depth + 1));
	for (uint32_t i = 0; i < sample->depth; i++) {
		uint32_t *memo = memo_for_site(&stage->site_roles, &sample->stack, i);
		const struct site *site = stack_site(&sample->stack, i);

		TRY_ALLOC(memo);
		if (*memo >> MEMO_RUNTIME_SHIFT != sample->runtime)
			*memo = sample->runtime << MEMO_RUNTIME_SHIFT |
				role_of(sample->runtime, site) |
				async_role_of(stage, sample->runtime, site);
		*all |= stage->roles.items[i] = (uint8_t)*memo;
	}
	return NULL;
}

/* The root stays, since it shows that the stack is whole. */
static void mark_interpreter(uint8_t *roles, const struct sample *sample)
{
	for (uint32_t i = 0; i + !sample->truncation < sample->depth; i++)
		roles[i] |= roles[i] & IS_INTERPRETER ? IS_FOLDED : 0;
}

static void mark_callees(uint8_t *roles, uint32_t depth, uint8_t caller_role, uint8_t callee_role)
{
	bool is_called = false;

	for (uint32_t i = depth; i--;) {
		if (is_called && roles[i] & callee_role)
			roles[i] |= IS_FOLDED;
		else if (!(roles[i] & IS_FOLDED))
			is_called = roles[i] & caller_role;
	}
}

/* The method that starts a state machine goes too, or each would show twice. */
static void mark_async_callers(uint8_t *roles, const struct sample *sample, uint32_t machine)
{
	uint32_t i = machine + 1;

	for (; i < sample->depth && roles[i] & (IS_PLUMBING | IS_FOLDED); i++)
		roles[i] |= IS_FOLDED;
	const struct symbol *caller =
		i < sample->depth ? stack_site(&sample->stack, i)->symbol : NULL;

	if (caller && state_machine_is_started_by(stack_site(&sample->stack, machine)->symbol->name,
						  caller->name))
		roles[i] |= IS_FOLDED;
}

static void mark_frames(uint8_t *roles, uint8_t all, const struct sample *sample)
{
	enum interpreter_fold interpreter = fold_rules_of(sample->runtime)->interpreter;

	if (all & IS_INTERPRETED && interpreter == FOLD_WHOLE_FILE)
		mark_interpreter(roles, sample);
	if (all & IS_INTERPRETED && interpreter == FOLD_CALLEES)
		mark_callees(roles, sample->depth, IS_INTERPRETED, IS_INTERPRETER);
	if (all & IS_HELPER)
		mark_callees(roles, sample->depth, IS_MANAGED, IS_HELPER);
	if (!(all & IS_STATE_MACHINE))
		return;
	mark_callees(roles, sample->depth, IS_STATE_MACHINE, IS_PLUMBING);
	for (uint32_t i = 0; i < sample->depth; i++) {
		if (roles[i] & IS_STATE_MACHINE)
			mark_async_callers(roles, sample, i);
	}
}

static struct error *drop_marked_frames(struct fold_stage *stage, struct sample *sample)
{
	bool has_private_collector = fold_rules_of(sample->runtime)->has_private_collector;
	uint32_t depth = 0;
	uint32_t foreign_depth = 0;

	TRY_ALLOC(vector_reserve(&stage->site_ids, sample->depth) &&
		  vector_reserve(&stage->addresses, sample->depth) &&
		  vector_reserve(&stage->mappings, sample->depth));
	sample->stack.is_named = true;
	for (uint32_t i = 0; i < sample->depth; i++) {
		if (stage->roles.items[i] & IS_INTERPRETER && has_private_collector &&
		    !stack_site(&sample->stack, i)->symbol)
			sample->flags |= SAMPLE_MAY_HIDE_GC;
		if (stage->roles.items[i] & IS_FOLDED)
			continue;
		stage->site_ids.items[depth] = sample->stack.site_ids[i];
		stage->addresses.items[depth] = sample->addresses[i];
		stage->mappings.items[depth++] = sample->mappings[i];
		foreign_depth += i < sample->foreign_depth;
		sample->stack.is_named &= stack_site(&sample->stack, i)->symbol != NULL;
	}
	sample->stack.site_ids = stage->site_ids.items;
	sample->addresses = stage->addresses.items;
	sample->mappings = stage->mappings.items;
	sample->depth = depth;
	sample->foreign_depth = foreign_depth;
	return NULL;
}

static struct error *fold_consume(struct sink *sink, struct event *event)
{
	struct fold_stage *stage = container_of(sink, struct fold_stage, sink);
	uint8_t all = 0;

	if (event->kind == EVENT_SAMPLE && fold_rules_of(event->sample.runtime))
		TRY(find_roles(stage, &event->sample, &all));
	if (!(all & (IS_INTERPRETED | IS_HELPER | IS_STATE_MACHINE)))
		return sink_consume(sink->next, event);
	/* The stages before this one may look at their event again. */
	struct event folded = *event;

	mark_frames(stage->roles.items, all, &folded.sample);
	TRY(drop_marked_frames(stage, &folded.sample));
	return sink_consume(sink->next, &folded);
}

static void fold_destroy(struct sink *sink)
{
	struct fold_stage *stage = container_of(sink, struct fold_stage, sink);

	id_memo_deinit(&stage->site_roles);
	buffer_deinit(&stage->name);
	vector_deinit(&stage->roles);
	vector_deinit(&stage->site_ids);
	vector_deinit(&stage->addresses);
	vector_deinit(&stage->mappings);
	free(stage);
}

struct error *fold_stage_create(struct sink *next, struct sink **out)
{
	struct fold_stage stage = { .sink = SINK(next, .consume = fold_consume,
						 .destroy = fold_destroy) };

	return sink_create(&stage, sizeof(stage), out);
}
