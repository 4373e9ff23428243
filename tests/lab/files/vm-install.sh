# Runs inside the virtual machine's root, once the other packages are installed.

# Debian's cloud-init conflicts with firewalld, over their order at boot. No test boots with both on.
cd /tmp
apt-get download firewalld
apt-get -y --no-install-recommends satisfy "$(dpkg-deb --field firewalld_*.deb Depends)"
dpkg --install --force-conflicts firewalld_*.deb
rm firewalld_*.deb
