# What targets load. The hooks run in other people's processes, so they are never sanitized, and bind
# every symbol at load: the lazy binder takes locks that a stopped thread may hold.
hook_objects = $(patsubst %.c,$(BUILD)/hook/%.o,$(call sources_in,userspace/hook/$1) \
	userspace/hook/probes.c $2)
MONO_HOOK_OBJECTS := $(call hook_objects,mono,common/buffer.c common/vector.c)
NATIVE_HOOK_OBJECTS := $(call hook_objects,native)
HOOK_OBJECTS := $(sort $(MONO_HOOK_OBJECTS) $(NATIVE_HOOK_OBJECTS))
HOOKS := $(BUILD)/libmono-profiler-mixprof.so $(BUILD)/libmixprof-hook.so

all: $(HOOKS)
$(HOOKS) $(HOOK_OBJECTS): override SANITIZE :=
$(BUILD)/libmono-profiler-mixprof.so: $(MONO_HOOK_OBJECTS)
$(BUILD)/libmixprof-hook.so: $(NATIVE_HOOK_OBJECTS)

# Exceptions pass through the native hook's frames.
$(BUILD)/hook/%.o: %.c
	$(call announce,CC)
	$(Q)$(COMPILE) -fasynchronous-unwind-tables -c $< -o $@

$(HOOKS):
	$(call announce,LINK)
	$(Q)$(LINK) -shared -Wl,-z,now,-z,nodelete,-z,defs $^ -o $@

-include $(HOOK_OBJECTS:.o=.d)
