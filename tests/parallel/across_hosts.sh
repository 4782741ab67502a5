#!/usr/bin/env bash
# Runs the checks of equal steps on 4 ranks, on two hosts that are network namespaces of this
# machine. It needs root, iproute2 and MPICH. The first argument is the Python to use.
set -euo pipefail
python=$(realpath -s "$1")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'ip netns delete lamella-1; ip netns delete lamella-2; rm -r "$work"' EXIT

ip netns add lamella-1
ip netns add lamella-2
ip link add wire netns lamella-1 type veth peer name wire netns lamella-2
for host in 1 2; do
  ip -n lamella-$host address add 10.77.0.$host/24 dev wire
  ip -n lamella-$host link set wire up
  ip -n lamella-$host link set lo up
done

# It stands in for ssh, which is called as: ssh -x HOST COMMAND.
cat >"$work/enter" <<'END'
#!/usr/bin/env bash
[ "$1" = -x ] && shift
host=${1##*.}
shift
exec ip netns exec "lamella-$host" unshare --uts bash -c "hostname host$host; $*"
END
chmod +x "$work/enter"

export UCX_TLS=self,tcp UCX_NET_DEVICES=wire OPENBLAS_NUM_THREADS=1
export PYTHONPATH="$here/..${PYTHONPATH:+:$PYTHONPATH}"
ip netns exec lamella-1 timeout 600 "$(dirname "$python")/mpiexec" \
  -launcher ssh -launcher-exec "$work/enter" -iface wire -hosts 10.77.0.1:2,10.77.0.2:2 -n 4 \
  "$python" "$here/equal_steps.py" classifier segmenter branches geometries=10
echo "$(ip netns exec lamella-2 cat /sys/class/net/wire/statistics/rx_bytes) bytes reached host 2"
