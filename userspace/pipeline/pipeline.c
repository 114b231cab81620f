#include "pipeline/pipeline.h"

#include "pipeline/calls/stage.h"
#include "pipeline/code_keeper.h"
#include "pipeline/labeller.h"
#include "pipeline/managed/stage.h"
#include "pipeline/namer.h"
#include "pipeline/requests/stage.h"
#include "pipeline/rule_installer.h"
#include "pipeline/stack_fixup.h"
#include "pipeline/target_notices.h"
#include "pipeline/tracker.h"
#include "pipeline/unwind.h"
#include "pipeline/waits/blocked_stacks.h"
#include "pipeline/waits/kinds.h"
#include "pipeline/waits/off_cpu.h"

static void connect_sink(struct pipeline *pipeline, struct sink *sink)
{
	*(pipeline->last ? &pipeline->last->next : &pipeline->first) = sink;
	pipeline->last = sink;
}

/* Takes over `*stage`, which its constructor has just set unless that gave `error`. */
static struct error *adopt(struct pipeline *pipeline, struct sink **stage, struct error *error)
{
	TRY(error);
	if (!vector_push(&pipeline->stages, *stage)) {
		sink_destroy(*stage);
		return error_no_memory();
	}
	return NULL;
}

static struct error *append(struct pipeline *pipeline, struct sink **stage, struct error *error)
{
	TRY(adopt(pipeline, stage, error));
	connect_sink(pipeline, *stage);
	return NULL;
}

struct error *pipeline_init(struct pipeline *pipeline, const struct pipeline_options *options,
			    struct sink *sink)
{
	struct symbolizer *symbolizer = options->symbolizer;
	struct managed_options managed = { symbolizer, options->targets, options->walkers,
					   options->max_stack };
	struct sink *managed_stage = NULL;
	struct sink *stage;

	*pipeline = (struct pipeline){};
	TRY(unwinder_create(symbolizer, &pipeline->unwinder));
	if (options->services)
		TRY(service_table_create(options->services, &pipeline->services));

	struct service_table *services = pipeline->services;
	struct unwinder *unwinder = pipeline->unwinder;
	uint32_t max_stack = options->max_stack;

	unwinder->targets = options->is_live ? options->targets : NULL;
	TRY(append(pipeline, &stage, tracker_create(symbolizer, options->is_live, NULL, &stage)));
	if (options->waits)
		TRY(append(pipeline, &stage,
			   blocked_stacks_create(options->targets, NULL, &stage)));
	if (options->chooser)
		connect_sink(pipeline, chooser_front(options->chooser, services));
	if (options->prober)
		TRY(append(pipeline, &stage,
			   prober_create(options->prober, symbolizer, NULL, &stage)));
	if (options->targets) {
		managed.unwinder = unwinder;
		TRY(adopt(pipeline, &managed_stage,
			  managed_stage_create(&managed, NULL, &managed_stage)));
		connect_sink(pipeline, managed_stage_front(managed_stage));
	}
	TRY(append(pipeline, &stage, unwinder_stage_create(unwinder, max_stack, NULL, &stage)));
	if (options->rules)
		TRY(append(pipeline, &stage,
			   rule_installer_create(options->rules, unwinder, options->page_misses,
						 NULL, &stage)));
	if (managed_stage)
		connect_sink(pipeline, managed_stage);
	if (options->targets) {
		struct requests_options requests = { symbolizer, options->targets,
						     options->walkers };

		if (options->services)
			requests.labels = options->services->fixed;
		TRY(append(pipeline, &stage, requests_stage_create(&requests, NULL, &stage)));
	}
	TRY(append(pipeline, &stage,
		   stack_fixup_create(symbolizer, options->is_live ? unwinder : NULL, max_stack,
				      NULL, &stage)));
	if (options->waits)
		TRY(append(pipeline, &stage,
			   off_cpu_stage_create(symbolizer, options->waits, NULL, &stage)));
	if (options->detail)
		TRY(append(pipeline, &stage,
			   details_stage_create(options->detail, symbolizer, NULL, &stage)));
	TRY(append(pipeline, &stage, namer_create(symbolizer, options->is_live, NULL, &stage)));
	if (options->waits)
		TRY(append(pipeline, &stage, wait_kinds_create(NULL, &stage)));
	if (options->keeps_code)
		TRY(append(pipeline, &stage, code_keeper_create(symbolizer, NULL, &stage)));
	TRY(append(pipeline, &stage,
		   calls_stage_create(options->targets, symbolizer, NULL, &stage)));
	if (options->chooser)
		connect_sink(pipeline, chooser_back(options->chooser));
	if (options->services)
		TRY(append(pipeline, &stage,
			   labeller_create(options->services->fixed, services, NULL, &stage)));
	if (options->targets)
		TRY(append(pipeline, &stage,
			   target_notices_create(options->targets, NULL, &stage)));
	connect_sink(pipeline, sink);
	return NULL;
}

void pipeline_deinit(struct pipeline *pipeline)
{
	vector_for_each(stage, &pipeline->stages)
		sink_destroy(*stage);
	vector_deinit(&pipeline->stages);
	service_table_destroy(take(pipeline->services));
	unwinder_destroy(take(pipeline->unwinder));
}
