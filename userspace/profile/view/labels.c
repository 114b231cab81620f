#include "profile/view/labels.h"

struct label context_label(const struct profile *profile, const struct profile_context *context,
			   const char *key, struct label_storage *storage)
{
	const uint32_t strings[] = { [LABEL_COMM] = context->thread_name,
				     [LABEL_PROCESS] = context->process_name,
				     [LABEL_CGROUP] = context->cgroup };
	const int ids[] = {
		[LABEL_PID] = context->pid, [LABEL_TID] = context->tid, [LABEL_CPU] = context->cpu
	};
	enum builtin_label builtin = builtin_label_find(key);
	struct label label = { key, storage->text, false };

	storage->text[0] = '\0';
	if (builtin == BUILTIN_LABEL_COUNT)
		label = label_set_find(profile_label_set(profile, context->labels), key);
	else if (builtin < ARRAY_SIZE(strings))
		label.text = profile_string(profile, strings[builtin]);
	else if (builtin == LABEL_CONTAINER)
		container_id_from_cgroup(profile_string(profile, context->cgroup), storage->text);
	else if (ids[builtin] >= 0)
		snprintf(storage->text, sizeof(storage->text), "%d", ids[builtin]);
	return label;
}
