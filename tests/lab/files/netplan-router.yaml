network:
  version: 2
  ethernets:
    eth0:
      accept-ra: false
      addresses: [198.51.100.1/24, "2001:db8::1/64"]
    eth1:
      accept-ra: false
      addresses: [203.0.113.1/24, "2001:db8:113::1/64"]
