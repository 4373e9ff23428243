config:
  security.nesting: "true"
  # Nodes share their ids, and so would share one small quota of kernel keys.
  security.syscalls.deny: keyctl errno 38
  # A real NIC is down until networkd takes it. This one is up already, and the kernel would give it an address that networkd can miss.
  linux.sysctl.net.ipv6.conf.eth0.accept_ra: "0"
devices:
  root: {type: disk, pool: default, path: /}
