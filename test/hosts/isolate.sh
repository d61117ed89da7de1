#!/bin/sh
# Runs a command in network, mount and process namespaces of its own. The hosts that it makes there
# cannot touch this machine's network, and the kernel removes them and their processes however the
# command ends. It takes root, or user namespaces.
set -eu
PATH=$PATH:/usr/sbin:/sbin

for tool in unshare ip nft; do
  command -v "$tool" >/dev/null && continue
  echo "The host tests need Linux with util-linux, iproute2 and nftables: $tool is missing." >&2
  exit 1
done

[ "$(id -u)" = 0 ] && as_root= || as_root=--map-root-user
# `ip netns` keeps its names under /run.
exec unshare $as_root --net --mount --pid --mount-proc --fork --kill-child sh -ec '
  mount -t tmpfs none /run
  ip link set lo up
  KINO_TEST_ISOLATED=1 "$@"
' sh "$@"
