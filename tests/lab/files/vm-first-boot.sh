# Runs in the virtual machine once LXD is initialised, before the machine is saved.
# Argument: the guest image.

lxc launch --quiet "$1" web
until lxc list web --columns 4 --format csv | grep -q .; do sleep 1; done
rm -f /usr/local/bin/hostnet
sync
