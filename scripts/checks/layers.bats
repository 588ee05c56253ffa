#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2030,SC2031 # Each test reads only its own output.
#
# scripts/checks/layers on small trees. Each case changes a tree that keeps every rule.

bats_require_minimum_version 1.5.0

# write FILE LINE...
write() {
	mkdir -p "$(dirname "src/$1")"
	printf '%s\n' "${@:2}" >>"src/$1"
}

# define FILE FUNCTION [CALLEE]: the callee is declared in place, so that no include shows the call.
define() {
	write "$1" "${3:+void $3(void);}" "void $2(void) { ${3:+$3();} }"
}

setup() {
	local layer below=''

	cd "$BATS_TEST_TMPDIR" || return
	for layer in base hca mem transport core proto api; do
		write "$layer/$layer.h" "${below:+#include \"$below/$below.h\"}"
		define "$layer/$layer.c" "${layer}_run" "${below:+${below}_run}"
		below=$layer
	done
}

compile() {
	local file

	while read -r file; do
		mkdir -p "$(dirname "objects/$file")"
		"${CC:-cc}" -O2 -Isrc -c -o "objects/${file%.c}.o" "src/$file"
	done < <(find src -name '*.c' -printf '%P\n')
}

judge() {
	run "$BATS_TEST_DIRNAME/layers" src objects
	echo "$output"
}

passes() {
	compile
	judge
	[[ $status == 0 && $output == 'The provider keeps its layers in '* ]]
}

# fails_with LINE...: these are all the faults, in order.
fails_with() {
	compile
	judge
	((status == 1))
	diff <(printf '%s\n' "$@") <(sed '$d' <<<"$output")
}

@test "a tree that only goes down passes" {
	passes
	[[ $output == *'6 includes and 6 uses of symbols.' ]]
}

@test "an include upwards fails, between any two neighbours" {
	write base/up.h '#include "hca/hca.h"'
	write hca/up.h '#include <mem/mem.h>'
	write mem/up.h ' #  include "transport/transport.h"'
	write transport/rc/up.h '#include "core/core.h"'
	write core/up.h '#include "proto/proto.h"'
	write proto/up.h '#include "api/api.h"'
	fails_with 'base/up.h:1: includes hca/hca.h, from a higher layer' \
		'core/up.h:1: includes proto/proto.h, from a higher layer' \
		'hca/up.h:1: includes mem/mem.h, from a higher layer' \
		'mem/up.h:1: includes transport/transport.h, from a higher layer' \
		'proto/up.h:1: includes api/api.h, from a higher layer' \
		'transport/rc/up.h:1: includes core/core.h, from a higher layer'
}

@test "an include that hides its layer fails" {
	write core/up.h '#include "../api/api.h"' '#include "core.h"'
	fails_with 'core/up.h:1: includes ../api/api.h by a relative path' \
		'core/up.h:2: includes core.h, which names no layer'
}

@test "a file outside the layers fails" {
	write link/link.h ''
	write loose.h ''
	fails_with 'link/link.h: is in no layer' 'loose.h: is in no layer'
}

@test "a call upwards fails without any include" {
	define transport/rc/lane.c lane_run core_run
	fails_with 'transport/rc/lane.c:1: uses core_run of core/core.c, from a higher layer'
}

@test "a call upwards that only the object shows fails" {
	write core/up.c '#define RUN(layer) layer##_run' 'void RUN(api)(void);' \
		'void up(void) { RUN(api)(); }'
	fails_with 'core/up.c: uses api_run of api/api.c, from a higher layer'
}

@test "a call upwards fails in an inline function that only a higher layer expands" {
	write transport/fast.h 'void core_run(void);' 'static inline void fast(void) { core_run(); }'
	write proto/send.c '#include "transport/fast.h"' 'void post(void) { fast(); }'
	fails_with 'transport/fast.h:1: uses core_run of core/core.c, from a higher layer'
}

@test "a variable of a higher layer fails" {
	write api/api.c 'int limit;'
	write mem/up.c 'extern int limit;' 'int up(void) { return limit; }'
	fails_with 'mem/up.c:1: uses limit of api/api.c, from a higher layer'
}

@test "a tag or a member may be spelt like a higher layer's function" {
	write base/types.h 'struct api_run;' '#define BOTH(a, b) (a.core_run + b->core_run)'
	passes
}

@test "a cycle in core fails, with its symbols" {
	define core/cm.c cm_step peer_fail
	define core/cm.c cm_start peer_find
	define core/peer.c peer_find
	define core/peer.c peer_fail session_end
	define core/session.c session_end cm_step
	define core/worker.c worker_run cm_start
	fails_with 'core/cm.c: is in a cycle of calls' \
		$'\tcore/cm.c calls core/peer.c: peer_fail peer_find' \
		$'\tcore/peer.c calls core/session.c: session_end' \
		$'\tcore/session.c calls core/cm.c: cm_step'
}

