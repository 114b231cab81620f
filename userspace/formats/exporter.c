#include "formats/exporter.h"

#include "common/text.h"

const struct exporter *const exporters[] = {
	&text_exporter,  &json_exporter,        &folded_exporter, &script_exporter,
	&pprof_exporter, &speedscope_exporter,  &html_exporter,   &svg_exporter,
	&mlpd_exporter,  &aot_profile_exporter, &mibc_exporter,   &markdown_exporter,
	&otlp_exporter,
};
const size_t exporter_count = ARRAY_SIZE(exporters);

struct error *exporter_find(const char *name, const struct exporter **out)
{
	CLEANUP(buffer_deinit) struct buffer names = {};

	for (size_t i = 0; i < exporter_count; i++) {
		if (strcmp(exporters[i]->name, name) == 0) {
			*out = exporters[i];
			return NULL;
		}
		buffer_printf(&names, "%s%s", i ? ", " : "", exporters[i]->name);
	}
	TRY_ALLOC(!names.failed);
	return error_create("unknown format '%s'; use one of %s", name, (const char *)names.data);
}

const struct exporter *exporter_for_path(const char *path)
{
	const struct exporter *best = NULL;
	size_t path_length = strlen(path);
	size_t best_length = 0;

	/* The longest wins, so that .speedscope.json is not taken for .json. */
	for (size_t i = 0; i < exporter_count; i++) {
		for (const char *const *end = exporters[i]->extensions; end && *end; end++) {
			size_t length = strlen(*end);

			if (length > best_length && length <= path_length &&
			    strcasecmp(path + path_length - length, *end) == 0) {
				best = exporters[i];
				best_length = length;
			}
		}
	}
	return best;
}
