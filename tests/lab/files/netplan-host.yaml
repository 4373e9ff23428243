# This file is generated from information provided by the datasource.
network:
  version: 2
  ethernets:
    eth0:
      dhcp4: true
      addresses:
        - %s/64
