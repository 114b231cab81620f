#include "profile/view/view.h"

#include "common/clock.h"
#include "common/text.h"

#define BIT(index) (UINT64_C(1) << (index))

/* For "cpu_core/cycles/u", what follows the first slash. NULL for a CPU with one kind of core. */
static const char *hybrid_event(const char *name)
{
	const char *slash = strchr(name, '/');

	if (slash && (text_starts_with(name, "cpu_") || text_starts_with(name, "armv")))
		return slash + 1;
	return NULL;
}

static bool starts_event(const char *name, const char *wanted, size_t length)
{
	return name && strncmp(name, wanted, length) == 0 &&
	       (!name[length] || name[length] == ':' || name[length] == '/');
}

/* An exact name wins. Otherwise "cycles" stands for "cycles:u" and "cpu_core/cycles/" too. */
static uint64_t match_counters(const struct counter_info *counters, size_t count,
			       const char *wanted, size_t length)
{
	uint64_t exact = 0;
	uint64_t loose = 0;

	for (size_t i = 0; i < count; i++) {
		const char *name = counters[i].name ? counters[i].name : "";

		if (strncmp(name, wanted, length) == 0 && !name[length])
			exact |= BIT(i);
		else if (starts_event(name, wanted, length) ||
			 starts_event(hybrid_event(name), wanted, length))
			loose |= BIT(i);
	}
	return exact ? exact : loose;
}

static struct error *no_such_event(const struct counter_info *counters, size_t count,
				   const char *wanted, size_t length)
{
	CLEANUP(buffer_deinit) struct buffer names = {};

	buffer_printf(&names, "%s", count ? "" : "none");
	for (size_t i = 0; i < count; i++)
		buffer_printf(&names, "%s%s", i ? ", " : "",
			      counters[i].name ? counters[i].name : "");
	TRY_ALLOC(!names.failed);
	return error_create("the recording has no event '%.*s'; it has %s", (int)length, wanted,
			    (const char *)names.data);
}

/* Commas between slashes belong to the name: "cpu/event=1,umask=2/". */
static size_t name_length(const char *names)
{
	bool in_terms = false;
	size_t length = 0;

	for (; names[length] && (in_terms || names[length] != ','); length++)
		in_terms ^= names[length] == '/';
	return length;
}

/* Selects by the first of the names, and steps over it. */
static struct error *select_next(const char **names, const struct counter_info *counters,
				 size_t count, uint64_t *selected)
{
	size_t length = name_length(*names);

	if (match_counters(counters, count, *names, strlen(*names)))
		length = strlen(*names);
	*selected = match_counters(counters, count, *names, length);
	if (!*selected)
		return no_such_event(counters, count, *names, length);
	*names += length + ((*names)[length] != '\0');
	return NULL;
}

struct error *select_counters(const char *names, const struct counter_info *counters, size_t count,
			      uint64_t *selected)
{
	*selected = 0;
	do {
		uint64_t more;

		TRY(select_next(&names, counters, min_u64(count, MAX_COUNTERS), &more));
		*selected |= more;
	} while (*names);
	return NULL;
}

const struct column *view_find_column(const struct view *view, enum counter_kind kind)
{
	for (size_t i = 0; i < view->column_count; i++) {
		if (view->columns[i].kind == kind)
			return &view->columns[i];
	}
	return NULL;
}

struct amount view_amount(const struct view *view, const struct column *column, uint32_t event,
			  struct amount amount)
{
	const struct profile_event *source = &view->profile->events.items[event];

	if (!(column->events & BIT(event)))
		return (struct amount){};
	/* In a wall-time column, a sample of cycles stands for one interval of its frequency. */
	if (column->unit == UNIT_NANOSECONDS && source->info.unit != UNIT_NANOSECONDS)
		return amount_of(amount.samples,
				 amount.samples * (SECOND / source->info.attr.sample_freq));
	return amount;
}

const char *function_language(struct function_text function)
{
	static const char *const kinds[] = {
		[MODULE_NATIVE] = "native", [MODULE_KERNEL] = "kernel", [MODULE_JIT] = "managed"
	};

	return function.runtime || !*function.module ? runtime_id_name(function.runtime)
						     : kinds[function.kind];
}

