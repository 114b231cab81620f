# make install and make uninstall take PREFIX and DESTDIR, and the usual folders under PREFIX.
# make deb builds a Debian package in build/.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
# Not under LIBDIR: the program and the library look for it from where they are.
HOOKDIR := $(PREFIX)/lib/mixprof
UNITDIR := $(PREFIX)/lib/systemd/system
DOCDIR := $(DATADIR)/doc/mixprof

MANUAL := $(BUILD)/mixprof.1
.PHONY: install uninstall deb

# The flags in the man page are the commands' own help. A cross-build names a program that can run.
HELP_FROM ?= $(BUILD)/mixprof
$(MANUAL): packaging/mixprof.1.in packaging/manual $(HELP_FROM)
	$(call announce,MAN)
	$(Q)packaging/manual $(HELP_FROM) < $< > $@

install: all $(MANUAL)
	install -Dm755 -t "$(DESTDIR)$(BINDIR)" $(BUILD)/mixprof
	install -Dm644 -t "$(DESTDIR)$(HOOKDIR)" $(HOOKS)
	install -Dm644 -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/libmixprof.so.1
	ln -sf libmixprof.so.1 "$(DESTDIR)$(LIBDIR)/libmixprof.so"
	install -Dm644 -t "$(DESTDIR)$(INCLUDEDIR)" userspace/include/*.h
	install -Dm644 -t "$(DESTDIR)$(DATADIR)/man/man1" $(MANUAL)
	install -Dm644 packaging/completion.bash \
		"$(DESTDIR)$(DATADIR)/bash-completion/completions/mixprof"
	install -Dm644 -t "$(DESTDIR)$(UNITDIR)" packaging/deploy/mixprof-agent.service
	install -Dm644 -t "$(DESTDIR)$(DOCDIR)" README.md LICENSE
	install -Dm644 -t "$(DESTDIR)$(DOCDIR)/docs" docs/*
	install -Dm644 -t "$(DESTDIR)$(DOCDIR)/examples" examples/*
	sed 's|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@VERSION@|$(VERSION)|' \
		packaging/mixprof.pc.in | install -Dm644 /dev/stdin \
		"$(DESTDIR)$(LIBDIR)/pkgconfig/mixprof.pc"

uninstall:
	rm -f "$(DESTDIR)$(BINDIR)/mixprof" "$(DESTDIR)$(INCLUDEDIR)/mixprof.h" \
		"$(DESTDIR)$(INCLUDEDIR)/mixprof_span.h" \
		"$(DESTDIR)$(LIBDIR)/libmixprof.so" "$(DESTDIR)$(LIBDIR)/libmixprof.so.1" \
		"$(DESTDIR)$(LIBDIR)/pkgconfig/mixprof.pc" "$(DESTDIR)$(DATADIR)/man/man1/mixprof.1" \
		"$(DESTDIR)$(DATADIR)/bash-completion/completions/mixprof" \
		"$(DESTDIR)$(UNITDIR)/mixprof-agent.service"
	rm -rf "$(DESTDIR)$(HOOKDIR)" "$(DESTDIR)$(DOCDIR)"

deb: all $(MANUAL)
	$(Q)MAKE="$(MAKE)" packaging/deb $(BUILD) $(VERSION)
