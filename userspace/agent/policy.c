#include "agent/policy.h"

#include "events/kernel.h"
#include "sampler/plan.h"

void policy_destroy(struct policy *policy)
{
	if (!policy)
		return;
	config_deinit(&policy->config);
	config_events_deinit(&policy->events);
	buffer_deinit(&policy->event_text);
	free(policy);
}

static bool has_event(const config_event_vector *events, const char *text)
{
	return config_events_find(events, text) < events->count;
}

static struct service_choice choice_of(const struct policy *policy,
				       const struct config_section *section)
{
	const struct config_section *defaults = &policy->config.defaults;
	const config_event_vector *wanted =
		section->events.count ? &section->events : &defaults->events;
	struct service_choice choice = { .frequency = section->rate ?: defaults->rate };
	uint32_t counter = 0;

	vector_for_each(event, &policy->events) {
		for (uint32_t i = 0; i < event->counter_count; i++)
			choice.counters |= (uint64_t)has_event(wanted, event->text) << counter++;
	}
	/* Off-CPU time has the last counter. */
	if (has_event(wanted, OFF_CPU_EVENT))
		choice.counters |= UINT64_C(1) << counter;
	return choice;
}

static struct service_choice choose(const struct service_policy *base, const char *service)
{
	const struct policy *policy = container_of(base, const struct policy, base);
	const struct config_section *section = config_find(&policy->config, service);

	return section ? choice_of(policy, section) : (struct service_choice){};
}

static struct error *add_filtered_events(config_event_vector *events, char *argument)
{
	CLEANUP(counter_list_deinit) struct counter_list list = {};

	TRY(counter_list_parse(&list, argument));
	return config_events_put(events, (struct config_event){ argument, list.requests.count });
}

static struct error *add_events_of_flags(config_event_vector *events,
					 const struct sampler_options *flags)
{
	cleanup_free char *copy = strdup(flags->events);

	TRY_ALLOC(copy);
	for (char *rest = copy, *argument; (argument = strsep(&rest, LIST_MARK));)
		TRY(strstr(argument, FILTER_MARK) ? add_filtered_events(events, argument)
						  : config_events_parse(events, argument, 0));
	return flags->wants_off_cpu ? config_events_parse(events, OFF_CPU_EVENT, 0) : NULL;
}

/* A session would fail too, but could not tell the line. */
static struct error *try_event(const struct config_event *event)
{
	struct sampler_options options = { .events = event->text };
	struct plan plan;

	if (!event->line || !event->counter_count)
		return NULL;
	struct error *error = plan_init(&plan, &options);

	plan_deinit(&plan);
	return error;
}

static struct error *add_section(struct policy *policy, const char *path,
				 const struct sampler_options *flags,
				 const struct config_section *section)
{
	long highest = kernel_highest_rate();

	if (section->rate && flags->period)
		return error_create("%s:%u: a rate cannot be used with -c", path,
				    section->rate_line);
	if (section->rate > highest)
		return error_create("%s:%u: the kernel allows a rate of at most %ld; raise "
				    "kernel.perf_event_max_sample_rate for more",
				    path, section->rate_line, highest);
	vector_for_each(event, &section->events) {
		if (has_event(&policy->events, event->text))
			continue;
		struct error *error =
			try_event(event) ?: config_events_put(&policy->events, *event);

		if (error)
			return error_wrap(error, "%s:%u", path, event->line);
	}
	return NULL;
}

static struct error *join_events(struct policy *policy)
{
	struct buffer *text = &policy->event_text;

	vector_for_each(event, &policy->events) {
		if (event->counter_count)
			buffer_printf(text, "%s%s", text->size ? LIST_MARK : "", event->text);
	}
	return text->failed ? error_no_memory() : NULL;
}

struct error *policy_read(const char *path, const struct sampler_options *flags,
			  struct policy **out)
{
	OWNED(policy) policy = calloc(1, sizeof(*policy));

	TRY_ALLOC(policy);
	struct config *config = &policy->config;

	policy->base.choose = choose;
	TRY(config_read(config, path));
	if (!config->defaults.events.count)
		TRY(add_events_of_flags(&config->defaults.events, flags));
	TRY(add_section(policy, path, flags, &config->defaults));
	vector_for_each(section, &config->sections)
		TRY(add_section(policy, path, flags, section));
	/* A session needs a perf event, even if no service keeps its samples. */
	if (policy->events.count == 1 && has_event(&policy->events, OFF_CPU_EVENT))
		TRY(config_events_parse(&policy->events, "cpu-clock", 0));
	TRY(join_events(policy));
	*out = take(policy);
	return NULL;
}

const struct config_event *policy_extra_event(const struct policy *policy,
					      const struct policy *other)
{
	vector_for_each(event, &policy->events) {
		if (!has_event(&other->events, event->text))
			return event;
	}
	return NULL;
}

struct error *policy_take_events(struct policy *policy, const struct policy *other)
{
	config_events_deinit(&policy->events);
	vector_for_each(event, &other->events)
		TRY(config_events_put(&policy->events, *event));
	return NULL;
}

void policy_configure(const struct policy *policy, struct sampler_options *options)
{
	options->events = (const char *)policy->event_text.data;
	options->may_skip_processes = true;
	options->wants_off_cpu = has_event(&policy->events, OFF_CPU_EVENT);
}

static void raise_rates(struct policy *policy, const struct config_section *section,
			const struct counter_info *counters, uint32_t count)
{
	struct service_choice choice = choice_of(policy, section);

	for (uint32_t i = 0; i < count; i++) {
		uint32_t *frequency = &policy->base.frequencies[i];
		uint64_t wanted = choice.frequency ?: counters[i].attr.sample_freq;

		/* One that no service wants is still open, so it gets the lowest rate. */
		if (counters[i].attr.freq)
			*frequency = max_u64(*frequency, choice.counters >> i & 1 ? wanted : 1);
	}
}

void policy_set_rates(struct policy *policy, const struct counter_info *counters, uint32_t count)
{
	raise_rates(policy, &policy->config.defaults, counters, count);
	vector_for_each(section, &policy->config.sections)
		raise_rates(policy, section, counters, count);
}
