#include "runtimes/jvm/attach.h"

#include <errno.h>
#include <fcntl.h>

#include <signal.h>
#include <sys/socket.h>

#include <sys/syscall.h>

#include "common/text.h"
#include "runtimes/socket.h"

#define ANSWER_TIMEOUT (4 * SECOND)
#define MAX_STATISTICS_SIZE (256 << 10)
#define MAX_REPLY_PIECE 4096
#define MAX_SCANNED_THREADS 512

/* Finds the file of counters that the JVM maps, /tmp/hsperfdata_USER/PID. */
static int open_statistics(struct runtime_process *process)
{
	CLEANUP(procfs_maps_close)
	struct procfs_maps maps = procfs_maps_open(process->target->pid, false);
	struct target_file file = { .fd = -1 };

	for (struct procfs_mapping mapping; file.fd < 0 && procfs_maps_next(&maps, &mapping);) {
		const char *path = strstr(mapping.path, "/tmp/hsperfdata_");

		if (path)
			target_error_destroy(runtime_open_file(process, path, &file));
	}
	return file.fd;
}

/* The last mention wins. Leaves `is_on` alone if there is none. */
static void find_flag(const char *text, size_t size, const char *flag, bool *is_on)
{
	for (const char *at = text; (at = memmem(at, text + size - at, flag, strlen(flag))); at++) {
		if (at > text && (at[-1] == '+' || at[-1] == '-'))
			*is_on = at[-1] == '+';
	}
}

static void find_flag_in_variable(struct runtime_process *process, const char *name,
				  const char *flag, bool *is_on)
{
	cleanup_free char *value = runtime_getenv(process, name);

	if (value)
		find_flag(value, strlen(value), flag, is_on);
}

bool jvm_has_flag(struct runtime_process *process, const char *flag)
{
	cleanup_close int fd = open_statistics(process);
	cleanup_free char *statistics = fd < 0 ? NULL : malloc(MAX_STATISTICS_SIZE);
	ssize_t size = statistics ? pread(fd, statistics, MAX_STATISTICS_SIZE, 0) : 0;
	char argument[64];
	bool is_on = false;

	/* In the order in which the JVM takes them. */
	if (size > 0)
		find_flag(statistics, size, flag, &is_on);
	find_flag_in_variable(process, "JAVA_TOOL_OPTIONS", flag, &is_on);
	find_flag_in_variable(process, "JDK_JAVA_OPTIONS", flag, &is_on);
	for (const char *sign = "-+"; *sign; sign++) {
		snprintf(argument, sizeof(argument), "-XX:%c%s", *sign, flag);
		if (runtime_has_argument(process, argument))
			is_on = *sign == '+';
	}
	find_flag_in_variable(process, "_JAVA_OPTIONS", flag, &is_on);
	return is_on;
}

/* The JVM starts its service thread only after signals and attaching have been set up. */
static bool is_ready_for_signal(int pid)
{
	CLEANUP(vector_deinit) int_vector threads = {};
	struct procfs_status status;
	bool has_dispatcher = false;
	bool has_service = false;
	char name[32];

	if (!procfs_read_status(pid, &status) || !(status.caught_signals & 1 << (SIGQUIT - 1)))
		return false;
	error_destroy(procfs_list_threads(pid, &threads));
	for (size_t i = 0; i < min_u64(threads.count, MAX_SCANNED_THREADS); i++) {
		if (!file_read_line(name, sizeof(name), "/proc/%d/task/%d/comm", pid,
				    threads.items[i]))
			continue;
		has_dispatcher |= text_starts_with(name, "Signal Dispatch");
		has_service |= text_starts_with(name, "Service Thread");
	}
	return has_dispatcher && has_service;
}

/* The descriptor pins the process, so the signal cannot reach the pid's next owner. */
static bool send_quit(struct runtime_process *process)
{
	cleanup_close int pidfd = syscall(SYS_pidfd_open, process->target->pid, 0);

	if (!runtime_is_alive(process)) {
		errno = ESRCH;
		return false;
	}
	if (pidfd < 0)
		return kill(process->target->pid, SIGQUIT) == 0;
	return syscall(SYS_pidfd_send_signal, pidfd, SIGQUIT, NULL, 0) == 0;
}

static void trigger_name(const struct runtime_process *process, char name[static 32])
{
	snprintf(name, 32, ".attach_pid%d", process->inner_pid);
}

static void remove_trigger(struct jvm_attach *attach, struct runtime_process *process)
{
	char name[32];

	trigger_name(process, name);
	if (attach->has_trigger)
		unlinkat(attach->folder, name, 0);
	attach->has_trigger = false;
}

