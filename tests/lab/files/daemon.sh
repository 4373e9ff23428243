# Becomes the outer LXD, in new network, mount and cgroup namespaces.
# Arguments: a subordinate id file, then the bridges to create.

# LXD finds links through sysfs, and nesting needs a pure cgroup2 hierarchy.
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /run
# Nodes need tun for Open vSwitch's userspace datapath. It is 0666 wherever udev runs; this copy is the lab's alone.
if [ -e /dev/net/tun ]; then
	mknod -m 666 /run/tun c 10 200
	mount --bind /run/tun /dev/net/tun
fi
mount --bind "$1" /etc/subuid
mount --bind "$1" /etc/subgid
shift

# The bridges are plain switches: they say nothing and pass every frame.
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
for switch in /proc/sys/net/bridge/bridge-nf-call-*; do
	[ ! -e "$switch" ] || echo 0 >"$switch"
done
ip link set lo up
for bridge; do
	ip link add name "$bridge" up type bridge mcast_snooping 0
done

exec lxd --group root
