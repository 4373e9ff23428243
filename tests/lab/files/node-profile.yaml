config:
  security.nesting: "true"
  # Nodes share their ids, and so would share one small quota of kernel keys.
  security.syscalls.deny: keyctl errno 38
devices:
  root: {type: disk, pool: default, path: /}
