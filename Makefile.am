# SPDX-License-Identifier: BSD-2-Clause
ACLOCAL_AMFLAGS = -I config
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include
AM_CFLAGS = -std=gnu11 $(WARNING_CFLAGS)

bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
noinst_PROGRAMS =
noinst_LTLIBRARIES =
dist_man_MANS =
TESTS =
EXTRA_DIST = autogen.sh docs scripts

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_keel.h

include prov/keel/Makefile.include
include prov/keel/fuzz/Makefile.include
include sim/Makefile.include
include tools/Makefile.include
include fabtests/Makefile.include
