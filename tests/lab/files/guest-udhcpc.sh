#!/bin/sh
# Applies a lease. Addresses that were added by hand stay.
lease=/run/lease.$interface
old=$(cat "$lease" 2>/dev/null)
case $1 in
deconfig)
	[ -z "$old" ] || ip addr del "$old" dev "$interface"
	rm -f "$lease"
	ip link set "$interface" up
	;;
bound | renew)
	[ -z "$old" ] || [ "$old" = "$ip/$mask" ] || ip addr del "$old" dev "$interface"
	echo "$ip/$mask" >"$lease"
	for server in $dns; do echo "nameserver $server"; done >/etc/resolv.conf
	ip addr replace "$ip/$mask" dev "$interface"
	[ -z "$router" ] || ip route replace default via "${router%% *}" dev "$interface"
	;;
esac
