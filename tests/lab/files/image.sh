# Runs inside the node image, once its packages are installed.

# ufw.service stays enabled, as on Ubuntu: it does nothing until `ufw enable`.
systemctl disable nftables ssh openvswitch-switch e2scrub_reap getty@tty1
systemctl enable systemd-networkd systemd-resolved
# These can't work in a container, and would leave it "degraded".
systemctl mask console-getty systemd-journald-audit.socket systemd-modules-load \
	sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
rm -f /etc/systemd/system/timers.target.wants/*

useradd --create-home --shell /bin/bash ubuntu
echo 'ubuntu ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/ubuntu
chmod 440 /etc/sudoers.d/ubuntu

# The ids of nested containers.
echo root:1000000:1000000 | tee /etc/subuid >/etc/subgid

# Each node makes its own identity.
: >/etc/machine-id
rm -f /etc/hostname /var/lib/dbus/machine-id
