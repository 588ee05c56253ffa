# SPDX-License-Identifier: BSD-2-Clause
AC_PREREQ([2.69])
AC_INIT([keel], [0.1.0])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIR([config])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall])
AM_SILENT_RULES([yes])
AC_REQUIRE_AUX_FILE([tap-driver.sh])

dnl KEEL_CURE(DEBIAN_PACKAGE, RPM_PACKAGE)
m4_define([KEEL_CURE], [install $1 (Debian) or $2 (RPM)])

AC_CHECK_PROGS([ANY_MAKE], [make gmake])
AC_CHECK_PROGS([ANY_CC], [gcc cc clang])
AS_IF([test -z "$MAKE$ANY_MAKE" || test -z "$CC$ANY_CC"],
	[AC_MSG_ERROR([make or a C compiler is missing: KEEL_CURE([build-essential], [gcc and make])])])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug],
		[make the provider assert its invariants (implied by --enable-sanitizers)])])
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

dnl On the command line, so that it holds in a file that does not include config.h.
AS_IF([test "$enable_debug" = yes || test -n "$SANITIZERS"], [DEBUG_CPPFLAGS=-DKEEL_DEBUG])
AC_SUBST([DEBUG_CPPFLAGS])

PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"],
	[AC_MSG_ERROR([pkg-config is missing: KEEL_CURE([pkg-config], [pkgconf-pkg-config])])])

AC_ARG_WITH([libfabric],
	[AS_HELP_STRING([--with-libfabric=DIR],
		[use the libfabric installed under DIR, not the one that pkg-config finds])])