static int compare_entries(const void *first, const void *second)
{
	const struct profile_entry *a = *(const struct profile_entry *const *)first;
	const struct profile_entry *b = *(const struct profile_entry *const *)second;

	return compare_u64(a->context, b->context) ?: compare_u64(a->stack, b->stack);
}

struct error *entry_groups_init(struct entry_groups *groups, const struct view *view,
				const struct column *columns, size_t column_count, bool by_stack)
{
	uint64_t events = 0;

	for (size_t i = 0; i < column_count; i++)
		events |= columns[i].events;
	vector_for_each(entry, &view->profile->entries) {
		if (entry->amount.samples && events & BIT(entry->event))
			TRY_ALLOC(vector_push(&groups->entries, entry));
	}
	vector_sort(&groups->entries, compare_entries);
	vector_for_each(entry, &groups->entries) {
		if (!groups->groups.count || entry[-1]->context != entry[0]->context ||
		    (by_stack && entry[-1]->stack != entry[0]->stack))
			TRY_ALLOC(
				vector_push(&groups->groups, (struct entry_group){ entry, 0, 0 }));
		struct entry_group *group = &groups->groups.items[groups->groups.count - 1];

		group->count++;
		group->weight += view_entry_weight(view, columns, *entry);
	}
	return NULL;
}

void entry_groups_deinit(struct entry_groups *groups)
{
	vector_deinit(&groups->entries);
	vector_deinit(&groups->groups);
}

static bool are_hybrid_halves(const char *a, const char *b)
{
	return hybrid_event(a) && hybrid_event(b) && strcmp(a, b) != 0 &&
	       strcmp(hybrid_event(a), hybrid_event(b)) == 0;
}

static void add_event(struct view *view, uint32_t id)
{
	const struct profile_event *event = &view->profile->events.items[id];
	struct column *column = view->columns;

	for (; column < view->columns + view->column_count; column++) {
		if (column->events & BIT(id))
			return;
		if (are_hybrid_halves(column->first->info.name, event->info.name)) {
			const char *name = hybrid_event(event->info.name);
			size_t length = strcspn(name, "/");
			const char *modifiers = name + length + (name[length] != '\0');

			snprintf(column->name, sizeof(column->name), "%.*s%s%s", (int)length, name,
				 *modifiers ? ":" : "", modifiers);
			column->events |= BIT(id);
			return;
		}
	}
	*column = (struct column){ .events = BIT(id),
				   .first = event,
				   .kind = event->info.kind,
				   .unit = event->info.unit };
	snprintf(column->name, sizeof(column->name), "%s", event->info.name);
	view->column_count++;
}

static void add_events(struct view *view, uint64_t events)
{
	for (uint32_t id = 0; id < view->profile->events.count; id++) {
		if (events & BIT(id))
			add_event(view, id);
	}
}

static struct error *add_named_events(struct view *view, const char *names, uint64_t allowed)
{
	const struct profile *profile = view->profile;
	struct counter_info counters[MAX_COUNTERS];

	for (size_t i = 0; i < profile->events.count; i++)
		counters[i] = profile->events.items[i].info;
	do {
		uint64_t selected;

		TRY(select_next(&names, counters, profile->events.count, &selected));
		add_events(view, selected & allowed);
	} while (*names);
	return NULL;
}

static struct error *merge_into_wall_time(struct view *view, uint64_t off_cpu)
{
	struct column *column = view->columns;

	for (uint32_t id = 0; view->column_count && id < view->profile->events.count; id++) {
		const struct profile_event *event = &view->profile->events.items[id];

		if (column->events & BIT(id) && event->info.unit != UNIT_NANOSECONDS &&
		    !(event->info.role == ROLE_CYCLES && event->info.attr.freq &&
		      event->info.attr.sample_freq))
			return error_create("cannot turn %s into time for a wall-time view; record "
					    "cpu-clock, or cycles with -F",
					    event->info.name);
	}
	if (!view->column_count)
		add_events(view, off_cpu);
	view->column_count = 1;
	column->events |= off_cpu;
	column->kind = COUNTER_WALL_CLOCK;
	column->unit = UNIT_NANOSECONDS;
	snprintf(column->name, sizeof(column->name), "wall-time");
	return NULL;
}

