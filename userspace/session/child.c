#include "session/child.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "common/text.h"

/* More than exec accepts. Pages that stay untouched take no memory. */
#define PROGRAM_SIZE (8 << 20)

/* The environment depends on how the events opened, so it is handed over after the fork. */
struct child_program {
	char **command;
	char **environment;
	char *words[]; /* of both lists, and then their text */
};

static bool add_variable(struct account *account, const char *prefix, const char *value)
{
	char *text;

	if (!vector_reserve(&account->environment, account->environment.count + 1) ||
	    asprintf(&text, "%s%s", prefix, value) < 0)
		return false;
	return vector_push(&account->environment, text);
}

static struct error *copy_environment(struct account *account, const struct passwd *user)
{
	for (char **variable = environ; *variable; variable++) {
		if (!text_starts_with(*variable, "HOME=") &&
		    !text_starts_with(*variable, "USER=") &&
		    !text_starts_with(*variable, "LOGNAME="))
			TRY_ALLOC(add_variable(account, "", *variable));
	}
	TRY_ALLOC(add_variable(account, "HOME=", user->pw_dir) &&
		  add_variable(account, "USER=", user->pw_name) &&
		  add_variable(account, "LOGNAME=", user->pw_name) &&
		  vector_push(&account->environment, NULL));
	return NULL;
}

struct error *account_init(struct account *account, const char *name)
{
	char strings[16384];
	struct passwd user;
	struct passwd *found = NULL;
	int count = 0;

	*account = (struct account){};
	getpwnam_r(name, &user, strings, sizeof(strings), &found);
	if (!found)
		return error_create("there is no user named %s", name);
	if (geteuid() != 0 && geteuid() != user.pw_uid)
		return error_create("cannot run a command as %s; --user needs root", name);
	account->ids = (struct file_owner){ user.pw_uid, user.pw_gid };
	getgrouplist(name, user.pw_gid, NULL, &count);
	TRY_ALLOC(vector_reserve(&account->groups, (size_t)count));
	if (getgrouplist(name, user.pw_gid, account->groups.items, &count) < 0)
		return error_create("cannot list the groups of %s", name);
	account->groups.count = count;
	return copy_environment(account, &user);
}

void account_deinit(struct account *account)
{
	vector_for_each(variable, &account->environment)
		free(*variable);
	vector_deinit(&account->environment);
	vector_deinit(&account->groups);
}

/* 0, or the errno that exec would give. */
static int check_program(const char *path)
{
	struct stat status;

	if (stat(path, &status) != 0 || access(path, X_OK) != 0)
		return errno;
	return S_ISREG(status.st_mode) ? 0 : EACCES;
}

/* A mistyped command should fail before the output file is replaced. */
static struct error *check_command(const char *name)
{
	const char *folders = getenv("PATH") ?: "/bin:/usr/bin";
	char path[PATH_MAX];

	if (strchr(name, '/')) {
		int code = check_program(name);

		return code ? error_from_errno(code, "cannot run %s", name) : NULL;
	}
	do {
		int length = (int)strcspn(folders, ":");

		snprintf(path, sizeof(path), "%.*s%s%s", length, folders, length ? "/" : "", name);
		if (check_program(path) == 0)
			return NULL;
		folders += length;
	} while (*folders++);
	return error_create("cannot run %s: it is not in PATH; give its path, such as ./%s", name,
			    name);
}

static bool become(const struct account *account)
{
	return !account || geteuid() != 0 ||
	       (setgroups(account->groups.count, account->groups.items) == 0 &&
		setgid(account->ids.gid) == 0 && setuid(account->ids.uid) == 0);
}

static void leave_terminal(void)
{
	int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (isatty(fd))
			dup2(nowhere, fd);
	}
}

/*
 * Other threads may have been running at the fork: the .NET port's, or those of a program that
 * links the library. So nothing here may allocate or take a lock.
 */
__attribute__((noreturn)) static void run_child(const struct child_options *options,
						const struct child_program *program, int socket)
{
	char go;

	if (TEMP_FAILURE_RETRY(read(socket, &go, 1)) != 1)
		_exit(EXIT_FAILURE);
	if (options->prints_to_stderr)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	if (options->avoids_terminal)
		leave_terminal();
	if (become(options->account))
		execvpe(program->command[0], program->command, program->environment);

	int code = errno;

	send(socket, &code, sizeof(code), MSG_NOSIGNAL);
	_exit(127);
}

struct error *child_init(struct child *child, const struct child_options *options)
{
	int sockets[2];

	*child = (struct child){ .name = options->name };
	TRY(check_command(child->name));

	void *shared = mmap(NULL, PROGRAM_SIZE, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (shared == MAP_FAILED)
		return error_from_errno(errno, "cannot start %s", child->name);
	child->program = shared;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
		return error_from_errno(errno, "cannot start %s", child->name);

	cleanup_close int ours = sockets[0];
	cleanup_close int theirs = sockets[1];
	int pid = fork();

	if (pid < 0)
		return error_from_errno(errno, "cannot start %s", child->name);
	if (pid == 0) {
		close(ours);
		run_child(options, child->program, theirs);
	}
	child->pid = pid;
	child->socket = take_fd(&ours);
	return NULL;
}

void child_deinit(struct child *child)
{
	if (child->pid && child->socket >= 0) {
		close_pointer(&child->socket);
		TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
	}
	if (child->program)
		munmap(child->program, PROGRAM_SIZE);
	*child = (struct child){};
}

/* With the NULL at the end. Adds the bytes that a copy of the list takes to `size`. */
static size_t count_words(char *const *words, size_t *size)
{
	size_t count = 0;

	while (words[count])
		*size += strlen(words[count++]) + 1;
	*size += ++count * sizeof(*words);
	return count;
}

static char *copy_words(char **copy, char *const *words, char *text)
{
	for (; *words; words++) {
		*copy++ = text;
		text = stpcpy(text, *words) + 1;
	}
	return text;
}

struct error *child_set_program(struct child *child, char *const *command, char *const *environment)
{
	struct child_program *program = child->program;
	size_t size = sizeof(*program);
	size_t word_count = count_words(command, &size);
	size_t variable_count = count_words(environment, &size);

	if (size > PROGRAM_SIZE)
		return error_from_errno(E2BIG, "cannot run %s", child->name);
	program->command = program->words;
	program->environment = program->words + word_count;

	char *text = (char *)(program->environment + variable_count);

	copy_words(program->environment, environment, copy_words(program->command, command, text));
	return NULL;
}

bool child_is_readable(const struct child *child)
{
	char byte;
	struct iovec ours = { &byte, 1 };
	struct iovec theirs = { child->program, 1 };

	return process_vm_readv(child->pid, &ours, 1, &theirs, 1, 0) == 1 || errno != EPERM;
}

struct error *child_release(struct child *child)
{
	cleanup_close int socket = take_fd(&child->socket);
	int code;

	if (send(socket, "", 1, MSG_NOSIGNAL) != 1)
		return error_from_errno(errno, "cannot start %s", child->name);
	if (TEMP_FAILURE_RETRY(read(socket, &code, sizeof(code))) != sizeof(code))
		return NULL;
	TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
	child->has_exited = true;
	return error_from_errno(code, "cannot run %s", child->name);
}

bool child_has_exited(struct child *child)
{
	int status = 0;

	/* With SIGCHLD ignored there is no status to be had, and waitpid() fails. */
	if (!child->has_exited && waitpid(child->pid, &status, WNOHANG) != 0) {
		child->has_exited = true;
		child->exit_status =
			WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	}
	return child->has_exited;
}
