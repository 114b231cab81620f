#include "agent/budget.h"

#include <inttypes.h>
#include <malloc.h>

#include "agent/metrics/usage.h"
#include "common/clock.h"

#define MEBIBYTE (UINT64_C(1) << 20)
#define MOST_TABLE_MEMORY (16 * MEBIBYTE)
#define LEAST_TABLE_MEMORY MEBIBYTE
#define MEMORY_CHECK_INTERVAL SECOND
#define CHECKS_BEFORE_STOPPING 5
#define EVICTION_INTERVAL (10 * SECOND)
/* One busy window is not enough, since reading a large program's tables is costly at any rate. */
#define WINDOWS_BEFORE_SLOWING 2
#define LARGEST_DIVISOR 32

/* Shares of the cap on memory. */
#define TIGHT 0.85
#define ROOMY 0.6
#define LEAST_TARGET_MEMORY (16 * MEBIBYTE)
#define FOR_TARGETS 0.6
#define FOR_TABLES 0.25
#define FOR_JIT_NAMES 0.625
#define WORTH_FREEING 0.05

static uint64_t share_of_memory(const struct budget *budget, double share)
{
	return (uint64_t)((double)budget->options.max_memory * share);
}

static void set_table_memory(struct budget *budget, uint64_t size)
{
	uint64_t most = min_u64(MOST_TABLE_MEMORY, share_of_memory(budget, FOR_TABLES));

	budget->table_memory = max_u64(min_u64(size, most), LEAST_TABLE_MEMORY);
	symbolizer_set_budgets(session_symbolizer(budget->session), budget->table_memory,
			       share_of_memory(budget, FOR_JIT_NAMES));
}

void budget_init(struct budget *budget, const struct budget_options *options,
		 struct metrics *metrics, struct sink *sink)
{
	*budget = (struct budget){
		*options, NULL, metrics, sink, .table_memory = MOST_TABLE_MEMORY, .divisor = 1
	};
	metrics_set(metrics, METRIC_MEMORY_LIMIT, options->max_memory);
	metrics_set(metrics, METRIC_RATE_DIVISOR, 1);
}

void budget_govern(struct budget *budget, struct session *session)
{
	budget->session = session;
	set_table_memory(budget, budget->table_memory);
	session_limit_target_memory(
		session, max_u64(share_of_memory(budget, FOR_TARGETS), LEAST_TARGET_MEMORY));
	session_slow_down(session, budget->divisor);
}

static struct error *set_divisor(struct budget *budget, uint64_t time, uint32_t divisor)
{
	char *notice = budget->slow_down_notice;

	budget->divisor = divisor;
	session_slow_down(budget->session, divisor);
	metrics_set(budget->metrics, METRIC_RATE_DIVISOR, divisor);
	*notice = '\0';
	if (divisor == 1)
		return sink_notice(budget->sink, time, 0, "sampling at the full rate again");
	snprintf(notice, sizeof(budget->slow_down_notice),
		 "sampling at 1/%u of the rate to %s; each sample weighs %u times as much", divisor,
		 budget->slow_down_aim, divisor);
	return sink_notice(budget->sink, time, 0, "%s", notice);
}

static struct error *slow_down(struct budget *budget, uint64_t time, const char *aim)
{
	if (budget->divisor == LARGEST_DIVISOR)
		return NULL;
	budget->slow_down_aim = aim;
	return set_divisor(budget, time, budget->divisor * 2);
}

/* Lost samples skew the weights and a lower rate does not, so a loss lowers the rate. */
static bool has_lost_samples(struct budget *budget)
{
	uint64_t before = budget->lost_samples;

	budget->lost_samples = budget->metrics->values[METRIC_LOST_IN_RING] +
			       budget->metrics->values[METRIC_LOST_IN_QUEUE];
	return budget->lost_samples > before;
}

static struct error *check_rate(struct budget *budget, uint64_t time, uint64_t now)
{
	if (now < budget->window_time + budget->options.cpu_window)
		return NULL;
	uint64_t cpu_time = clock_read(CLOCK_PROCESS_CPUTIME_ID);
	double used =
		(double)(cpu_time - budget->window_cpu_time) / (double)(now - budget->window_time);

	budget->window_time = now;
	budget->window_cpu_time = cpu_time;
	budget->windows_over_cpu =
		used > budget->options.max_cpu ? budget->windows_over_cpu + 1 : 0;
	if (has_lost_samples(budget))
		return slow_down(budget, time, "stop losing samples");
	if (budget->windows_over_cpu >= WINDOWS_BEFORE_SLOWING)
		return slow_down(budget, time, "stay within --max-cpu");
	/* Twice the rate costs at most twice as much. */
	if (budget->divisor > 1 && used < 0.4 * budget->options.max_cpu &&
	    !budget->checks_over_memory)
		return set_divisor(budget, time, budget->divisor / 2);
	return NULL;
}

