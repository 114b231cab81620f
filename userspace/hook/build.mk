# The module that Mono loads. It runs in other people's processes, so it is never sanitized, and
# binds every symbol at load: the lazy binder takes locks that a stopped thread may hold.
HOOK := $(BUILD)/libmono-profiler-mixprof.so
HOOK_OBJECTS := $(patsubst %.c,$(BUILD)/hook/%.o,$(call sources_in,userspace/hook) \
	common/buffer.c common/vector.c)

all: $(HOOK)
$(HOOK) $(HOOK_OBJECTS): override SANITIZE :=

$(BUILD)/hook/%.o: %.c
	$(call announce,CC)
	$(Q)$(COMPILE) -c $< -o $@

$(HOOK): $(HOOK_OBJECTS)
	$(call announce,LINK)
	$(Q)$(LINK) -shared -Wl,-z,now,-z,nodelete,-z,defs $^ -o $@

-include $(HOOK_OBJECTS:.o=.d)
