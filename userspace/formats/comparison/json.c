/* A difference for programs. docs/diff.md lists its members. */
#include "formats/comparison/json.h"

#include "formats/json_writer.h"

static void write_change(struct json_writer *json, const char *key,
			 const struct difference *difference, const struct share_change *change)
{
	json_open(json, key, '{');
	json_number(json, "before", change->weights[BEFORE]);
	json_number(json, "after", change->weights[AFTER]);
	if (difference->has_one_unit)
		json_signed(json, "change",
			    (int64_t)(change->weights[AFTER] - change->weights[BEFORE]));
	else
		json_string(json, "change", NULL);
	json_real(json, "share_change", change->change);
	json_number(json, "before_samples", change->samples[BEFORE]);
	json_number(json, "after_samples", change->samples[AFTER]);
	json_real(json, "before_share", change->shares[BEFORE]);
	json_real(json, "after_share", change->shares[AFTER]);
	json_real(json, "noise", change->noise);
	json_bool(json, "beyond_noise", change->is_beyond_noise);
	json_close(json, '}');
}

static void write_row(struct json_writer *json, const struct difference *difference,
		      const struct difference_row *row)
{
	json_open(json, NULL, '{');
	json_string(json, "name", row->name);
	write_change(json, "self", difference, &row->self);
	write_change(json, "total", difference, &row->total);
	if (difference->options.has_limit)
		json_bool(json, "regression", difference_row_is_regression(row));
	json_close(json, '}');
}

struct error *json_write_difference(const struct difference *difference,
				    const struct export_options *options, FILE *out)
{
	const struct difference_side *before = &difference->sides[BEFORE];
	const struct difference_side *after = &difference->sides[AFTER];
	const struct view *view = after->view;
	struct json_writer json = { .out = out, .indented_depth = 2 };

	(void)options;
	json_open(&json, NULL, '{');
	json_number(&json, "version", JSON_REPORT_VERSION);
	json_string(&json, "event", view->columns[0].name);
	json_string(&json, "weight", view->counts_samples ? "samples" : "period");
	json_string(&json, "period_unit", counter_unit_name(view->columns[0].unit));
	json_number(&json, "before", before->weight);
	json_number(&json, "after", after->weight);
	json_number(&json, "before_samples", before->samples);
	json_number(&json, "after_samples", after->samples);
	json_number(&json, "before_runs", before->run_count);
	json_number(&json, "after_runs", after->run_count);
	json_string(&json, "shares_of", difference->options.whole);
	json_bool(&json, "noise_is_lower_bound", difference_lacks_sample_counts(difference));
	if (difference->options.has_limit) {
		json_real(&json, "fail_above", difference->options.limit);
		json_number(&json, "regressions", difference->regression_count);
	}
	json_open(&json, "rows", '[');
	vector_for_each(row, &difference->rows)
		write_row(&json, difference, row);
	json_close(&json, ']');
	json_close(&json, '}');
	return NULL;
}
