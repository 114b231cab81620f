#include "session/shard.h"

#include "formats/perf/cache/build_id_cache.h"
#include "pipeline/proc_scan.h"
#include "runtimes/adapter.h"

/* Samples a second that one thread finishes even if many are stack copies or have managed frames.
 */
#define RATE_OF_A_SHARD 200000

/* Why the samples cannot be split by process, or NULL. */
static const char *find_obstacle(const struct session_options *options, struct sampler *sampler)
{
	uint32_t count;
	const struct counter_info *counters = sampler_counters(sampler, &count);

	if (session_selects_command(options))
		return "a command and all that it starts stay in one shard; add -a";
	if (options->sampler.wants_off_cpu)
		return "--off-cpu follows wake-ups from one process to another";
	if (options->keeps_code || options->nettrace_path)
		return "--code and --nettrace need one shard";
	for (uint32_t i = 0; i < count; i++) {
		/* perf sorts the samples by time, and then takes the growth of a running total. */
		if (counters[i].is_read)
			return "a group with :S must be written in the order of time";
		if (counter_kind_is_call(counters[i].kind))
			return "all processes share the probes for allocations, locks and "
			       "exceptions";
	}
	return NULL;
}

struct error *shards_choose_count(const struct session_options *options, struct sampler *sampler,
				  uint32_t *count)
{
	const char *obstacle = find_obstacle(options, sampler);
	uint64_t needed = 1 + sampler_highest_rate(sampler) / RATE_OF_A_SHARD;
	uint64_t most = min_u64(sysconf(_SC_NPROCESSORS_ONLN), MAX_SHARDS);

	if (options->shard_count > 1 && obstacle)
		return error_create("cannot use --shards: %s", obstacle);
	*count = options->shard_count
			 ?: options->may_shard && !obstacle ? min_u64(needed, most)
							    : 1;
	return NULL;
}

/* After a failure the symbolizer reads the kernel's own list, so nothing is lost. */
static void save_kallsyms(const void *context, const struct build_id *kernel)
{
	const struct session_options *options = context;
	struct build_id_cache cache = { options->build_id_cache, options->cache_owner };

	if (cache.folder && options->saves_kallsyms)
		error_destroy(build_id_cache_store_kallsyms(&cache, kernel));
}

static struct error *create_runtimes(struct shard *shard, bool gets_command,
				     const struct session_options *options)
{
	const struct selection *selection = &options->sampler.selection;
	struct runtimes_options runtimes = {
		.logger = options->sampler.logger,
		.targets = shard->targets,
		.may_attach = options->attaches || selection_has_tasks(selection) ||
			      (session_selects_command(options) && !options->keeps_environment),
		.may_probe = options->attaches || selection_has_tasks(selection) ||
			     selection->cgroup || session_selects_command(options),
		.delay = options->delay,
		.threads = &selection->tids,
		.attach_limit = options->attach_limit,
		.wants_lines = options->wants_lines || options->keeps_code,
		.nettrace_path = options->nettrace_path,
		.sudo_user = options->sudo_user,
		.command = gets_command ? options->command : NULL,
		.injected_runtimes = options->injected_runtimes,
	};

	return runtimes_create(&runtimes, NULL, &shard->runtimes);
}

struct error *shard_init(struct shard *shard, uint32_t index, const struct session_options *options)
{
	TRY(targets_create(0, &shard->targets));
	TRY(create_runtimes(shard, index == 0, options));

	struct symbolizer_options symbolizer = {
		.logger = options->sampler.logger,
		.is_live = true,
		.targets = shard->targets,
		.shard = index,
		.build_id_cache = options->build_id_cache,
		.memory_budget = options->memory_budget,
		.runtime_of_file = adapters_runtime_of_file,
		.save_kallsyms = save_kallsyms,
		.save_context = options,
	};

	return symbolizer_create(&symbolizer, &shard->symbolizer);
}

struct error *shard_connect(struct shard *shard, const struct session_options *options,
			    struct sampler *sampler, struct chooser *chooser, const char *hostname,
			    struct sink *sink)
{
	const struct sampler_options *sampling = &options->sampler;
	const struct runtime_context *context = runtimes_context(shard->runtimes);
	struct prober_options prober = { sampler_program(sampler), &context->options,
					 &context->launch, options->command,
					 sampling->selection.launched_pid };
	struct service_options services = options->services;
	struct pipeline_options pipeline = {
		.symbolizer = shard->symbolizer,
		.max_stack = sampling->max_stack,
		.is_live = true,
		.keeps_code = options->keeps_code,
		.targets = shard->targets,
		.page_misses = sampler_tuning(sampling)->page_misses,
		.rules = sampler_rules(sampler),
		.walkers = sampler_walkers(sampler),
		.waits =
			sampling->wants_off_cpu || runtimes_counter(&context->options, COUNTER_LOCK)
				? sampler_span(sampler)
				: NULL,
		.prober = prober.program && runtimes_want_calls(&context->options) ? &prober : NULL,
		.services = &services,
		.chooser = chooser,
	};

	services.host = services.labels_every_process ? hostname : NULL;
	services.targets = shard->targets;
	services.fixed = (struct label_set){ options->labels.data, options->labels.size };
	TRY(pipeline_init(&shard->pipeline, &pipeline, sink));
	runtimes_stage(shard->runtimes)->next = shard->pipeline.first;
	TRY(proc_scan_create(&sampling->selection, shard->targets, shard->symbolizer,
			     runtimes_stage(shard->runtimes), &shard->first));
	return symbolizer_map_running_kernel(shard->symbolizer);
}

void shard_deinit(struct shard *shard)
{
	runtimes_destroy(shard->runtimes);
	pipeline_deinit(&shard->pipeline);
	sink_destroy(shard->first);
	symbolizer_destroy(shard->symbolizer);
	targets_destroy(shard->targets);
}
