name: lxd-hostnet
display-name: LXD host networking
summary: Makes LXD containers and Juju controllers reachable from outside their host
description: |
  A subordinate for machines that run LXD containers. It forwards ports to
  containers and to Juju controllers, or bridges the host's uplink, and limits
  who may connect. A change that cuts the host off is rolled back. With every
  option at its default, it changes no networking.
subordinate: true
# Lower than the supported versions, so that a model on an older Juju 3 can still refresh. Its status warns.
assumes:
  - juju >= 3.0
requires:
  juju-info:
    interface: juju-info
    scope: container
    optional: false
provides:
  cos-agent:
    interface: cos_agent
    limit: 1
    optional: true
peers:
  peers:
    interface: lxd_hostnet_peers