static void end(struct jvm_attach *attach, struct runtime_process *process, const char *failure)
{
	remove_trigger(attach, process);
	close_pointer(&attach->socket);
	close_pointer(&attach->folder);
	attach->failure = failure;
	attach->state = failure ? JVM_ATTACH_FAILED : JVM_ATTACH_DONE;
}

/* Returns why the socket will never open, or NULL. */
static const char *ask_for_socket(struct jvm_attach *attach, struct runtime_process *process)
{
	char name[32];

	if (attach->has_signalled || !is_ready_for_signal(process->target->pid))
		return NULL;
	if (jvm_has_flag(process, "DisableAttachMechanism"))
		return "it runs with -XX:+DisableAttachMechanism";
	/* With these the socket is opened at the start, and the signal is not the JVM's own. */
	if (runtime_has_argument(process, " -Xrs ") || jvm_has_flag(process, "ReduceSignalUsage"))
		return NULL;
	trigger_name(process, name);

	cleanup_close int fd =
		openat(attach->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return errno == EEXIST ? NULL : "its /tmp is not writable";
	attach->has_trigger = true;
	/* Before JDK 11, or in a user namespace, a JVM ignores root's file and prints its threads.
	 */
	if (process->target->owner.uid != geteuid() &&
	    fchown(fd, process->target->owner.uid, process->target->owner.gid) < 0)
		return geteuid() == 0 ? "it belongs to another user and mixprof lacks CAP_CHOWN"
				      : "it belongs to another user";
	attach->has_signalled = true;
	if (send_quit(process))
		return NULL;
	return errno == EPERM ? "it cannot be signalled without CAP_KILL" : "it has exited";
}

/* The protocol's version, the operation and three arguments, each ending in a NUL. */
static bool send_request(const struct jvm_attach *attach)
{
	CLEANUP(buffer_deinit) struct buffer request = {};
	const char *words[] = { "1", "jcmd", attach->command, "", "" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		buffer_string(&request, words[i]);
	return !request.failed && send(attach->socket, request.data, request.size, MSG_NOSIGNAL) ==
					  (ssize_t)request.size;
}

static void step_connecting(struct jvm_attach *attach, struct runtime_process *process)
{
	char name[32];

	snprintf(name, sizeof(name), ".java_pid%d", process->inner_pid);
	if (attach->folder < 0)
		target_error_destroy(
			target_open_path(process->target, "/tmp", true, &attach->folder));
	attach->socket = socket_connect_to(process->target->pid, attach->folder, name);
	if (attach->folder < 0) {
		end(attach, process, "its /tmp cannot be opened");
	} else if (attach->socket >= 0) {
		remove_trigger(attach, process);
		attach->state = JVM_ATTACH_READING;
		if (!send_request(attach))
			end(attach, process, "it refused the request");
	} else {
		const char *failure = runtime_is_alive(process) ? ask_for_socket(attach, process)
								: "it has exited";

		if (failure)
			end(attach, process, failure);
	}
}

/*
 * The reply is a status line and then text. From JDK 25 the status comes before the command runs,
 * so only the end of the connection says that it is done.
 */
static void step_reading(struct jvm_attach *attach, struct runtime_process *process)
{
	char piece[MAX_REPLY_PIECE];
	ssize_t count = recv(attach->socket, piece, sizeof(piece), 0);

	if (count > 0) {
		size_t size = min_u64(count, sizeof(attach->reply) - 1 - attach->reply_size);

		memcpy(attach->reply + attach->reply_size, piece, size);
		attach->reply_size += size;
	}
	if (count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR)))
		return;
	if (text_starts_with(attach->reply, "0\n"))
		end(attach, process, NULL);
	else
		end(attach, process,
		    attach->reply_size ? "it lacks the command, which came with JDK 16"
				       : "it refused the request");
}

void jvm_attach_start(struct jvm_attach *attach, const char *command)
{
	*attach = (struct jvm_attach){
		.state = JVM_ATTACH_CONNECTING,
		.command = command,
		.deadline = clock_now() + ANSWER_TIMEOUT,
		.socket = -1,
		.folder = -1,
		.has_signalled = attach->has_signalled,
	};
}

void jvm_attach_step(struct jvm_attach *attach, struct runtime_process *process)
{
	if (attach->state == JVM_ATTACH_CONNECTING)
		step_connecting(attach, process);
	if (attach->state == JVM_ATTACH_READING)
		step_reading(attach, process);
	if (jvm_attach_is_running(attach) && clock_now() > attach->deadline)
		end(attach, process, "it did not answer within 4 seconds");
}

void jvm_attach_cancel(struct jvm_attach *attach, struct runtime_process *process)
{
	if (jvm_attach_is_running(attach))
		end(attach, process, NULL);
	attach->state = JVM_ATTACH_IDLE;
}
