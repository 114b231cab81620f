# The shared library takes from the archive what its version script's functions need. A program that
# is sanitized links the sanitizers' runtime itself, so there the library may leave that undefined.
SONAME := libmixprof.so.1
VERSION_SCRIPT := userspace/session/libmixprof.map

all: $(BUILD)/$(SONAME)

$(BUILD)/$(SONAME): $(BUILD)/userspace/session/public.o $(BUILD)/internal.a $(VERSION_SCRIPT)
	$(call announce,LINK)
	$(Q)$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,$(VERSION_SCRIPT) \
		$(if $(SANITIZE),,-z defs) $(filter-out %.map,$^) $(LIBRARIES) -o $@