@test "a cycle across the folders of transport fails" {
	define transport/rc/lane.c rc_open shm_open_lane
	define transport/shm/lane.c shm_open_lane rc_open
	fails_with 'transport/rc/lane.c: is in a cycle of calls' \
		$'\ttransport/rc/lane.c calls transport/shm/lane.c: shm_open_lane' \
		$'\ttransport/shm/lane.c calls transport/rc/lane.c: rc_open'
}

@test "a cycle in proto through an inline function fails" {
	write proto/op.h 'void op_end(void);' 'static inline void op_put(void) { op_end(); }'
	write proto/send.c '#include "proto/op.h"' 'void send_next(void) { op_put(); }'
	define proto/op.c op_end send_next
	fails_with 'proto/op.c: is in a cycle of calls' \
		$'\tproto/op.c calls proto/send.c: send_next' \
		$'\tproto/send.c calls proto/op.c: op_end'
}

@test "two ways to one file are no cycle" {
	define core/worker.c worker_poll peer_run
	define core/worker.c worker_run core_run
	define core/peer.c peer_run core_run
	passes
}

@test "a file may point to the table that lists its functions" {
	write transport/table.c 'void *lane_open(void);' 'void *(*table[])(void) = {lane_open};'
	write transport/lane.c 'extern void *(*table[])(void);' 'void *lane_open(void) { return table; }'
	passes
}

@test "each transport and driver fails in an identifier of proto or api" {
	write api/names.h 'struct ibv_mr *keel_verbs_mr;' '#define WAKE(p) keel_shm_wake(p->rc)'
	write proto/names.h '/* a */ int KEEL_DRIVER_MLX4; /* b' '*/ char *a = "/*", mlx5dv;'
	fails_with 'api/names.h:1: ibv_mr names a transport or driver' \
		'api/names.h:1: keel_verbs_mr names a transport or driver' \
		'api/names.h:2: keel_shm_wake names a transport or driver' \
		'api/names.h:2: rc names a transport or driver' \
		'proto/names.h:1: KEEL_DRIVER_MLX4 names a transport or driver' \
		'proto/names.h:2: mlx5dv names a transport or driver'
}

@test "a transport or driver fails in an include of proto or api" {
	write api/names.h '#include <infiniband/verbs.h>'
	write proto/names.h '#include "transport/rc/fast.h"' '#include "hca/mlx5.h"'
	fails_with 'api/names.h:1: includes infiniband/verbs.h, which names a transport or driver' \
		'proto/names.h:1: includes transport/rc/fast.h, which names a transport or driver' \
		'proto/names.h:2: includes hca/mlx5.h, which names a transport or driver'
}

@test "comments, strings and longer words name no transport" {
	write proto/names.h '/* shm' '#include "hca/mlx5.h"' ' */ // rc' \
		'char *src_addr = "mlx5 \" verbs", source, rcu;'
	passes
}

@test "only the public names and the counters are exempt" {
	write base/stats.h $'#define KEEL_COUNTERS(X) \\' $'\tX(shm_packets)'
	write api/names.h 'int a = FI_KEEL_PATH_SHM + stats.shm_packets;'
	passes
	write api/names.h 'int b = FI_KEEL_PATH_RC + stats.shm_rings;'
	fails_with 'api/names.h:2: FI_KEEL_PATH_RC names a transport or driver' \
		'api/names.h:2: shm_rings names a transport or driver'
}

@test "proto may instantiate its fast path from KEEL_DATAPATHS" {
	define transport/shm/ring.c keel_shm_poll
	write transport/datapaths.h 'void keel_shm_poll(void);' '#define KEEL_DATAPATHS(X) X(shm)'
	write proto/fast.c '#include "transport/datapaths.h"' \
		'#define POLL(name) void poll_##name(void) { keel_##name##_poll(); }' 'KEEL_DATAPATHS(POLL)'
	passes
}

@test "a source without its object fails" {
	compile
	rm objects/core/core.o
	judge
	[[ $status == 1 && $output == *'core/core.c has no object'* ]]
}

@test "the object of a source that is gone is ignored" {
	define base/old.c old_run api_run
	compile
	rm src/base/old.c
	passes
}

@test "a tree with nothing to judge fails" {
	rm -r src
	define base/base.c base_run
	fails_with "The provider: no object uses another's symbol, so nothing was judged" \
		"The provider: no file includes a layer's header, so nothing was judged"
}
