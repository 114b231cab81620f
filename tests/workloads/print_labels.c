/* Prints each sample's unit and labels: those of a recording, or of a command with arguments. */
#include <mixprof.h>
#include <stdio.h>

static bool print(void *context, const struct mixprof_sample *sample)
{
	(void)context;
	printf("%d", sample->unit);
	for (size_t i = 0; i < sample->label_count; i++)
		printf(" %s=%s%s", sample->labels[i]->key, sample->labels[i]->is_number ? "#" : "",
		       sample->labels[i]->value);
	printf("\n");
	return true;
}

int main(int argc, char **argv)
{
	struct mixprof_callbacks callbacks = { .size = sizeof(callbacks), .on_sample = print };
	struct mixprof_options options = { .size = sizeof(options),
					   .command = argv + 1,
					   .events = "cpu-clock",
					   .labels = (const char *[]){ "env=test", NULL } };
	struct mixprof_session *session = NULL;
	struct mixprof_error *error =
		argc == 2 ? mixprof_read(argv[1], &callbacks, NULL)
			  : mixprof_session_open(&options, &callbacks, &session);

	while (session && !error && !mixprof_session_is_over(session))
		error = mixprof_session_poll(session);
	if (session && !error)
		error = mixprof_session_finish(session, NULL);
	mixprof_session_close(session);
	if (error)
		fprintf(stderr, "%s\n", mixprof_error_message(error));
	return error != NULL;
}
