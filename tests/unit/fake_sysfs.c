#include "tests/unit/fake_sysfs.h"

#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

#include "tests/unit/unit.h"

/* Each line is a file of sysfs and what it holds. */
const char *const intel_hybrid[] = {
	"cpu_atom/type 10",
	"cpu_atom/cpus 16-23",
	"cpu_atom/format/event config:0-7",
	"cpu_atom/format/umask config:8-15",
	"cpu_atom/format/ldlat config1:0-15",
	"cpu_atom/events/mem-loads event=0xd0,umask=0x5,ldlat=3",
	"cpu_core/type 4",
	"cpu_core/cpus 0-15",
	"cpu_core/format/event config:0-7",
	"cpu_core/format/umask config:8-15",
	"cpu_core/format/inv config:23",
	"cpu_core/format/ldlat config1:0-15",
	"cpu_core/events/mem-loads event=0xcd,umask=0x1,ldlat=3",
	"cpu_core/events/slots event=0x00,umask=0x4",
	"cpu_core/events/slots.scale 2",
	NULL,
};

const char *const arm_big_little[] = {
	"armv8_cortex_a53/type 8",
	"armv8_cortex_a53/cpus 0-3",
	"armv8_cortex_a53/format/event config:0-15",
	"armv8_cortex_a53/events/l1d_cache_refill event=0x0003",
	"armv8_cortex_a72/type 9",
	"armv8_cortex_a72/cpus 4-5",
	"armv8_cortex_a72/format/event config:0-15",
	"armv8_cortex_a72/events/l1d_cache_refill event=0x0003",
	NULL,
};

const char *const amd[] = {
	"cpu/type 4",
	"cpu/format/event config:0-7,32-35",
	"cpu/format/umask config:8-15",
	"cpu/format/future config9:0",
	"cpu/events/open-ended event=0x29,umask=?",
	"ibs_op/type 11",
	"ibs_op/format/cnt_ctl config:19",
	NULL,
};

void machine_init(struct machine *machine, const char *const *files)
{
	char path[PATH_MAX];

	*machine = (struct machine){ .folder = "/tmp/mixprof-pmus-XXXXXX" };
	machine->list.pmu_folder = mkdtemp(machine->folder);
	for (; *files; files++) {
		int length = strcspn(*files, " ");

		snprintf(path, sizeof(path), "%s/%.*s", machine->folder, length, *files);
		for (char *slash = path + strlen(machine->folder);
		     (slash = strchr(slash + 1, '/'));) {
			*slash = '\0';
			mkdir(path, 0700);
			*slash = '/';
		}
		cleanup_file FILE *file = fopen(path, "w");

		REQUIRE(file);
		fprintf(file, "%s\n", *files + length + 1);
	}
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	(void)status, (void)kind, (void)walk;
	return remove(path);
}

void machine_deinit(struct machine *machine)
{
	counter_list_deinit(&machine->list);
	nftw(machine->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}
