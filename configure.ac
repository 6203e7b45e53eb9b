AC_PREREQ([2.69])
AC_INIT([Millrace], [1.1.0], [], [millrace])
AC_CONFIG_SRCDIR([include/millrace.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AM_PROG_AR
LT_INIT

dnl libevent's parts come first. Its whole is a second copy of them, which would be loaded too.
EVENT_MODULES='libevent_extra >= 2.1 libevent_core libevent_openssl'
AC_SUBST([REQUIRED_MODULES], ["$EVENT_MODULES openssl >= 3.0 yaml-0.1 sqlite3 jansson zlib libxxhash >= 0.8 expat"])
PKG_CHECK_MODULES([DEPS], [$REQUIRED_MODULES])

dnl Named to the linker directly: Debian has no wslay.pc. libpq is not linked; see src/store/libpq.h.
AC_SUBST([OTHER_LIBS], ['-lm -ldl'])

dnl MR_OPTIONAL(NAME, SYMBOL, PURPOSE, PROBE): PROBE sets `found`, and adds to the flags if it is yes.
AC_DEFUN([MR_OPTIONAL], [
    AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $3])], [], [with_$1=check])
    found=no
    AS_IF([test "$with_$1" != no], [$4])
    AS_IF([test "$with_$1,$found" = yes,no], [AC_MSG_ERROR([$1 was asked for, but not found])])
    AS_IF([test $found = yes], [AC_DEFINE([$2], [1], [Define to build $3.])])
    AM_CONDITIONAL([$2], [test $found = yes])
    with_$1=$found
])

MR_OPTIONAL([libpq], [HAVE_LIBPQ], [the PostgreSQL store], [
    PKG_CHECK_MODULES([LIBPQ], [libpq], [found=yes DEPS_CFLAGS="$DEPS_CFLAGS $LIBPQ_CFLAGS"],
        [found=no])
])
MR_OPTIONAL([wslay], [HAVE_WSLAY], [WebSocket listeners], [
    AC_CHECK_LIB([wslay], [wslay_event_recv], [found=yes OTHER_LIBS="-lwslay $OTHER_LIBS"])
])
MR_OPTIONAL([mqtt], [HAVE_MQTT], [MQTT], [found=yes])
MR_OPTIONAL([console], [HAVE_CONSOLE], [the console page], [found=yes])
DEPS_LIBS="$DEPS_LIBS $OTHER_LIBS"

PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test $have_check = yes])

dnl GCC clears a struct of more than 80 bytes with `rep stos`, which is slow to start: three of them
dnl were a tenth of a straight-through message's time. Calls into libc also skip the PLT's jump.
for flag in -mstringop-strategy=libcall -fno-plt; do
    AC_MSG_CHECKING([whether $CC takes $flag])
    given_cflags=$CFLAGS CFLAGS="$CFLAGS -Werror $flag"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM()], [takes=yes TUNING="$TUNING $flag"], [takes=no])
    CFLAGS=$given_cflags
    AC_MSG_RESULT([$takes])
done
AC_SUBST([TUNING])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_CONFIG_FILES([Makefile millrace.pc])
AC_OUTPUT

AC_MSG_RESULT([
$PACKAGE_STRING, for $prefix

    PostgreSQL store (libpq)      $with_libpq
    WebSocket listeners (wslay)   $with_wslay
    MQTT                          $with_mqtt
    console page                  $with_console
    unit tests (Check)            $have_check
])
