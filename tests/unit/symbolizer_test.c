#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/file.h"
#include "symbolizer/elf/build_id.h"
#include "symbolizer/elf/file.h"
#include "symbolizer/state.h"
#include "tests/unit/symbolizer_fixture.h"

#define GONE (1 << 30) /* above any pid */
#define BASE UINT64_C(0x7000000000)

static const struct symbolizer_options live = { .is_live = true };

/* A copy of this program, as a process that has exited had it mapped. */
struct program {
	char path[32];
	int fd;
	struct mapping_info mapping;
	uint64_t function;
};

static __attribute__((noinline)) void program_deinit(struct program *program)
{
	unlink(program->path);
	close(program->fd);
}

static int find_function(struct dl_phdr_info *info, size_t size, void *offset)
{
	uint64_t address = (uintptr_t)program_deinit - info->dlpi_addr;

	(void)size;
	for (const Elf64_Phdr *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum;
	     at++) {
		if (at->p_type == PT_LOAD && address - at->p_vaddr < at->p_filesz)
			*(uint64_t *)offset = address - at->p_vaddr + at->p_offset;
	}
	return 1;
}

static void program_init(struct program *program)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	struct stat status;

	*program = (struct program){ .path = "/tmp/mixprof-program-XXXXXX" };
	program->fd = mkstemp(program->path);
	REQUIRE_OK(file_read("/proc/self/exe", SIZE_MAX - 1, &bytes));
	REQUIRE(file_write_all(program->fd, bytes.data, bytes.size) == 0);
	REQUIRE(fstat(program->fd, &status) == 0);
	program->mapping = (struct mapping_info){ .start = BASE,
						  .size = bytes.size,
						  .path = program->path,
						  .device_major = major(status.st_dev),
						  .device_minor = minor(status.st_dev),
						  .inode = status.st_ino };
	dl_iterate_phdr(find_function, &program->function);
	program->function += BASE;
}

static size_t count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	while (folder && readdir(folder))
		count++;
	if (folder)
		closedir(folder);
	return count;
}

TEST(a_mapping_cuts_those_under_it)
{
	OWNED(symbolizer) symbolizer = symbolizer_with((struct symbolizer_options){});

	map_path(symbolizer, 1, 10, 0x1000, 0x5000, "/no/such/a");
	uint64_t id = symbolizer_find_mapping(symbolizer, 1, 10, 0x1000)->id;

	map_path(symbolizer, 1, 20, 0x2000, 0x1000, "/no/such/b (deleted)");
	const struct mapping *low = symbolizer_find_mapping(symbolizer, 1, 20, 0x1000);
	const struct site *high = symbolizer_site(symbolizer, 1, 20, 0x3008);

	CU_ASSERT(low->end == 0x2000 && low->id != id);
	CU_ASSERT(symbolizer_find_mapping(symbolizer, 1, 20, 0x3008)->start == 0x3000 &&
		  high->offset == 0x2008);
	CU_ASSERT_EQUAL(high->module->unnamed_cause, UNNAMED_FILE_MISSING);
	CU_ASSERT_STRING_EQUAL(symbolizer_site(symbolizer, 1, 20, 0x2000)->module->path,
			       "/no/such/b");
	CU_ASSERT_PTR_NULL(symbolizer_find_mapping(symbolizer, 1, 15, 0x2000));
}

TEST(fork_exec_and_pid_reuse_keep_address_spaces_apart)
{
	OWNED(symbolizer) symbolizer = symbolizer_with((struct symbolizer_options){});

	map_path(symbolizer, 1, 10, 0x1000, 0x1000, "/no/such/parent");
	map_path(symbolizer, 2, 10, 0x5000, 0x1000, "/no/such/older");
	REQUIRE_OK(symbolizer_fork(symbolizer, 1, 2, 20));
	CU_ASSERT_NOT_EQUAL(symbolizer_change_id(symbolizer, 1),
			    symbolizer_change_id(symbolizer, 2));
	CU_ASSERT_PTR_NOT_NULL(symbolizer_find_mapping(symbolizer, 2, 20, 0x1000));
	CU_ASSERT_PTR_NULL(symbolizer_find_mapping(symbolizer, 2, 15, 0x1000));
	CU_ASSERT_PTR_NULL(symbolizer_find_mapping(symbolizer, 2, 20, 0x5000));
	REQUIRE_OK(symbolizer_exec(symbolizer, 2, 30));
	CU_ASSERT_PTR_NULL(symbolizer_find_mapping(symbolizer, 2, 30, 0x1000));
	CU_ASSERT_PTR_NOT_NULL(symbolizer_find_mapping(symbolizer, 1, 30, 0x1000));
	symbolizer_exit(symbolizer, 1);
	CU_ASSERT_EQUAL(symbolizer_change_id(symbolizer, 1), 0);
}

