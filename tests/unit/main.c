#include <CUnit/Basic.h>

#include "common/text.h"
#include "tests/unit/unit.h"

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
	CU_basic_set_mode(CU_BRM_SILENT);
	CU_basic_run_tests();
	CU_basic_show_failures(CU_get_failure_list());

	unsigned int failed = CU_get_number_of_tests_failed();

	printf("\n%u passed, %u failed, 0 skipped\n", CU_get_number_of_tests_run() - failed,
	       failed);
	CU_cleanup_registry();
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
