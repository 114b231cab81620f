#include "pipeline/services/pods.h"

#include "common/clock.h"
#include "common/directory.h"
#include "common/text.h"
#include "profile/build/container.h"

#define SUFFIX ".log"
#define MAX_FILES 16384

void pods_deinit(struct pods *pods)
{
	intern_table_deinit(&pods->file_names);
}

static void list_folder(struct pods *pods)
{
	CLEANUP(directory_close) DIR *directory = opendir(pods->folder);
	struct intern_table *names = &pods->file_names;

	pods->listed_time = clock_now();
	if (!directory)
		return;
	intern_table_deinit(names);
	directory_for_each(name, directory) {
		if (names->values.count < MAX_FILES && text_ends_with(name, SUFFIX))
			intern(names, name, strlen(name) - strlen(SUFFIX));
	}
}

/* The kubelet cuts a name that is too long for a file system, and so shortens the id. */
static bool parse_name(const char *name, const char *container_id, struct pod *pod)
{
	const char *dash = strrchr(name, '-');

	if (!dash || strlen(dash + 1) < CONTAINER_SHORT_ID_LENGTH ||
	    !text_starts_with(container_id, dash + 1))
		return false;
	char *rest = pod->text;

	snprintf(pod->text, sizeof(pod->text), "%.*s", (int)(dash - name), name);
	pod->name = strsep(&rest, "_");
	pod->namespace = strsep(&rest, "_");
	pod->container = rest;
	return rest;
}

static bool search(const struct pods *pods, const char *container_id, struct pod *pod)
{
	for (uint32_t i = 0; i < pods->file_names.values.count; i++) {
		if (parse_name(intern_get(&pods->file_names, i), container_id, pod))
			return true;
	}
	return false;
}

/* False if it is too soon. */
static bool list_again(struct pods *pods)
{
	if (pods->listed_time && clock_now() < pods->listed_time + SECOND)
		return false;
	list_folder(pods);
	return true;
}

bool pods_are_absent(struct pods *pods)
{
	if (!pods->file_names.values.count)
		list_again(pods);
	return !pods->file_names.values.count;
}

bool pods_find(struct pods *pods, const char *container_id, struct pod *pod)
{
	return search(pods, container_id, pod) ||
	       (list_again(pods) && search(pods, container_id, pod));
}
