# Runs inside the virtual machine's root, before its first boot.

mktirfs -o /boot/lab-initrd -m no -M no --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$(ls /lib/modules)"
echo '/dev/vda / ext4 defaults,noatime 0 0' >/etc/fstab

# What is slow to start stays off until a test asks for it.
systemctl disable containerd docker docker.socket e2scrub_reap firewalld getty@tty1 nftables openvswitch-switch ssh
# Netplan's unit would start Open vSwitch at every boot.
systemctl mask netplan-ovs-cleanup getty-static serial-getty@ttyS0 sshd-keygen
systemctl enable systemd-networkd systemd-resolved
rm -f /etc/systemd/system/timers.target.wants/*
# The profiles of desktop programs take long to compile. The profiles that confine anything here stay.
grep -l 'flags=(unconfined)' /etc/apparmor.d/* -d skip | xargs rm

ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
echo vm >/etc/hostname
printf '127.0.0.1 localhost\n127.0.1.1 vm\n::1 localhost ip6-localhost\n' >/etc/hosts
echo root:1000000:1000000 | tee /etc/subuid >/etc/subgid
systemd-machine-id-setup
