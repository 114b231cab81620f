# Only an x86-64 build decodes x86-64 machine code. CFI works for both architectures everywhere.
ifeq ($(ARCH),x86_64)
LIBRARIES += -lZydis
endif
