#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2016 # The scripts expand in the job's shell.
#
# keel-doctor --env.

# shellcheck source=tools/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"
# shellcheck source=fabtests/mpi/open-mpi.sh
source "$source_dir/fabtests/mpi/open-mpi.sh"
# shellcheck source=fabtests/mpi/program.sh
source "$source_dir/fabtests/mpi/program.sh"

# plain_job BED LAUNCHER...: only the variables can put it on keel, and the counters must show it.
plain_job() {
	UCX_MEM_EVENTS=no "$source_dir/fabtests/on-bed" "$1" 2 bash -ec \
		'export FI_PROVIDER=tcp; eval "$("$doctor" --env)"; "$@"' bash "${@:2}" </dev/null
}

# use_conda MPI: puts it first on PATH, and sets program.
use_conda() {
	local prefix status=0 work_dir=$BATS_TEST_TMPDIR

	prefix=$("$source_dir/scripts/conda-prefix" "$1") || status=$?
	((status != 77)) || skip "micromamba is missing"
	program_for "$1"
	PATH=$prefix/bin:$PATH
}

@test "env-quoting" {
	local odd="$PWD/it's \$(touch x) \`touch x\` "$'\n\xc3\xa9\xff' first

	mkdir "$odd"
	ln -s "$provider_dir/libkeel-fi.so" "$odd"
	export FI_PROVIDER_PATH="/other;*:${odd#"$PWD/"}::/last" I_MPI_OFI_PROVIDER=mlx
	stand_in intel mpirun 'Intel(R) MPI Library for Linux* OS, Version 2021.17 Build 1'
	first=$(doctor_path=$PWD/intel doctor --env)
	eval "$first"
	[[ $FI_PROVIDER_PATH == "$(realpath .)${odd#"$PWD"}:/other;*:${odd#"$PWD/"}:/last" && ! -e x ]] ||
		die "the path is $FI_PROVIDER_PATH"
	[[ "$FI_PROVIDER $I_MPI_FABRICS $I_MPI_OFI_PROVIDER" == 'keel ofi keel' ]] || die "$first"
	[[ $(doctor_path=$PWD/intel doctor --env) == "$first" ]] || die "a second time changes it"
}

@test "env-obstacles" {
	stand_in mpich mpiexec $'HYDRA build details:\n  Version: 4.3.0'
	stand_in mpich mpichversion 'MPICH Device: ch4:ucx'
	doctor_path=$PWD/mpich judge 2 doctor --env 2>errors
	[[ $(<out) == false ]] || die "evaluating it would succeed"
	prints 'MPICH 4.3.0 .* built without libfabric' errors
	judge 0 doctor --env 2>errors
	prints '^export FI_PROVIDER=keel$'
	prints 'neither mpirun nor mpiexec' errors
}

# The second node's login has no FI_ variable. The user's own -x must stay possible.
@test "env-open-mpi" {
	require_open_mpi
	program_for openmpi
	[[ -x $program ]] || skip "keel-mpi-check is not built"
	unset OMPI_MCA_btl
	open_mpi_launcher mpirun "$(mpirun --version | grep -om1 '[0-9]*' | head -n 1)" 1 1
	plain_job mlx5 "${launcher[@]}" -x HOME "$program" any-tag
	OMPI_MCA_mca_base_env_list=MINE=1 doctor_path=$PATH judge 0 doctor --env
	prints "^export OMPI_MCA_mca_base_env_list='MINE=1;.*FI_PROVIDER_PATH|_include_envars="
}

@test "env-open-mpi-5" {
	can_have_two_nodes 5 || skip "the kernel refuses a network namespace with a bridge"
	use_conda openmpi5
	open_mpi_launcher mpirun 5 1 1
	plain_job mlx5 "${launcher[@]}" "$program" any-tag
}

@test "env-mpich" {
	use_conda mpich
	plain_job shm mpirun -launcher fork -localhost 127.0.0.1 -hosts 127.0.0.1,127.0.0.2 -n 2 \
		"$program" any-tag
}
