/*
 * Runs one diagnostic command in a HotSpot JVM over its attach socket, as jcmd does, but a step at
 * a time and without waiting.
 *
 * A JVM opens that socket when it gets SIGQUIT and finds a trigger file. The signal kills one that
 * has no handler yet, and makes one that will not attach print all of its threads, so it is sent
 * only to a JVM that shows itself ready and willing, and only once.
 */
#pragma once

#include "runtimes/runtime_process.h"

enum jvm_attach_state {
	JVM_ATTACH_IDLE,
	JVM_ATTACH_CONNECTING,
	JVM_ATTACH_READING,
	JVM_ATTACH_DONE,
	JVM_ATTACH_FAILED,
};

struct jvm_attach {
	enum jvm_attach_state state;
	const char *failure; /* why, when it has failed */

	const char *command;
	uint64_t deadline;
	int socket;
	int folder; /* the target's /tmp */
	bool has_trigger;
	bool has_signalled;
	char reply[256];
	size_t reply_size;
};

/* `attach` is zeroed, or done with an earlier command. `command` is borrowed. */
void jvm_attach_start(struct jvm_attach *attach, const char *command);
/* Does what can be done at once. */
void jvm_attach_step(struct jvm_attach *attach, struct runtime_process *process);
/* Gives up any command that is under way, and makes the state idle. */
void jvm_attach_cancel(struct jvm_attach *attach, struct runtime_process *process);

static inline bool jvm_attach_is_running(const struct jvm_attach *attach)
{
	return attach->state == JVM_ATTACH_CONNECTING || attach->state == JVM_ATTACH_READING;
}

/*
 * Whether a -XX flag is on, going by the command line, the environment and the arguments that the
 * JVM publishes for jstat, which include those from files and from a host program.
 */
bool jvm_has_flag(struct runtime_process *process, const char *flag);
