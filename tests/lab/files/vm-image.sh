# Runs inside the virtual machine's root, before its first boot.

mktirfs -o /boot/lab-initrd -m no -M no --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$(ls /lib/modules)"

# What is slow to start stays off until a test asks for it.
systemctl disable containerd docker docker.socket e2scrub_reap firewalld getty@tty1 nftables openvswitch-switch ssh
# Netplan starts Open vSwitch at every boot, if it finds this command.
dpkg-divert --quiet --local --rename /usr/bin/ovs-vsctl
systemctl mask getty-static serial-getty@ttyS0 sshd-keygen modprobe@configfs modprobe@drm modprobe@efi_pstore \
	dev-hugepages.mount sys-kernel-config.mount sys-kernel-debug.mount systemd-binfmt systemd-hostnamed systemd-hostnamed.socket
# Each reload of systemd runs every generator, and netplan asks for many.
mkdir -p /etc/systemd/system-generators
for generator in /usr/lib/systemd/system-generators/systemd-*; do
	ln -s /dev/null "/etc/systemd/system-generators/${generator##*/}"
done
# Compiling a filter of system calls takes seconds at each start. Our own units keep theirs.
for unit in journald logind networkd resolved udevd; do
	mkdir -p /etc/systemd/system/systemd-$unit.service.d
	printf '[Service]\nSystemCallFilter=\nWatchdogSec=0\n' >/etc/systemd/system/systemd-$unit.service.d/lab.conf
done
systemctl enable systemd-networkd systemd-resolved
rm -f /etc/systemd/system/timers.target.wants/*
# Profiles for programs that are not here, and drivers for hardware that is not used, only slow a boot.
grep -l 'flags=(unconfined)' /etc/apparmor.d/* -d skip | xargs rm
rm -f /etc/apparmor.d/sbuild* /etc/apparmor.d/Xorg /etc/apparmor.d/plasmashell /etc/apparmor.d/transmission
printf 'blacklist %s\n' ata_generic ata_piix evdev floppy i2c_piix4 kvm_amd pcspkr psmouse serio_raw >/etc/modprobe.d/lab.conf

ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
echo vm >/etc/hostname
printf '127.0.0.1 localhost\n127.0.1.1 vm\n::1 localhost ip6-localhost\n' >/etc/hosts
echo root:1000000:1000000 | tee /etc/subuid >/etc/subgid
systemd-machine-id-setup