uint64_t events_of_kind(const struct profile *profile, enum counter_kind kind)
{
	uint64_t events = 0;

	for (uint32_t id = 0; id < profile->events.count; id++)
		events |= profile->events.items[id].info.kind == kind ? BIT(id) : 0;
	return events;
}

static struct error *choose_columns(struct view *view, const struct view_options *options)
{
	const struct profile *profile = view->profile;
	uint64_t off_cpu = events_of_kind(profile, COUNTER_OFF_CPU);
	uint64_t sampled = 0;
	uint64_t real = 0;

	for (uint32_t id = 0; id < profile->events.count; id++) {
		const struct profile_event *event = &profile->events.items[id];

		sampled |= event->shown.samples || event->hidden.samples ? BIT(id) : 0;
		real |= event->info.role != ROLE_DUMMY ? BIT(id) : 0;
	}
	uint64_t allowed = UINT64_MAX;

	if (options->time == VIEW_OFF_CPU)
		allowed = off_cpu;
	else if (options->time == VIEW_WALL && !off_cpu)
		allowed = events_of_kind(profile, COUNTER_WALL_CLOCK);
	if (!allowed)
		return error_create("the recording has no off-CPU time; record it with --off-cpu");
	if (options->time == VIEW_ON_CPU || (options->time == VIEW_WALL && off_cpu))
		allowed = events_of_kind(profile, COUNTER_PERF_EVENT);
	if (options->events) {
		TRY(add_named_events(view, options->events, allowed));
	} else {
		allowed &= allowed & sampled ? sampled : real;
		add_events(view, allowed & ~off_cpu);
		add_events(view, allowed & off_cpu);
	}
	if (options->time == VIEW_WALL && off_cpu)
		return merge_into_wall_time(view, off_cpu);
	if (!view->column_count && options->time != VIEW_ALL_EVENTS)
		return error_create("none of the events measures %s time",
				    options->time == VIEW_ON_CPU ? "on-CPU" : "off-CPU");
	return NULL;
}

static void add_up(const struct view *view, struct column *column, bool is_relative)
{
	struct amount hidden = {};

	for (uint32_t id = 0; id < view->profile->events.count; id++) {
		const struct profile_event *event = &view->profile->events.items[id];

		amount_add(&column->amount, view_amount(view, column, id, event->shown));
		amount_add(&hidden, view_amount(view, column, id, event->hidden));
	}
	column->weight = view_weigh(view, column->amount);
	column->whole = column->weight + (is_relative ? 0 : view_weigh(view, hidden));
}

struct error *view_init(struct view *view, const struct profile *profile,
			const struct view_options *options)
{
	static const struct profile_event no_event = { .info.name = "samples" };
	enum counter_role roles[MAX_COUNTERS];

	view->profile = profile;
	view->counts_samples = options->counts_samples;
	view->has_full_paths = options->has_full_paths;
	view->own_code = options->own_code;
	view->column_count = 0;
	TRY(choose_columns(view, options));
	if (!view->column_count)
		view->columns[view->column_count++] =
			(struct column){ .name = "samples", .first = &no_event };
	for (size_t i = 0; i < view->column_count; i++) {
		struct column *column = &view->columns[i];

		add_up(view, column, options->is_relative);
		roles[i] =
			column->kind == COUNTER_PERF_EVENT ? column->first->info.role : ROLE_OTHER;
	}
	view->ratio_count = counter_ratios(roles, view->column_count, view->ratios);
	return NULL;
}

bool view_ratio_is_per_function(const struct view *view, const struct ratio *ratio)
{
	const struct counter_info *above = &view->columns[ratio->numerator].first->info;
	const struct counter_info *below = &view->columns[ratio->denominator].first->info;

	return ratio->is_per_instruction && above->is_read && above->leader == below->leader;
}
