# Runs in the virtual machine once LXD is initialised, before the machine is saved.
# Argument: the guest image.

# The first start of an instance compiles its AppArmor profile, which takes long.
for guest in web db; do
	lxc launch --quiet "$1" $guest
	lxc stop --force $guest
done
rm -f /usr/local/bin/hostnet
sync
