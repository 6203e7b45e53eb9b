# One non-recursive build. Each folder lists its own files in a files.am.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir)/include -I$(srcdir)/src -I$(srcdir)/transports \
	-I$(srcdir)/tests $(DEPS_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wformat=2 -Wvla $(WERROR) $(TUNING)
# The static library is made of the shared one's objects, so nothing is compiled twice.
AM_LIBTOOLFLAGS = --tag=disable-static

bin_PROGRAMS =
check_PROGRAMS =
TESTS =
# Run only by `make check-slow`: they need more packages, or more time.
SLOW_TESTS =
EXTRA_DIST = $(SLOW_TESTS) README libmillrace.map libmillrace.symbols docs scripts \
	CONTRIBUTING.md .clang-format .clang-tidy pyproject.toml
CLEANFILES =
BUILT_SOURCES =

include_HEADERS = include/millrace.h
pkginclude_HEADERS = \
	include/millrace/broker.h \
	include/millrace/client.h \
	include/millrace/executor.h \
	include/millrace/message.h \
	include/millrace/operate.h \
	include/millrace/retry.h \
	include/millrace/settings.h \
	include/millrace/status.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = millrace.pc

lib_LTLIBRARIES = libmillrace.la
libmillrace_la_SOURCES =
libmillrace_la_LIBTOOLFLAGS =
libmillrace_la_LIBADD = libinternal.la
# nodelete: a thread that ends after dlclose still runs the destructor in recycle.c.
libmillrace_la_LDFLAGS = -version-info 2:0:1 -no-undefined -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/libmillrace.map
EXTRA_libmillrace_la_DEPENDENCIES = libmillrace.map

# Tests reach the internals through this archive.
noinst_LTLIBRARIES = libinternal.la
libinternal_la_SOURCES =
libinternal_la_LIBADD = $(DEPS_LIBS)

check_LTLIBRARIES = tests/libsupport.la
TEST_LIBS = tests/libsupport.la libinternal.la $(CHECK_LIBS)

if !HAVE_CHECK
$(tests_libsupport_la_OBJECTS): check-is-missing
check-is-missing:
	@echo 'The tests need the Check library. Install it, and run configure again.' >&2; exit 1
endif

AM_TESTS_ENVIRONMENT = export MILLRACE_BIN='$(abs_top_builddir)' MILLRACE_SOURCE='$(abs_top_srcdir)';

.PHONY: check-slow
check-slow:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(SLOW_TESTS)'

include src/base/files.am
include src/settings/files.am
include src/exec/files.am
include src/message/files.am
include src/store/files.am
include src/broker/files.am
include src/client/files.am
include transports/net/files.am
include transports/vm/files.am
include transports/server/files.am
include transports/stomp/files.am
include transports/openwire/files.am
include transports/bridge/files.am
include transports/mqtt/files.am
include src/admin/files.am
include src/embed/files.am
include src/cmd/files.am
include bench/files.am
include examples/files.am
include man/files.am
include packaging/files.am
include tests/support/files.am
include tests/base/files.am
include tests/settings/files.am
include tests/exec/files.am
include tests/message/files.am
include tests/store/files.am
include tests/broker/files.am
include tests/client/files.am
include tests/net/files.am
include tests/stomp/files.am
include tests/openwire/files.am
include tests/admin/files.am
include tests/embed/files.am
include tests/remote/files.am
include tests/bench/files.am
include tests/whole/files.am
include tests/fuzz/files.am
include tests/system/files.am
