#include "sampler/uprobe.h"

#include <errno.h>

#include "common/file.h"
#include "common/thread.h"

#define RETURN_PROBE 1 /* the bit that the PMU's format calls "retprobe" */

struct error *uprobe_set(struct program *program, const struct uprobe_site *site, int *fd)
{
	long type = file_read_number("/sys/bus/event_source/devices/uprobe/type", -1);
	char path[32];
	struct perf_event_attr attr = {
		.type = type,
		.config = site->action == PROBE_RETURN ? RETURN_PROBE : 0,
		.uprobe_path = (uintptr_t)path,
		.probe_offset = site->offset,
	};

	if (type < 0)
		return error_create("this kernel has no uprobes (CONFIG_UPROBE_EVENTS)");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", site->file_fd);

	/* The program runs on every CPU, whichever one the event is for. */
	cleanup_close int event =
		open_perf_event(attr, NULL, site->pid, site->pid < 0 ? 0 : -1, -1, 0);

	if (event < 0 && (errno == EACCES || errno == EPERM))
		return error_create("setting a uprobe needs root, or CAP_SYS_ADMIN");
	if (event < 0)
		return error_from_errno(errno, "the kernel refused a uprobe");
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
