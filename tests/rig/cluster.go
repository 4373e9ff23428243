package rig

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/lab"
)

// NewBareHost starts a host whose LXD runs, but is not initialised.
func NewBareHost(t testing.TB) *Machine { t.Helper(); return add(t, (*lab.Lab).AddBareHost) }

// InitLXD makes a bare host like one from NewHost.
func (m *Machine) InitLXD() { m.t.Helper(); require.NoError(m.t, m.Initialise(m.t.Context())) }

// FakeFan lets LXD create Fan networks on this host and the others, with traffic between this host and each of them.
func (m *Machine) FakeFan(others ...*Machine) {
	m.t.Helper()
	nodes := make([]*lab.Node, len(others))
	for i, other := range others {
		nodes[i] = other.Node
	}
	require.NoError(m.t, m.Node.FakeFan(m.t.Context(), nodes...))
}

// Restrict makes the machine's switch port drop other MACs, and sources other than its own and the spare ones.
func (m *Machine) Restrict(spare ...netip.Addr) {
	m.t.Helper()
	require.NoError(m.t, m.RestrictPort(m.t.Context(), spare...))
}

// FoundCluster makes a bare host a cluster on lxdfan0, as the lxd charm does. Call FakeFan first.
func FoundCluster(first *Machine) {
	first.t.Helper()
	require.NoError(first.t, first.FoundCluster(first.t.Context()))
}

// JoinCluster adds a bare host to the cluster of first. Call member.FakeFan with all the members first.
func JoinCluster(first, member *Machine) {
	member.t.Helper()
	require.NoError(member.t, member.JoinCluster(member.t.Context(), first.Node))
}

// NewCluster starts a cluster of n hosts on a stand-in Fan. The founder is first.
func NewCluster(t testing.TB, n int) []*Machine {
	t.Helper()
	var members []*Machine
	for i := range n {
		member := NewBareHost(t)
		member.FakeFan(members...)
		if i == 0 {
			FoundCluster(member)
		} else {
			JoinCluster(members[0], member)
		}
		members = append(members, member)
	}
	return members
}
