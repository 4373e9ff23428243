config:
  core.https_address: %q
  %s
  images.auto_update_interval: "0"
networks:
  - name: lxdfan0
    type: bridge
    config:
      bridge.mode: fan
      fan.underlay_subnet: 198.51.0.0/16
storage_pools:
  - name: default
    driver: dir
profiles:
  - name: default
    devices:
      root: {type: disk, pool: default, path: /}
      eth0: {type: nic, network: lxdfan0, name: eth0}
