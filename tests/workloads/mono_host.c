/* Embeds Mono as a game engine does. Usage: mono_host LIBRARY ASSEMBLY [ARGUMENT...] */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *find(void *library, const char *name)
{
	void *function = library ? dlsym(library, name) : NULL;

	if (!function) {
		fprintf(stderr, "%s\n", dlerror());
		exit(1);
	}
	return function;
}

/* Goes on in a child that has closed every descriptor, as daemons do. */
static void become_daemon(void)
{
	int status = 1;

	if (fork() > 0) {
		wait(&status);
		_exit(status != 0);
	}
	closefrom(STDERR_FILENO + 1);
}

int main(int count, char **arguments)
{
	void *library = count > 2 ? dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL) : NULL;
	void (*parse_config)(const char *) = find(library, "mono_config_parse");
	void *(*start)(const char *, const char *) = find(library, "mono_jit_init_version");
	void *(*open_assembly)(void *, const char *) = find(library, "mono_domain_assembly_open");
	int (*execute)(void *, void *, int, char **) = find(library, "mono_jit_exec");

	parse_config(NULL);

	void *domain = start("host", "v4.0.30319");
	void *assembly = open_assembly(domain, arguments[2]);

	/* Mono started in private, but its class library's native half links against it. */
	dlopen(arguments[1], RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
	if (getenv("HOST_FORKS"))
		become_daemon();
	return assembly ? execute(domain, assembly, count - 2, arguments + 2) : 1;
}
