/* The files of /proc/PID. Each of them holds the input: build.mk sends their opening here. */
#include "target/procfs.h"

#include <fcntl.h>

#include "common/text.h"
#include "sampler/cgroup.h"
#include "tests/fuzz/support.h"

static char input_path[32];

static const char *redirect(const char *path)
{
	char folder[32];

	snprintf(folder, sizeof(folder), "/proc/%d/", FUZZ_ABSENT_PID);
	return text_starts_with(path, folder) ? input_path : path;
}

int __real_open(const char *path, int flags, mode_t mode);
int __wrap_open(const char *path, int flags, mode_t mode);
FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);

int __wrap_open(const char *path, int flags, mode_t mode)
{
	return __real_open(redirect(path), flags, mode);
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
	return __real_fopen(redirect(path), mode);
}

static bool read_maps(bool only_code)
{
	CLEANUP(procfs_maps_close)
	struct procfs_maps maps = procfs_maps_open(FUZZ_ABSENT_PID, only_code);
	bool has_any = false;

	for (struct procfs_mapping mapping; procfs_maps_next(&maps, &mapping); has_any = true)
		fuzz_touch_text(mapping.path);
	return has_any;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static unsigned int understood;
	struct procfs_status status;
	struct procfs_stat stat;
	char cgroup[PATH_MAX];

	snprintf(input_path, sizeof(input_path), "/proc/self/fd/%d", fuzz_file(data, size));
	understood |= procfs_read_stat(FUZZ_ABSENT_PID, &stat) << 0 |
		      procfs_read_status(FUZZ_ABSENT_PID, &status) << 1 |
		      (procfs_clock_offset(FUZZ_ABSENT_PID) != 0) << 2 | read_maps(false) << 3 |
		      read_maps(true) << 4;
	if (cgroup_of("", FUZZ_ABSENT_PID, &(uint64_t){ 0 }, cgroup))
		fuzz_touch_text(cgroup);
	if (understood == 0x1f)
		fuzz_reached();
	return 0;
}
