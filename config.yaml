options:
  mode:
    type: string
    default: auto
    description: |
      The network that new instances join: "nat" (LXD's network as it is),
      "bridge" or "macvlan". "auto" is bridge if bridge-nic is set, else nat.
      Existing instances stay where they are until the move-instances action.
  bridge-nic:
    type: string
    default: ""
    description: |
      The uplink, for bridge and macvlan: a name, a MAC, a CIDR that holds one
      of its addresses, or "auto" for the default route's. A list means the
      first that this host has. An existing bridge, or a port of one, means
      that bridge, used as it is. Instances' own MACs appear on this network,
      which many providers forbid.
  bridge-name:
    type: string
    default: hostnetbr0
    description: The name of the bridge that the charm creates.
  bridge-type:
    type: string
    default: linux
    description: The kind of bridge that the charm creates, "linux" or "ovs".
  profile:
    type: string
    default: default
    description: The [PROJECT/]PROFILEs whose NIC the mode sets.
  expose-controller:
    type: boolean
    default: false
    description: |
      Forward the API and SSH of each Juju controller on this host, present or
      future. The oldest gets port 17070 and controller-ssh-port; others get
      the next free ports, and keep them. Clients also need `hostnet connect`,
      or the lines that the expose-controller action prints.
  controller-ssh-port:
    type: int
    default: 2222
    description: The host port for a controller's SSH, or 0 for none.
  expose:
    type: string
    default: ""
    description: |
      More forwards, one per line or split by ";":

        [ADDRESS:]PORT[-PORT][/tcp|/udp] -> [PROJECT/]INSTANCE[:PORT[-PORT]] [from SOURCES|from any]

      For example: "8080 -> web:80; 5514/udp -> logs from 198.51.100.0/24".
      The defaults are TCP, the same port, the project "default" and both IP
      versions. IPv6 takes brackets. With nothing before "->", a line only
      sets who may reach that port directly.
  expose-address:
    type: string
    default: ""
    description: |
      The host addresses, CIDRs or NICs that forwards listen on. Empty means
      whatever addresses the host has at the time, never loopback.
  firewall-allowlist:
    type: string
    default: ""
    description: |
      Who, from outside the host, may connect to any port of any LXD instance
      on it: addresses and CIDRs of both IP versions, split by commas, spaces
      or lines, with "#" comments; or "none". An IP version with no entry is
      denied. Empty filters nothing. The host's own services, such as SSH, are
      never filtered.
  rollback-timeout:
    type: int
    default: 60
    description: Seconds before a change to the uplink that has not been proven is undone, from 10 to 3600.
