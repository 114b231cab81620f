# make            build/mixprof and the Mono hook
# make sanitize   the same, the unit tests and the fuzzers, with ASan and UBSan, in build/sanitize
# make sanitize-threads   the same as make, with ThreadSanitizer, in build/threads
# make lint       the include layers, format, clang-tidy and ignored errors; FILES=... narrows the last 3
#
# A folder with rules of its own keeps them in build.mk.

BUILD ?= build
CLANG ?= clang
# Debian gives it no plain name, but puts it beside clang-tidy.
CLANG_QUERY ?= $(dir $(realpath $(shell command -v clang-tidy)))clang-query
PKG_CONFIG ?= pkg-config
BPFTOOL ?= $(firstword $(shell command -v bpftool) /usr/sbin/bpftool)
CFLAGS ?= -O2 -g
# Sanitized builds check invariants with assert().
override CPPFLAGS += $(if $(SANITIZE),,-DNDEBUG)

ARCH := $(if $(filter aarch64%,$(shell $(CC) -dumpmachine)),arm64,x86_64)
VERSION := $(shell sed -n 's/.*VERSION_TEXT "\(.*\)"/\1/p' common/version.h)

WARNINGS := -Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wno-missing-field-initializers
INCLUDES := -D_GNU_SOURCE -I. -Iuserspace -Iuserspace/include -isystem $(BUILD)/generated
COMPILE = $(CC) -std=gnu11 $(WARNINGS) $(INCLUDES) $(CPPFLAGS) -fPIC -fvisibility=hidden \
	-ffunction-sections -pthread $(CFLAGS) $(SANITIZE) -MD -MP
LINK = $(CC) -pthread $(CFLAGS) $(SANITIZE) -Wl,--as-needed,--gc-sections $(LDFLAGS)
LIBRARIES := -lbpf -ldw -lelf -lzstd -llzma -lz -lm

LIBRARY_FOLDERS := common target symbolizer $(addprefix userspace/,stream unwind profile events \
	formats sampler runtimes pipeline session store agent)
sources_in = $(sort $(shell find $1 -name '*.c'))
objects_in = $(patsubst %.c,$(BUILD)/%.o,$(call sources_in,$1))
LIBRARY_OBJECTS := $(call objects_in,$(LIBRARY_FOLDERS))
CLI_OBJECTS := $(call objects_in,userspace/cli)
UNIT_OBJECTS := $(call objects_in,tests/unit)
# Files under $(BUILD)/generated that sources include.
GENERATED :=

Q := $(if $(V),,@)
IS_SILENT := $(findstring s,$(firstword -$(MAKEFLAGS)))
announce = $(Q)$(if $(V)$(IS_SILENT),,printf '  %-6s %s\n' $1 $@;) mkdir -p $(@D)

.PHONY: all unit-tests sanitize sanitize-threads lint lint-layers format clean
.DELETE_ON_ERROR:
all: $(BUILD)/mixprof
unit-tests: $(BUILD)/unit-tests

include $(wildcard *.mk */build.mk userspace/*/build.mk userspace/*/*/build.mk tests/*/build.mk)

$(BUILD)/%.o: %.c | $(GENERATED)
	$(call announce,CC)
	$(Q)$(COMPILE) -c $< -o $@

$(BUILD)/internal.a: $(LIBRARY_OBJECTS)
	$(call announce,AR)
	$(Q)rm -f $@ && $(AR) rcsT $@ $^

$(BUILD)/mixprof: $(CLI_OBJECTS) $(BUILD)/internal.a
	$(call announce,LINK)
	$(Q)$(LINK) $^ $(LIBRARIES) -o $@

$(BUILD)/unit-tests: $(UNIT_OBJECTS) $(BUILD)/internal.a
	$(call announce,LINK)
	$(Q)$(LINK) $^ $(LIBRARIES) -lcunit -o $@

sanitize:
	$(Q)$(MAKE) --no-print-directory BUILD=build/sanitize CC=$(CLANG) CFLAGS='-O1 -g1' \
		SANITIZE='-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all' \
		all unit-tests fuzzers

sanitize-threads:
	$(Q)$(MAKE) --no-print-directory BUILD=build/threads CC=$(CLANG) CFLAGS='-O1 -g1' \
		SANITIZE=-fsanitize=thread all

FILES ?= $(shell find $(wildcard bpf common target symbolizer userspace tests examples) \
	-name '*.[ch]' -not -path 'tests/fixtures/*')
TIDY_FLAGS = -std=gnu11 $(INCLUDES) $(CPPFLAGS) -UNDEBUG
JDK = $(realpath $(dir $(realpath $(shell command -v javac)))..)
tidy/tests/workloads/java_natives.c: TIDY_FLAGS += -isystem $(JDK)/include -isystem $(JDK)/include/linux
tidy/tests/workloads/node_addon.c: TIDY_FLAGS += -DSHARED_WORD=4

# The analyzer's budget for each function. Its own default, 225000, takes four times as long.
ANALYZER_NODES ?= 30000
# A test is one long path, and each assertion doubles the rest of it.
tidy/tests/unit/%: ANALYZER_NODES = 5000
ANALYZER_FLAGS = -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)

lint: $(if $(filter file,$(origin FILES)),lint-layers) $(addprefix tidy/,$(filter %.c,$(FILES)))
	$(Q)clang-format --dry-run --Werror $(FILES)

lint-layers:
	$(Q)scripts/check-layers

tidy/%: % | $(GENERATED)
	$(Q)output=$$(clang-tidy --quiet $< -- $(TIDY_FLAGS) $(ANALYZER_FLAGS) 2>&1) || \
		{ echo "$$output"; false; }
	$(Q)output=$$($(CLANG_QUERY) -f scripts/ignored-errors.query $< -- $(TIDY_FLAGS) -w 2>&1); \
		[ "$$(echo "$$output" | tail -n 1)" = "0 matches." ] || \
		{ echo "$$output" | sed 's/note: "root" binds here/error: this error is ignored/'; false; }

format:
	$(Q)clang-format -i $(FILES)

clean:
	rm -rf build

-include $(patsubst %.o,%.d,$(LIBRARY_OBJECTS) $(CLI_OBJECTS) $(UNIT_OBJECTS))
