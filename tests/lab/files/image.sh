# Runs inside the node image, once its packages are installed.

# ufw.service stays enabled, as on Ubuntu: it does nothing until `ufw enable`.
systemctl disable nftables ssh openvswitch-switch e2scrub_reap getty@tty1
systemctl enable systemd-networkd systemd-resolved
# These can't work in a container, and would leave it "degraded".
systemctl mask console-getty systemd-binfmt systemd-journald-audit.socket systemd-modules-load \
	sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
rm -f /etc/systemd/system/timers.target.wants/*

# Netplan's own version of this unit would start Open vSwitch at every boot.
cat >/etc/systemd/system/netplan-ovs-cleanup.service <<UNIT
[Unit]
Description=Remove Open vSwitch objects that netplan no longer describes
DefaultDependencies=no
After=ovsdb-server.service
Before=network.target
Wants=network.target
ConditionPathExists=/run/openvswitch/db.sock

[Service]
Type=oneshot
ExecStart=/usr/sbin/netplan apply --only-ovs-cleanup
UNIT

# Shifting the image's owners drops the capability that lets users ping.
echo 'net.ipv4.ping_group_range = 0 65535' >/etc/sysctl.d/50-lab-ping.conf

useradd --create-home --shell /bin/bash ubuntu
echo 'ubuntu ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/ubuntu
chmod 440 /etc/sudoers.d/ubuntu

# The ids of nested containers.
echo root:1000000:1000000 | tee /etc/subuid >/etc/subgid

# Each node makes its own identity.
: >/etc/machine-id
rm -f /etc/hostname /var/lib/dbus/machine-id
