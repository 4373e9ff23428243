config:
  # By default LXC starts from the cgroup of PID 1, which is outside the lab.
  raw.lxc: |
    lxc.cgroup.relative = 1
    lxc.rootfs.path = dir:%[1]s
  # The files already belong to the container's ids, so LXD must not shift them.
  volatile.last_state.idmap: >-
    [{"Isuid":true,"Isgid":false,"Hostid":%[2]d,"Nsid":0,"Maprange":%[3]d},
    {"Isuid":false,"Isgid":true,"Hostid":%[2]d,"Nsid":0,"Maprange":%[3]d}]
devices:
