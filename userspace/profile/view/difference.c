#include "profile/view/difference.h"

#include <math.h>

#include "common/text.h"
#include "profile/view/noise.h"

/* Shares are sums of fractions, so a growth of exactly the limit may come out a little above it. */
#define ROUNDING 1e-9
#define FEW_SAMPLES 100

struct row_estimates {
	struct share_estimate self[SIDE_COUNT];
	struct share_estimate total[SIDE_COUNT];
};

/* A row's samples in the run at hand, where several rows of its table may have one name. */
struct run_row {
	uint32_t id;
	struct table_cell cell;
};

struct builder {
	struct difference *difference;
	struct side_noise sides[SIDE_COUNT];
	VECTOR(struct row_estimates) estimates; /* for each row */
	VECTOR(struct run_row) run_rows;
	struct intern_table keys; /* by the same ids as the rows */
	struct buffer name;
	struct buffer key;
};

static void builder_deinit(struct builder *builder)
{
	vector_deinit(&builder->estimates);
	vector_deinit(&builder->run_rows);
	intern_table_deinit(&builder->keys);
	buffer_deinit(&builder->name);
	buffer_deinit(&builder->key);
}

/* Names are matched as folded stacks spell them, so that an export matches its recording. */
static struct error *find_row(struct builder *builder, const struct table *table,
			      const struct table_row *row, uint32_t *id)
{
	struct difference *difference = builder->difference;
	struct buffer *name = &builder->name;
	struct buffer *key = &builder->key;

	name->size = key->size = 0;
	for (size_t i = 0; i < table->keys.count; i++) {
		buffer_printf(name, "%s", i ? "  " : "");
		table_describe(table, row, i, name);
	}
	TRY_ALLOC(!name->failed);
	text_append_printable(key, (const char *)name->data);
	TRY_ALLOC(!key->failed);
	for (char *next = (char *)key->data; (next = strchr(next, ';'));)
		*next = ':';
	*id = intern(&builder->keys, key->data, key->size);
	TRY_ALLOC(*id != INTERN_FAILED);
	if (*id == difference->rows.count)
		TRY_ALLOC(vector_push(&difference->rows, (struct difference_row){}) &&
			  vector_push(&builder->estimates, (struct row_estimates){}));
	if (!difference->rows.items[*id].name || strcmp((char *)name->data, (char *)key->data) != 0)
		TRY_ALLOC(difference->rows.items[*id].name =
				  intern_copy(&difference->names, (const char *)name->data));
	return NULL;
}

static struct weighed weigh(const struct view *view, struct amount amount)
{
	return (struct weighed){ (double)view_weigh(view, amount),
				 view->counts_samples ? (double)amount.samples : amount.squares };
}

/* The samples that are 100%. */
static struct amount whole_of(const struct view *view)
{
	const struct column *column = view->columns;
	struct amount whole = column->amount;

	for (uint32_t id = 0; column->whole != column->weight && id < view->profile->events.count;
	     id++)
		amount_add(&whole,
			   view_amount(view, column, id, view->profile->events.items[id].hidden));
	return whole;
}

static int compare_ids(const void *a, const void *b)
{
	return compare_u64(((const struct run_row *)a)->id, ((const struct run_row *)b)->id);
}

static void add_amount(struct share_change *change, size_t side, const struct view *view,
		       struct amount amount)
{
	change->weights[side] += view_weigh(view, amount);
	change->samples[side] += amount.samples;
}

static struct error *add_run(struct builder *builder, size_t side, const struct view *view,
			     double part)
{
	static const struct table_keys by_function = { { KEY_FUNCTION }, .count = 1 };
	const struct table_keys *keys = builder->difference->options.keys;
	struct weighed whole = weigh(view, whole_of(view));
	CLEANUP(table_deinit) struct table table = {};

	TRY(table_init(&table, view, keys->count ? keys : &by_function, false));
	builder->run_rows.count = 0;
	vector_for_each(row, &table.rows) {
		struct run_row found = { .cell = row->cells[0] };

		if (!found.cell.total.samples)
			continue;
		TRY(find_row(builder, &table, row, &found.id));
		TRY_ALLOC(vector_push(&builder->run_rows, found));
	}
	vector_sort(&builder->run_rows, compare_ids);
	vector_for_each(found, &builder->run_rows) {
		struct difference_row *row = &builder->difference->rows.items[found->id];
		struct row_estimates *estimates = &builder->estimates.items[found->id];

		if (found + 1 < builder->run_rows.items + builder->run_rows.count &&
		    found[1].id == found->id) {
			amount_add(&found[1].cell.self, found->cell.self);
			amount_add(&found[1].cell.total, found->cell.total);
			continue;
		}
		add_amount(&row->self, side, view, found->cell.self);
		add_amount(&row->total, side, view, found->cell.total);
		share_estimate_add(&estimates->self[side], part, weigh(view, found->cell.self),
				   whole);
		share_estimate_add(&estimates->total[side], part, weigh(view, found->cell.total),
				   whole);
	}
	return NULL;
}

static double mean_period(const struct column *column)
{
	return (double)column->amount.period / (double)max_u64(column->amount.samples, 1);
}

/* Folded stacks name no unit, so theirs is taken for another's only if a sample weighs the same. */
static bool have_one_unit(const struct view *first, const struct view *second)
{
	const struct column *a = first->columns;
	const struct column *b = second->columns;

	if (first->counts_samples || !(a->first->info.lacks_unit || b->first->info.lacks_unit))
		return true;
	return fabs(mean_period(a) - mean_period(b)) <= mean_period(a) / 100;
}

static struct error *add_side(struct builder *builder, size_t index, const struct runs *runs)
{
	struct difference_side *side = &builder->difference->sides[index];
	const struct view *end = runs->views + runs->count;
	double all = 0;

	*side = (struct difference_side){ runs->views, .has_one_unit = true };
	for (const struct view *view = runs->views; view < end; view++) {
		if (!view->columns->whole)
			continue;
		side->view = side->run_count++ ? side->view : view;
		side->weight += view->columns->weight;
		side->samples += view->columns->amount.samples;
		side->lacks_sample_counts |=
			view->columns->first->info.lacks_sample_counts && !view->counts_samples;
		side->has_one_unit &= have_one_unit(side->view, view);
		builder->sides[index].samples += (double)whole_of(view).samples;
		all += (double)view->columns->whole;
	}
	for (const struct view *view = runs->views; view < end; view++) {
		if (!view->columns->whole)
			continue;
		double part = side->has_one_unit ? (double)view->columns->whole / all
						 : 1 / (double)side->run_count;

		builder->sides[index].squared_parts += part * part;
		TRY(add_run(builder, index, view, part));
	}
	return NULL;
}

/*
 * A chain of callers that all have the same samples is one comparison, and claims once. With few
 * samples, unrelated rows often have the same weights too.
 */
static struct error *add_claim(const struct builder *builder, struct intern_table *seen,
			       const struct share_change *change,
			       const struct share_estimate estimates[SIDE_COUNT], double *sum)
{
	size_t count = seen->values.count;

	TRY_ALLOC(intern(seen, change->weights, sizeof(change->weights)) != INTERN_FAILED);
	if (seen->values.count > count ||
	    change->samples[BEFORE] + change->samples[AFTER] < FEW_SAMPLES)
		*sum += noise_claim(estimates, builder->sides);
	return NULL;
}

static struct error *sum_claims(const struct builder *builder, double *sum)
{
	const struct difference *difference = builder->difference;
	CLEANUP(intern_table_deinit) struct intern_table seen = {};

	for (size_t id = 0; id < difference->rows.count; id++) {
		const struct difference_row *row = &difference->rows.items[id];
		const struct row_estimates *estimates = &builder->estimates.items[id];

		TRY(add_claim(builder, &seen, &row->self, estimates->self, sum));
		if (!difference->options.ignores_totals)
			TRY(add_claim(builder, &seen, &row->total, estimates->total, sum));
	}
	return NULL;
}

static bool has_both_sides(const struct difference *difference)
{
	return difference->sides[BEFORE].run_count && difference->sides[AFTER].run_count;
}

static void judge_change(const struct builder *builder, struct share_change *change,
			 const struct share_estimate estimates[SIDE_COUNT], double all_claims)
{
	const struct difference_options *options = &builder->difference->options;

	for (size_t side = 0; side < SIDE_COUNT; side++)
		change->shares[side] = 100 * estimates[side].mean;
	change->change = change->shares[AFTER] - change->shares[BEFORE];
	change->noise = has_both_sides(builder->difference)
				? 100 * noise_of_change(estimates, builder->sides, all_claims)
				: NAN;
	change->is_beyond_noise = fabs(change->change) > change->noise + ROUNDING;
	change->is_regression = options->has_limit && change->is_beyond_noise &&
				change->change > options->limit + ROUNDING;
}

static void judge_row(const struct builder *builder, size_t id, double all_claims)
{
	struct difference *difference = builder->difference;
	struct difference_row *row = &difference->rows.items[id];
	/* Offsets move with each build, and JIT code's with each run. */
	bool is_new_offset = strstr(row->name, "+0x") && !row->total.samples[BEFORE];

	judge_change(builder, &row->self, builder->estimates.items[id].self, all_claims);
	judge_change(builder, &row->total, builder->estimates.items[id].total, all_claims);
	if (difference->options.ignores_totals)
		row->total.is_beyond_noise = row->total.is_regression = false;
	difference->unnamed_count += is_new_offset && difference_row_is_regression(row);
	if (is_new_offset || text_ends_with(row->name, "[truncated]"))
		row->self.is_regression = row->total.is_regression = false;
	difference->regression_count += difference_row_is_regression(row);
}

static int compare_changes(double a, double b)
{
	return (fabs(b) > fabs(a) + ROUNDING) - (fabs(a) > fabs(b) + ROUNDING);
}

static int compare_rows(const void *first, const void *second, void *by_total)
{
	const struct difference_row *a = first;
	const struct difference_row *b = second;
	int self = compare_changes(a->self.change, b->self.change);
	int total = compare_changes(a->total.change, b->total.change);

	if (total && (*(bool *)by_total || !self))
		return total;
	return self ?: compare_u64(b->self.weights[AFTER], a->self.weights[AFTER])
			       ?: strcmp(a->name, b->name);
}

struct error *difference_init(struct difference *difference, const struct runs sides[SIDE_COUNT],
			      const struct difference_options *options)
{
	CLEANUP(builder_deinit) struct builder builder = { difference };
	const struct difference_side *before = &difference->sides[BEFORE];
	const struct difference_side *after = &difference->sides[AFTER];
	double all_claims = 0;

	*difference = (struct difference){ *options };
	TRY(add_side(&builder, BEFORE, &sides[BEFORE]));
	TRY(add_side(&builder, AFTER, &sides[AFTER]));
	difference->has_one_unit = before->has_one_unit && after->has_one_unit &&
				   have_one_unit(before->view, after->view);
	assert(builder.estimates.items || !difference->rows.count);
	if (has_both_sides(difference))
		TRY(sum_claims(&builder, &all_claims));
	for (size_t id = 0; id < difference->rows.count; id++)
		judge_row(&builder, id, all_claims);
	vector_sort_with(&difference->rows, compare_rows, &difference->options.by_total);
	return NULL;
}

bool difference_row_is_shown(const struct difference *difference, const struct difference_row *row,
			     double percent_limit)
{
	const struct share_change *change =
		difference->options.ignores_totals ? &row->self : &row->total;

	return difference_row_is_regression(row) ||
	       ((change->samples[BEFORE] || change->samples[AFTER]) &&
		fmax(change->shares[BEFORE], change->shares[AFTER]) >= percent_limit);
}

void difference_deinit(struct difference *difference)
{
	vector_deinit(&difference->rows);
	intern_table_deinit(&difference->names);
}