TEST(a_file_is_used_only_if_it_is_the_one_that_ran)
{
	OWNED(symbolizer) symbolizer = symbolizer_with(live);
	CLEANUP(program_deinit) struct program program;

	program_init(&program);
	REQUIRE_OK(symbolizer_map(symbolizer, GONE, 0, &program.mapping));
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, GONE, 1, program.function), "program_deinit");
	program.mapping.inode++;
	REQUIRE_OK(symbolizer_map(symbolizer, GONE + 1, 0, &program.mapping));
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, GONE + 1, 1, program.function), "");
	program.mapping.inode--;
	program.mapping.build_id = (struct build_id){ 4, "else" };
	REQUIRE_OK(symbolizer_map(symbolizer, GONE + 2, 0, &program.mapping));
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, GONE + 2, 1, program.function), "");
}

TEST(an_inode_that_was_written_after_it_was_mapped_is_refused)
{
	OWNED(symbolizer) symbolizer = symbolizer_with(live);
	CLEANUP(program_deinit) struct program program;

	program_init(&program);
	REQUIRE_OK(symbolizer_map(symbolizer, GONE, 1, &program.mapping));
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, GONE, 1, program.function), "");
}

TEST(a_file_that_is_cut_short_while_open_gives_no_more_names)
{
	OWNED(symbolizer) symbolizer = symbolizer_with(live);
	CLEANUP(program_deinit) struct program program;
	struct source_frame source;

	program_init(&program);
	REQUIRE_OK(symbolizer_map(symbolizer, GONE, 0, &program.mapping));
	const struct site *site = symbolizer_site(symbolizer, GONE, 1, program.function);
	uint64_t other = program.function + ((uintptr_t)find_function - (uintptr_t)program_deinit);

	REQUIRE(site->symbol && ftruncate(program.fd, 100) == 0);
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, GONE, 1, other), "");
	symbolizer_source_frames(symbolizer, site, &source, 1);
	CU_ASSERT_PTR_NULL(source.file);
}

TEST(tables_past_the_budget_are_dropped_and_come_back)
{
	struct symbolizer_options options = { .is_live = true, .memory_budget = 1 };
	OWNED(symbolizer) symbolizer = symbolizer_with(options);
	CLEANUP(program_deinit) struct program program;

	program_init(&program);
	/* The first search opens our own root folder and its list of mounts, and keeps them. */
	size_t descriptors = count_descriptors() + 2;

	REQUIRE_OK(symbolizer_map(symbolizer, GONE, 0, &program.mapping));
	for (int round = 0; round < 2; round++) {
		CU_ASSERT_STRING_EQUAL(name_at(symbolizer, GONE, 1, program.function),
				       "program_deinit");
		CU_ASSERT(count_descriptors() > descriptors);
		symbolizer_trim(symbolizer);
		symbolizer_trim(symbolizer);
		CU_ASSERT_EQUAL(count_descriptors(), descriptors);
	}
}

TEST(a_closed_file_keeps_its_module_only_until_it_is_rewritten)
{
	struct symbolizer_options options = { .is_live = true, .memory_budget = 1 };
	OWNED(symbolizer) symbolizer = symbolizer_with(options);
	CLEANUP(program_deinit) struct program program;

	program_init(&program);
	REQUIRE_OK(symbolizer_map(symbolizer, GONE, 0, &program.mapping));
	uint64_t first = symbolizer_site(symbolizer, GONE, 1, program.function)->module->id;

	symbolizer_trim(symbolizer);
	symbolizer_trim(symbolizer);
	REQUIRE_OK(symbolizer_map(symbolizer, GONE, 0, &program.mapping));
	CU_ASSERT_EQUAL(symbolizer_find_mapping(symbolizer, GONE, 1, BASE)->module->id, first);
	usleep(20000); /* file times advance by ticks */
	REQUIRE(pwrite(program.fd, "new", 3, program.mapping.size - 3) == 3);
	REQUIRE_OK(symbolizer_map(symbolizer, GONE, 0, &program.mapping));
	CU_ASSERT_NOT_EQUAL(symbolizer_find_mapping(symbolizer, GONE, 1, BASE)->module->id, first);
}

/* Whether a process gets names from a new copy of this program. */
static bool gets_names(struct symbolizer *symbolizer, int pid)
{
	CLEANUP(program_deinit) struct program program;

	program_init(&program);
	error_destroy(symbolizer_map(symbolizer, pid, 0, &program.mapping));
	return *name_at(symbolizer, pid, 1, program.function);
}

TEST(the_files_of_one_process_leave_memory_for_those_of_another)
{
	OWNED(targets) targets = NULL;

	REQUIRE_OK(targets_create(0, &targets));
	OWNED(symbolizer)
	symbolizer =
		symbolizer_with((struct symbolizer_options){ .is_live = true, .targets = targets });

	REQUIRE(gets_names(symbolizer, GONE));
	targets->allowance.memory_limit = 4 * targets->allowance.memory_used;
	CU_ASSERT(gets_names(symbolizer, GONE));
	CU_ASSERT_FALSE(gets_names(symbolizer, GONE));
	CU_ASSERT(gets_names(symbolizer, GONE + 1));
}

