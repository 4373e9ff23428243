network:
  version: 2
  ethernets:
    eth0:
      accept-ra: false
      addresses:
        - %[1]s/24
        - %[2]s/64
      routes:
        - to: default
          via: %[3]s
        - to: default
          via: %[4]s
      nameservers:
        addresses:
          - %[3]s
