/* For LD_PRELOAD. Makes a BPF program call a helper that does not exist, just before it loads. */
#include <bpf/libbpf.h>
#include <dlfcn.h>

int bpf_object__load_skeleton(struct bpf_object_skeleton *skeleton)
{
	__typeof__(bpf_object__load_skeleton) *load = dlsym(RTLD_NEXT, __func__);
	struct bpf_program *program =
		bpf_object__find_program_by_name(*skeleton->obj, "on_overflow");
	struct bpf_insn *code = (struct bpf_insn *)bpf_program__insns(program);

	for (size_t i = 0; i < bpf_program__insn_cnt(program); i++) {
		if (code[i].code == (BPF_JMP | BPF_CALL) &&
		    code[i].imm == BPF_FUNC_perf_event_output)
			code[i].imm = 99999;
	}
	return load(skeleton);
}