TEST(nothing_is_kept_of_processes_that_have_gone)
{
	OWNED(symbolizer) symbolizer = symbolizer_with(live);
	CLEANUP(program_deinit) struct program program;
	struct code_info code = { .start = 0x1000, .size = 16, .name = "method" };

	program_init(&program);
	for (int pid = GONE; pid < GONE + 2000; pid++) {
		REQUIRE_OK(symbolizer_fork(symbolizer, pid - 1, pid, 0));
		REQUIRE_OK(symbolizer_map(symbolizer, pid, 0, &program.mapping));
		code.start += code.size;
		REQUIRE_OK(symbolizer_load_code(symbolizer, pid, 0, &code));
		CU_ASSERT_STRING_EQUAL(name_at(symbolizer, pid, 1, code.start), "method");
		CU_ASSERT_STRING_EQUAL(name_at(symbolizer, pid, 1, program.function),
				       "program_deinit");
	}
	for (int pid = GONE; pid < GONE + 2000; pid++)
		symbolizer_exit(symbolizer, pid);
	for (int second = 0; second < 20; second++)
		symbolizer_trim(symbolizer);
	CU_ASSERT_EQUAL(symbolizer->spaces.spaces.count, 0);
	CU_ASSERT_EQUAL(symbolizer->modules.all.count, 2); /* [jit] and [bpf] */
	CU_ASSERT_EQUAL(symbolizer->spaces.code.memory, 0);
}

TEST(open_files_are_capped)
{
	OWNED(symbolizer) symbolizer = symbolizer_with((struct symbolizer_options){});
	CLEANUP(buffer_deinit) struct buffer path = {};
	size_t descriptors = count_descriptors();

	for (int pid = 1; pid < 1000; pid++) {
		buffer_printf(&path, "/");
		size_t size = path.size;

		buffer_printf(&path, "proc/self/exe");
		map_path(symbolizer, pid, 1, BASE, 0x1000, (char *)path.data);
		path.size = size;
		CU_ASSERT_EQUAL(symbolizer_site(symbolizer, pid, 1, BASE)->module->unnamed_cause,
				UNNAMED_STRIPPED);
	}
	CU_ASSERT(count_descriptors() < descriptors + 600);
}

static struct error *expect_inner(void *context, const struct site *site)
{
	++*(int *)context;
	CU_ASSERT_STRING_EQUAL(site->symbol->name, "inner");
	return NULL;
}

TEST(defined_symbols_replace_cached_answers)
{
	OWNED(symbolizer) symbolizer = symbolizer_with((struct symbolizer_options){});
	struct module fields = { .path = "/proc/self/exe", .unnamed_cause = UNNAMED_JIT };
	struct mapping_info mapping = { .start = BASE, .size = 1 << 20, .offset = 0x1000 };
	struct symbol inner = { .offset = 0x1010, .size = 4, .name = "inner" };
	struct symbol outer = { .offset = 0x1000, .size = 0x100, .name = "outer" };
	int late_names = 0;
	struct site_receiver receiver = { expect_inner, &late_names };

	REQUIRE_OK(symbolizer_define_module(symbolizer, &fields, &mapping.module));
	REQUIRE_OK(symbolizer_map(symbolizer, 1, 1, &mapping));
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, 1, 1, BASE + 0x10), "");
	REQUIRE_OK(symbolizer_define_symbol(symbolizer, mapping.module, &inner));
	REQUIRE_OK(symbolizer_define_symbol(symbolizer, mapping.module, &outer));
	REQUIRE_OK(symbolizer_deliver_late_names(symbolizer, &receiver));
	CU_ASSERT_EQUAL(late_names, 1);
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, 1, 1, BASE + 0x10), "inner");
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, 1, 1, BASE + 0x14), "outer");
	CU_ASSERT_EQUAL(mapping.module->unnamed_cause, UNNAMED_JIT);
}

TEST(the_vdso_has_names_but_only_for_its_own_kernel)
{
	uint64_t start = getauxval(AT_SYSINFO_EHDR);

	for (int is_live = 0; start && is_live < 2; is_live++) {
		OWNED(symbolizer)
		symbolizer = symbolizer_with((struct symbolizer_options){ .is_live = is_live });
		bool is_named = false;

		map_path(symbolizer, getpid(), 1, start, 0x4000, "[vdso]");
		for (uint64_t offset = 0; offset < 0x4000; offset += 4)
			is_named |= !!strstr(name_at(symbolizer, getpid(), 1, start + offset),
					     "clock_gettime");
		CU_ASSERT_EQUAL(is_named, is_live);
	}
}
