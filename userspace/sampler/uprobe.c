#include "sampler/uprobe.h"

#include "common/thread.h"

struct error *uprobe_set(struct program *program, const struct uprobe_site *site, int *fd)
{
	cleanup_close int event = -1;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", site->file_fd);
	TRY(probe_open(site->action == PROBE_RETURN ? PROBE_KIND_USER_RETURN : PROBE_KIND_USER,
		       &(struct probe_place){ path, site->offset }, site->pid, &event));
	return program_attach_probe(program, site->action, event, fd);
}

static void *close_all(void *argument)
{
	cleanup_free int_vector *fds = argument;

	vector_for_each(fd, fds)
		close(*fd);
	vector_deinit(fds);
	return NULL;
}

void uprobes_remove(int_vector *fds)
{
	int_vector *taken = fds->count ? malloc(sizeof(*taken)) : NULL;
	pthread_t thread;

	if (!taken) {
		vector_for_each(fd, fds)
			close(*fd);
		vector_deinit(fds);
		return;
	}
	*taken = *fds;
	*fds = (int_vector){};
	if (thread_start(&thread, "mixprof-unprobe", close_all, taken) == 0)
		pthread_detach(thread);
	else
		close_all(taken);
}