AS_CASE([$with_libfabric],
	[no], [AC_MSG_ERROR([keel is a libfabric provider, and cannot be built without it])],
	['' | yes], [PKG_CHECK_MODULES([FABRIC], [libfabric], [],
		[AC_MSG_ERROR([libfabric is missing: KEEL_CURE([libfabric-dev], [libfabric-devel]), or use --with-libfabric=DIR])])],
	[AS_IF([test -f "$with_libfabric/include/rdma/fabric.h"], [],
		[AC_MSG_ERROR([--with-libfabric: there is no $with_libfabric/include/rdma/fabric.h])])
	fabric_prefix=$(cd "$with_libfabric" && pwd)
	for fabric_libdir in "$fabric_prefix"/lib64 "$fabric_prefix"/lib "$fabric_prefix"/lib/*-linux-gnu; do
		test -f "$fabric_libdir/libfabric.so" && break
	done
	AS_IF([test -f "$fabric_libdir/libfabric.so"], [],
		[AC_MSG_ERROR([--with-libfabric: there is no libfabric.so in $fabric_prefix/lib or lib64])])
	FABRIC_CFLAGS="-I$fabric_prefix/include"
	FABRIC_LIBS="-L$fabric_libdir -Wl,-rpath,$fabric_libdir -lfabric"])

AC_MSG_CHECKING([that libfabric is 1.17 or later])
user_cppflags=$CPPFLAGS
CPPFLAGS="$FABRIC_CFLAGS $CPPFLAGS"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>
#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) < FI_VERSION(1, 17)
#error too old
#endif
]])], [AC_MSG_RESULT([yes])],
	[AC_MSG_RESULT([no])
	AC_MSG_ERROR([libfabric is too old, or lacks rdma/providers/fi_prov.h: name a newer one with --with-libfabric=DIR])])
CPPFLAGS=$user_cppflags

PKG_CHECK_MODULES([VERBS], [libibverbs], [],
	[AC_MSG_ERROR([libibverbs is missing: KEEL_CURE([libibverbs-dev], [rdma-core-devel])])])

dnl By the newest function that keel calls, since vendors number their releases in their own ways.
AC_MSG_CHECKING([that rdma-core is 35 or later])
user_libs=$LIBS
CPPFLAGS="$VERBS_CFLAGS $CPPFLAGS" LIBS="$VERBS_LIBS $LIBS"
AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <infiniband/verbs.h>]],
		[[return ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;]])],
	[AC_MSG_RESULT([yes])],
	[AC_MSG_RESULT([no])
	AC_MSG_ERROR([libibverbs is too old: keel needs rdma-core 35 or later, for ibv_is_fork_initialized])])
CPPFLAGS=$user_cppflags LIBS=$user_libs

AC_CHECK_HEADER([uthash.h], [],
	[AC_MSG_ERROR([uthash is missing: KEEL_CURE([uthash-dev], [uthash-devel])])])
AC_CHECK_HEADER([bsd/sys/tree.h], [],
	[AC_MSG_ERROR([libbsd's tree.h is missing: KEEL_CURE([libbsd-dev], [libbsd-devel])])])
PKG_CHECK_MODULES([JANSSON], [jansson], [],
	[AC_MSG_ERROR([Jansson is missing: KEEL_CURE([libjansson-dev], [jansson-devel])])])

dnl KEEL_SYMBOL_VERSION(name, NAME, FUNCTION): keel looks the function up at run time, and must ask
dnl for the version that the headers describe, which is the one that the linker picks.
m4_define([KEEL_SYMBOL_VERSION], [
AC_MSG_CHECKING([for the symbol version of $3])
symbol_version=
CPPFLAGS="$$2_CFLAGS $CPPFLAGS" LIBS="$$2_LIBS $LIBS"
AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <infiniband/$1dv.h>]],
		[[void *volatile function = (void *)$3; return !function;]])],
	[symbol_version=$($OBJDUMP -T conftest$EXEEXT | sed -n 's/.*\($2_[[0-9.]]*\))* *$3$/\1/p')])
CPPFLAGS=$user_cppflags LIBS=$user_libs
AC_MSG_RESULT([${symbol_version:-none}])
AS_IF([test -z "$symbol_version"],
	[AC_MSG_ERROR([lib$1 has no versioned $3: use rdma-core's library, or --without-$1])])
AC_DEFINE_UNQUOTED([KEEL_VERSION_OF_$3], ["$symbol_version"], [The symbol version of $3.])
])

dnl KEEL_DRIVER(name, NAME, FUNCTIONS): the direct driver. If it is left out, verbs stands in.
m4_define([KEEL_DRIVER], [
AC_ARG_WITH([$1],
	[AS_HELP_STRING([--without-$1], [leave out the direct $1 driver, which needs lib$1])])
have_$1=0
AS_IF([test "$with_$1" != no], [PKG_CHECK_MODULES([$2], [lib$1], [have_$1=1],
	[AS_IF([test "$with_$1" = yes],
		[AC_MSG_ERROR([lib$1 is missing: KEEL_CURE([libibverbs-dev], [rdma-core-devel])])])
	AC_MSG_WARN([the direct $1 driver is left out: KEEL_CURE([libibverbs-dev], [rdma-core-devel])])])])
AM_CONDITIONAL([HAVE_$2], [test "$have_$1" = 1])
DRIVER_CFLAGS="$DRIVER_CFLAGS -DKEEL_HAVE_$2=$have_$1 $$2_CFLAGS"
AS_IF([test "$have_$1" = 1],
	[m4_foreach_w([keel_function], [$3], [KEEL_SYMBOL_VERSION([$1], [$2], keel_function)])])
])
DRIVER_CFLAGS=
KEEL_DRIVER([mlx5], [MLX5], [mlx5dv_create_cq mlx5dv_create_qp mlx5dv_init_obj mlx5dv_is_supported])
KEEL_DRIVER([mlx4], [MLX4], [mlx4dv_init_obj])
AC_SUBST([DRIVER_CFLAGS])

dnl keel-sim takes the adapters' formats from these headers, and links neither library.
CPPFLAGS="$VERBS_CFLAGS $CPPFLAGS"
have_simulator=yes
AC_CHECK_HEADER([infiniband/mlx4dv.h], [], [have_simulator=no])
AC_CHECK_HEADER([infiniband/mlx5dv.h], [], [have_simulator=no])
CPPFLAGS=$user_cppflags
AS_IF([test "$have_simulator" = no],
	[AC_MSG_WARN([keel-sim is left out: KEEL_CURE([libibverbs-dev], [rdma-core-devel])])])
AM_CONDITIONAL([HAVE_SIMULATOR], [test "$have_simulator" = yes])

PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes],
	[AC_MSG_WARN([the unit tests are left out: KEEL_CURE([libcriterion-dev], ['pkgconfig(criterion)'])])])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])
AC_CHECK_PROGS([BATS], [bats])
AS_IF([test -z "$BATS"], [AC_MSG_WARN([the shell tests are left out: KEEL_CURE([bats], [bats])])])
AM_CONDITIONAL([HAVE_BATS], [test -n "$BATS"])
PKG_CHECK_MODULES([OPEN_MPI], [ompi-c], [have_open_mpi=yes],
	[AC_MSG_WARN([the MPI test is left out: KEEL_CURE([libopenmpi-dev], [openmpi-devel])])])
AM_CONDITIONAL([HAVE_OPEN_MPI], [test "$have_open_mpi" = yes])
PKG_CHECK_MODULES([UCX], [ucx], [have_ucx=yes],
	[AC_MSG_WARN([UCX is left out of the benchmarks: KEEL_CURE([libucx-dev], [ucx-devel])])])
AM_CONDITIONAL([HAVE_UCX], [test "$have_ucx" = yes])
AC_CHECK_HEADER([valgrind/callgrind.h], [have_callgrind=yes],
	[AC_MSG_WARN([the instruction counts are left out: KEEL_CURE([valgrind], [valgrind-devel])])])
AM_CONDITIONAL([HAVE_CALLGRIND], [test "$have_callgrind" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
