#include <CUnit/Basic.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/text.h"
#include "tests/unit/unit.h"

static struct {
	unsigned int passed, failed, skipped;
	unsigned int earlier_assertions;
	const char *lacking; /* what the running test needs */
} tally;

static bool is_x86_64(void)
{
	struct utsname names;

	return uname(&names) == 0 && strcmp(names.machine, "x86_64") == 0;
}

/* The first number in a file that is not 0, if there is one among its first lines. */
static long long first_number(const char *path, int base)
{
	FILE *file = fopen(path, "re");
	long long number = 0;
	char line[256];

	for (int i = 0; i < 10000 && !number && file && fgets(line, sizeof(line), file); i++)
		number = (long long)strtoull(line, NULL, base);
	if (file)
		fclose(file);
	return number;
}

static bool may_sample(void)
{
	return geteuid() == 0 || first_number("/proc/sys/kernel/perf_event_paranoid", 10) < 3;
}

static bool sees_kernel_addresses(void)
{
	return first_number("/proc/kallsyms", 16) != 0;
}

bool unit_skips(enum unit_condition condition)
{
	static const struct {
		bool (*holds)(void);
		const char *text;
	} conditions[] = {
		[ON_X86_64] = { is_x86_64, "x86-64" },
		[MAY_SAMPLE] = { may_sample, "root, or perf_event_paranoid below 3" },
		[SEES_KERNEL_ADDRESSES] = { sees_kernel_addresses, "the addresses in kallsyms" },
	};

	if (conditions[condition].holds())
		return false;
	tally.lacking = conditions[condition].text;
	return true;
}

static void count_test(CU_pTest test, CU_pSuite suite, CU_pFailureRecord failure)
{
	if (failure) {
		printf("FAILED %s: %s\n", suite->pName, test->pName);
		tally.failed++;
	} else if (tally.lacking) {
		printf("SKIPPED %s: %s needs %s\n", suite->pName, test->pName, tally.lacking);
		tally.skipped++;
	} else if (CU_get_number_of_asserts() == tally.earlier_assertions) {
		printf("FAILED %s: %s asserted nothing\n", suite->pName, test->pName);
		tally.failed++;
	} else {
		tally.passed++;
	}
	tally.earlier_assertions = CU_get_number_of_asserts();
	tally.lacking = NULL;
}

void unit_register(const char *file, const char *name, void (*run)(void))
{
	const char *base = text_base_name(file);
	char suite_name[64];

	snprintf(suite_name, sizeof(suite_name), "%.*s", (int)(strlen(base) - strlen("_test.c")),
		 base);
	if (!CU_registry_initialized() && CU_initialize_registry() != CUE_SUCCESS)
		abort();
	CU_pSuite suite = CU_get_suite(suite_name);

	if (!CU_add_test(suite ? suite : CU_add_suite(suite_name, NULL, NULL), name, run))
		abort();
}

bool unit_check_error(struct error *error, const char *expected, const char *file, int line)
{
	bool holds = expected ? error && strstr(error->message, expected) : !error;

	CU_assertImplementation(holds, line, error ? error->message : "no error", file, "",
				CU_FALSE);
	error_destroy(error);
	return holds;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		if (!CU_get_suite(argv[i])) {
			fprintf(stderr, "no suite is named %s\n", argv[i]);
			return EXIT_FAILURE;
		}
	}
	for (CU_pSuite suite = CU_get_registry()->pSuite; suite && argc > 1; suite = suite->pNext) {
		suite->fActive = CU_FALSE;
		for (int i = 1; i < argc; i++)
			suite->fActive |= strcmp(suite->pName, argv[i]) == 0;
	}
	CU_set_fail_on_inactive(CU_FALSE);
	CU_set_test_complete_handler(count_test);
	CU_run_all_tests();
	CU_basic_show_failures(CU_get_failure_list());
	printf("\n%u passed, %u failed, %u skipped\n", tally.passed, tally.failed, tally.skipped);
	CU_cleanup_registry();
	return tally.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
