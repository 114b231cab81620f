# The skeleton embeds the BPF object in the program.

# The kernel's UAPI headers need an asm/ folder. Any 64-bit host's will do.
BPF_FLAGS := -target bpf -mcpu=v3 -D__TARGET_ARCH_$(ARCH) -I. \
	-idirafter /usr/include/$(shell $(CLANG) -print-multiarch)
GENERATED += $(BUILD)/generated/sampler.skel.h

$(BUILD)/bpf/sampler.bpf.o: bpf/sampler.bpf.c $(wildcard bpf/*.h bpf/*/*.h)
	$(call announce,BPF)
	$(Q)$(CLANG) -std=gnu11 -O2 -g -Wall -Wextra -Werror $(BPF_FLAGS) -c $< -o $@

# Linking drops the DWARF and keeps the BTF.
$(BUILD)/generated/sampler.skel.h: $(BUILD)/bpf/sampler.bpf.o
	$(call announce,SKEL)
	$(Q)$(BPFTOOL) gen object $(<:.o=.linked.o) $<
	$(Q)$(BPFTOOL) gen skeleton $(<:.o=.linked.o) name sampler_bpf > $@

tidy/bpf/%: TIDY_FLAGS = -std=gnu11 $(BPF_FLAGS)
