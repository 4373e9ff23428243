config:
  core.https_address: %q
  %s
  images.auto_update_interval: "0"
networks:
  - name: lxdbr0
    type: bridge
    config:
      ipv4.address: %q
      ipv4.nat: "true"
      ipv6.address: %q
      ipv6.nat: "true"
storage_pools:
  - name: default
    driver: dir
profiles:
  - name: default
    devices:
      root: {type: disk, pool: default, path: /}
      eth0: {type: nic, network: lxdbr0, name: eth0}
