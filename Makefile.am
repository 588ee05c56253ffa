# SPDX-License-Identifier: BSD-2-Clause
ACLOCAL_AMFLAGS = -I config
AM_CPPFLAGS = -D_GNU_SOURCE $(DEBUG_CPPFLAGS) -I$(top_srcdir)/include
AM_CFLAGS = -std=gnu11 $(WARNING_CFLAGS)

bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
noinst_PROGRAMS =
noinst_LTLIBRARIES =
dist_man_MANS =
TESTS =
EXTRA_DIST = .ci .clang-format .clang-tidy CHANGELOG.md autogen.sh docs keel.spec scripts

# Not the whole directory, in which dpkg-buildpackage also builds.
EXTRA_DIST += debian/changelog debian/control debian/copyright debian/keel-sim.docs \
	debian/keel-sim.install debian/keel.docs debian/keel.install debian/not-installed \
	debian/rules debian/source

# Each of TESTS is a bats file or runs Criterion. Both print TAP, so that every case is counted,
# and a skip is reported as one.
TEST_EXTENSIONS = .bats
AM_TESTS_ENVIRONMENT = export CRITERION_OUTPUTS=tap:- KEEL_BUILD_DIR='$(abs_builddir)';
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/config/tap-driver.sh
BATS_LOG_DRIVER = $(LOG_DRIVER)
BATS_LOG_COMPILER = $(BATS) --tap

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_keel.h

include prov/keel/Makefile.include
include prov/keel/fuzz/Makefile.include
if HAVE_SIMULATOR
include sim/Makefile.include
endif
include tools/Makefile.include
include fabtests/Makefile.include

install-data-hook:
	@echo "To select keel: export FI_PROVIDER=keel FI_PROVIDER_PATH=$(providerdir)"
