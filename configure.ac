AC_INIT([Millrace], [1.0.0], [], [millrace])
AC_CONFIG_SRCDIR([include/millrace.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AM_PROG_AR
LT_INIT

PKG_CHECK_MODULES([DEPS], [libevent libevent_openssl openssl yaml-0.1 sqlite3 jansson zlib libpq])
AC_DEFINE([HAVE_LIBPQ], [1], [Define to build the PostgreSQL store.])
AC_DEFINE([HAVE_WSLAY], [1], [Define to build WebSocket listeners.])
AC_DEFINE([HAVE_CONSOLE], [1], [Define to build the console page.])
DEPS_LIBS="$DEPS_LIBS -lwslay -lm -ldl"
PKG_CHECK_MODULES([CHECK], [check])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
