# make arm64 cross-builds everything in build/arm64. SYSROOT is a tree of arm64 libraries and
# headers; without one, scripts/vm-run downloads Debian's. On an arm64 host it is a plain build.

ARM64_CC ?= aarch64-linux-gnu-gcc
ARM64_AR ?= aarch64-linux-gnu-ar
ARM64_GOALS ?= all

.PHONY: arm64
arm64:
ifeq ($(ARCH),arm64)
	$(Q)$(MAKE) --no-print-directory BUILD=build/arm64 $(ARM64_GOALS)
else
	$(Q)command -v $(firstword $(ARM64_CC)) >/dev/null || { \
		echo "$(ARM64_CC) is missing; run scripts/install-packages build arm64" >&2; false; }
	$(Q)root=$(if $(SYSROOT),'$(abspath $(SYSROOT))',$$(scripts/vm-run sysroot)) && \
	libraries=$$root/usr/lib/aarch64-linux-gnu && \
	PKG_CONFIG_SYSROOT_DIR=$$root PKG_CONFIG_PATH= \
	PKG_CONFIG_LIBDIR=$$libraries/pkgconfig:$$root/usr/lib/pkgconfig:$$root/usr/share/pkgconfig \
	$(MAKE) --no-print-directory BUILD=build/arm64 CC="$(ARM64_CC) --sysroot=$$root" \
		AR=$(ARM64_AR) LDFLAGS="$(LDFLAGS) -Wl,-rpath-link,$$libraries" $(ARM64_GOALS)
endif
