#include "formats/json.h"

#include "formats/comparison/comparison.h"
#include "profile/view/difference.h"

static void write_pair(struct json_writer *json, const char *key, const uint64_t weights[2],
		       double share_change)
{
	json_open(json, key, '{');
	json_number(json, "before", weights[0]);
	json_number(json, "after", weights[1]);
	json_signed(json, "change", (int64_t)(weights[1] - weights[0]));
	json_real(json, "share_change", share_change);
	json_close(json, '}');
}

struct error *json_write_difference(const struct view *baseline, const struct view *view,
				    const struct export_options *options, FILE *out)
{
	CLEANUP(difference_deinit) struct difference difference = {};
	struct json_writer json = { .out = out, .indented_depth = 2 };

	TRY(difference_init(&difference, baseline, view, &options->text.keys,
			    options->text.orders_by_total));
	json_open(&json, NULL, '{');
	json_number(&json, "version", JSON_REPORT_VERSION);
	json_string(&json, "event", view->columns[0].name);
	json_string(&json, "weight", view->counts_samples ? "samples" : "period");
	json_string(&json, "period_unit", counter_unit_name(view->columns[0].unit));
	json_number(&json, "before", baseline->columns[0].weight);
	json_number(&json, "after", view->columns[0].weight);
	json_open(&json, "rows", '[');
	vector_for_each(row, &difference.rows) {
		json_open(&json, NULL, '{');
		json_string(&json, "name", row->name);
		write_pair(&json, "self", row->self, row->self_change);
		write_pair(&json, "total", row->total, row->total_change);
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
	return NULL;
}