static struct error *evict_jit_names(struct budget *budget, uint64_t time, uint64_t size)
{
	int pid;
	size_t count = symbolizer_shed_code(session_symbolizer(budget->session), time, size, &pid);

	budget->next_eviction = time + EVICTION_INTERVAL;
	if (!count)
		return NULL;
	metrics_add(budget->metrics, METRIC_EVICTIONS, 1);
	return sink_notice(
		budget->sink, time, pid,
		"forgot %zu methods of pid %d that had not been sampled, so they will be "
		"unnamed; raise --max-memory",
		count, pid);
}

static struct error *shrink_tables(struct budget *budget, uint64_t time, bool is_over)
{
	if (budget->table_memory == LEAST_TABLE_MEMORY)
		return NULL;
	set_table_memory(budget, is_over ? 0 : budget->table_memory / 2);
	symbolizer_trim(session_symbolizer(budget->session));
	metrics_add(budget->metrics, METRIC_EVICTIONS, 1);
	return sink_notice(budget->sink, time, 0,
			   "keeping only %" PRIu64
			   " MiB of symbols and unwind rules to stay within "
			   "--max-memory, which costs CPU",
			   budget->table_memory / MEBIBYTE);
}

/* Takes the steps that cost least first, and all at once if the cap has been passed. */
static struct error *free_memory(struct budget *budget, uint64_t time, uint64_t resident)
{
	bool is_over = resident > budget->options.max_memory;
	uint64_t worthwhile = share_of_memory(budget, WORTH_FREEING);
	bool had_no_tables = budget->table_memory == LEAST_TABLE_MEMORY;

	TRY(shrink_tables(budget, time, is_over));
	if ((is_over || (had_no_tables && time >= budget->next_eviction)) &&
	    symbolizer_jit_memory(session_symbolizer(budget->session)) > worthwhile)
		TRY(evict_jit_names(budget, time,
				    resident - share_of_memory(budget, TIGHT) + worthwhile));
	if (is_over && session_queued_bytes(budget->session) > worthwhile)
		TRY(slow_down(budget, time, "stay within --max-memory"));
	malloc_trim(0);
	return NULL;
}

static uint64_t needed_memory(const struct budget *budget)
{
	uint64_t resident = usage_resident_bytes();

	return resident > share_of_memory(budget, TIGHT) && malloc_trim(0) ? usage_resident_bytes()
									   : resident;
}

static struct error *check_memory(struct budget *budget, uint64_t time, uint64_t now)
{
	if (now < budget->next_memory_check)
		return NULL;
	uint64_t jit_memory = symbolizer_jit_memory(session_symbolizer(budget->session));
	uint64_t resident = needed_memory(budget);
	bool is_over = resident > budget->options.max_memory;

	metrics_set(budget->metrics, METRIC_JIT_BYTES, jit_memory);
	budget->next_memory_check = now + MEMORY_CHECK_INTERVAL;
	budget->checks_over_memory = is_over ? budget->checks_over_memory + 1 : 0;
	if (budget->checks_over_memory > CHECKS_BEFORE_STOPPING)
		return error_create("the agent needs %" PRIu64
				    " MiB and has no more to free; raise "
				    "--max-memory, lower -m, or sample less with -G",
				    resident / MEBIBYTE + 1);
	if (resident > share_of_memory(budget, TIGHT)) {
		budget->is_memory_tight = true;
		return free_memory(budget, time, resident);
	}
	if (resident < share_of_memory(budget, ROOMY)) {
		budget->is_memory_tight = false;
		set_table_memory(budget, budget->table_memory + MEBIBYTE);
	}
	/* One process with a vast number of methods must not leave all others unnamed. */
	if (jit_memory >= share_of_memory(budget, FOR_JIT_NAMES) && time >= budget->next_eviction)
		return evict_jit_names(budget, time, share_of_memory(budget, WORTH_FREEING));
	return NULL;
}

struct error *budget_check(struct budget *budget, uint64_t time, bool *is_newly_tight)
{
	bool was_tight = budget->is_memory_tight;
	uint64_t now = clock_now();

	TRY(check_memory(budget, time, now));
	*is_newly_tight = budget->is_memory_tight && !was_tight;
	return check_rate(budget, time, now);
}
