# SPDX-License-Identifier: BSD-2-Clause
AC_PREREQ([2.69])
AC_INIT([keel], [0.1.0])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIR([config])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall])
AM_SILENT_RULES([yes])
AC_REQUIRE_AUX_FILE([tap-driver.sh])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AC_ARG_ENABLE([sanitizers],
	[AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@],
		[build the provider and its tests with -fsanitize=LIST (address,undefined)])])

WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wmissing-prototypes -Wstrict-prototypes -Wvla"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

AS_CASE([$enable_sanitizers],
	[yes], [SANITIZERS=address,undefined],
	[no], [SANITIZERS=],
	[SANITIZERS=$enable_sanitizers])
AS_IF([test -n "$SANITIZERS"],
	[SANITIZER_FLAGS="-fsanitize=$SANITIZERS -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZERS])
AC_SUBST([SANITIZER_FLAGS])

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17], [],
	[AC_MSG_ERROR([libfabric 1.17 or later is missing: install libfabric-dev])])
PKG_CHECK_MODULES([VERBS], [libibverbs], [],
	[AC_MSG_ERROR([libibverbs is missing: install libibverbs-dev])])
PKG_CHECK_MODULES([MLX5], [libmlx5], [],
	[AC_MSG_ERROR([libmlx5 is missing: install libibverbs-dev])])
AC_CHECK_HEADER([uthash.h], [],
	[AC_MSG_ERROR([uthash is missing: install uthash-dev])])
AC_CHECK_HEADER([bsd/sys/tree.h], [],
	[AC_MSG_ERROR([libbsd's tree.h is missing: install libbsd-dev])])
PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes],
	[AC_MSG_WARN([the unit tests are left out: install libcriterion-dev])])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])
PKG_CHECK_MODULES([OPEN_MPI], [ompi-c], [have_open_mpi=yes],
	[AC_MSG_WARN([the MPI test is left out: install libopenmpi-dev])])
AM_CONDITIONAL([HAVE_OPEN_MPI], [test "$have_open_mpi" = yes])
PKG_CHECK_MODULES([UCX], [ucx], [have_ucx=yes],
	[AC_MSG_WARN([UCX is left out of the benchmarks: install libucx-dev])])
AM_CONDITIONAL([HAVE_UCX], [test "$have_ucx" = yes])
AC_CHECK_HEADER([valgrind/callgrind.h], [have_callgrind=yes],
	[AC_MSG_WARN([the instruction counts are left out: install valgrind])])
AM_CONDITIONAL([HAVE_CALLGRIND], [test "$have_callgrind" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
