/* What is read from a JVM to attach to it: its file of counters, and its reply to a command. */
#include <sys/mman.h>
#include <sys/socket.h>

#include "runtimes/jvm/attach.h"
#include "tests/fuzz/support.h"

#define MAX_REPLY_SIZE 1024

/* Sends the reply in two parts. */
static bool is_accepted(struct runtime_process *process, const uint8_t *reply, size_t size)
{
	struct jvm_attach attach = {};
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) != 0)
		abort();
	jvm_attach_start(&attach, "Compiler.perfmap");
	attach.state = JVM_ATTACH_READING;
	attach.socket = ends[0];
	send(ends[1], reply, size / 2, MSG_NOSIGNAL);
	jvm_attach_step(&attach, process);
	send(ends[1], reply + size / 2, size - size / 2, MSG_NOSIGNAL);
	close(ends[1]);
	while (jvm_attach_is_running(&attach))
		jvm_attach_step(&attach, process);
	assert((attach.state == JVM_ATTACH_DONE) == (size >= 2 && memcmp(reply, "0\n", 2) == 0));
	return attach.state == JVM_ATTACH_DONE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static bool has_read_reply, has_read_flag;
	CLEANUP(fuzz_process_deinit) struct fuzz_process self;

	fuzz_process_init(&self, "/tmp/hsperfdata_mixprof-fuzz-XXXXXX", data, size);

	void *counters = mmap(NULL, 1, PROT_READ, MAP_SHARED, self.fd, 0);

	has_read_flag |= jvm_has_flag(&self.process, "PreserveFramePointer");
	munmap(counters, 1);
	has_read_reply |= is_accepted(&self.process, data, min_u64(size, MAX_REPLY_SIZE));
	if (has_read_reply && has_read_flag)
		fuzz_reached();
	return 0;
}
