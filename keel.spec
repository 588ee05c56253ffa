# SPDX-License-Identifier: BSD-2-Clause
# rpmbuild --with check runs make check, with tools that not every distribution has.
%bcond_with check

Name:           keel
Version:        0.1.0
Release:        1%{?dist}
Summary:        libfabric provider for MPI on ConnectX adapters
License:        BSD-2-Clause
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc
BuildRequires:  jansson-devel
BuildRequires:  libbsd-devel
BuildRequires:  libfabric-devel >= 1.17
BuildRequires:  make
BuildRequires:  rdma-core-devel >= 35
BuildRequires:  uthash-devel
%if %{with check}
BuildRequires:  bats >= 1.8
BuildRequires:  pkgconfig(criterion)
BuildRequires:  procps-ng
%endif
Requires:       libfabric >= 1.17
Requires:       libibverbs >= 35

# Both libraries are loaded by their paths, and nothing links them.
%global __provides_exclude ^libkeel-

%description
keel carries MPI traffic over mlx4 and mlx5 adapters, on InfiniBand and RoCE,
and over shared memory. After a fabric fault it reconnects and replays instead
of ending the job. FI_PROVIDER=keel selects it.

This package also has keel-doctor, which checks a node or a cluster.

%package sim
Summary:        Simulated ConnectX adapters for testing RDMA programs
Requires:       libibverbs

%description sim
keel-sim runs a command on a private fabric of simulated mlx4 and mlx5
adapters, under the unmodified libibverbs and without root. It can lose
packets, pull cables and stop adapters while the command runs.

%prep
%setup -q

%build
%configure --with-mlx5 --with-mlx4
%make_build

%install
%make_install
rm %{buildroot}%{_libdir}/*/*.la

%if %{with check}
%check
# One test at a time: those on the simulator need every core.
make check VERBOSE=1
%endif

%files
%license COPYING
%doc CHANGELOG.md README.md docs
%{_bindir}/keel-doctor
%{_includedir}/rdma/fi_ext_keel.h
%dir %{_libdir}/libfabric
%{_libdir}/libfabric/libkeel-fi.so
%{_mandir}/man1/keel-doctor.1*
%{_mandir}/man7/fi_keel.7*

%files sim
%license COPYING
%doc docs/simulator.md
%{_bindir}/keel-sim
%{_libdir}/keel/
%{_datadir}/keel/
%{_mandir}/man1/keel-sim.1*

%changelog
* Fri Dec 25 2026 The keel project <maintainers@keel.invalid> - 0.1.0-1
- First release.
