#include "cli/report/sources.h"

#include <limits.h>
#include <sys/stat.h>

#include "stream/known_labels.h"

bool report_is_folder(const char *path)
{
	struct stat status;
	char inner[PATH_MAX];

	/* With --threads or --kcore, perf makes a folder for one recording. */
	snprintf(inner, sizeof(inner), "%s/data", path);
	return stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
	       !(stat(inner, &status) == 0 && S_ISREG(status.st_mode));
}

static struct error *add_source(const char *path, path_vector *sources)
{
	struct stat status;

	if (report_is_folder(path))
		return recordings_find_folders(path, sources);
	bool is_perfs_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);

	TRY_ALLOC(vector_reserve(sources, sources->count + 1));
	TRY_ALLOC(asprintf(&sources->items[sources->count], "%s%s", path,
			   is_perfs_folder ? "/data" : "") >= 0);
	sources->count++;
	return NULL;
}

static struct error *drop_repeats(path_vector *sources)
{
	CLEANUP(intern_table_deinit) struct intern_table seen = {};
	CLEANUP(paths_deinit) path_vector all = *sources;

	*sources = (path_vector){};
	vector_for_each(path, &all) {
		struct stat status;

		if (stat(*path, &status) == 0) {
			uint64_t identity[] = { status.st_dev, status.st_ino };
			size_t count = seen.values.count;

			if (intern(&seen, identity, sizeof(identity)) < count)
				continue;
		}
		TRY_ALLOC(vector_push(sources, *path));
		*path = NULL;
	}
	return NULL;
}

struct error *report_list_sources(const struct report_request *request, const char *path,
				  path_vector *sources)
{
	bool has_folder = false;

	vector_for_each(input, &request->inputs)
		has_folder |= path == request->input && report_is_folder(*input);
	/* Of several files, the last counts, as in perf. */
	if (!has_folder)
		TRY(add_source(path, sources));
	for (size_t i = 0; has_folder && i < request->inputs.count; i++)
		TRY(add_source(request->inputs.items[i], sources));
	return drop_repeats(sources);
}

struct error *report_list_files(const struct report_request *request, const path_vector *sources,
				path_vector *files)
{
	const struct filter *filter = &request->filter;
	struct recording_query query = { filter->since, filter->until, filter->services.items,
					 filter->services.count };
	cleanup_free char *other = NULL;

	vector_for_each(source, sources) {
		TRY(report_is_folder(*source) ? recordings_select(*source, &query, files, &other)
					      : add_source(*source, files));
	}
	if (files->count)
		return NULL;
	if (!other)
		return error_create(
			"no recording in %s covers that time; widen --since and --until, "
			"or for a diff's baseline, --baseline-since and --baseline-until",
			sources->count == 1 ? sources->items[0] : "those folders");
	return add_source(other, files);
}

bool report_uses_label(const struct report_request *request, const char *key)
{
	const struct table_keys *keys = &request->options.text.keys;

	vector_for_each(wanted, &request->filter.labels) {
		if (strcmp(*wanted, key) == 0)
			return true;
	}
	for (size_t i = 0; i < keys->count; i++) {
		if (strcmp(keys->labels[i], key) == 0)
			return true;
	}
	return false;
}

bool report_needs_services(const struct report_request *request)
{
	static const char *const keys[] = { SERVICE_LABEL, NAMESPACE_LABEL, POD_LABEL,
					    CONTAINER_NAME_LABEL, UNIT_LABEL };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (report_uses_label(request, keys[i]))
			return true;
	}
	return request->filter.services.count;
}

struct error *report_tell_hosts_apart(struct report_request *request)
{
	struct table_keys *keys = &request->options.text.keys;
	struct table_keys with_host;

	if (!table_keys_have(keys, KEY_PID) && !table_keys_have(keys, KEY_TID))
		return NULL;
	TRY(table_keys_parse(HOST_LABEL, &with_host));
	TRY(table_keys_append(&with_host, keys));
	*keys = with_host;
	request->options.detail |= table_keys_detail(keys);
	if (!request->filter.seen_keys)
		TRY_ALLOC(request->filter.seen_keys = calloc(1, sizeof(struct intern_table)));
	return NULL;
}
