package rules

import (
	"cmp"
	"fmt"
	"slices"

	"lxd-hostnet/src/spec"
)

// fanOut bounds the ports that one chain of a Tree tells apart. At this width,
// two trees of the most forwards allowed fit in nftables' 16 levels of chains.
const fanOut = 16

// Leaf is the rules for some ports.
type Leaf struct {
	Protocol spec.Protocol
	Ports    spec.Ports
	Rules    []string
	Last     []string // these follow the Rules of every leaf that shares a port
}

// Tree spreads leaves over chains, so that a packet meets few rules however many there are.
// Branches use goto, so a RETURN in a leaf leaves the whole tree.
type Tree struct {
	Root      string
	Match     func(spec.Protocol, spec.Ports) string
	Otherwise string // a rule for packets that no leaf decides; may be empty
}

// branch is leaves whose ports overlap, which must therefore share a chain.
type branch struct {
	protocol spec.Protocol
	ports    spec.Ports
	leaves   []Leaf
}

// AddTree adds the tree's chains to the table.
func (t *Table) AddTree(tree Tree, leaves []Leaf) {
	leaves = slices.Clone(leaves)
	slices.SortStableFunc(leaves, func(a, b Leaf) int {
		return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Ports.First, b.Ports.First))
	})
	var branches []branch
	for _, leaf := range leaves {
		if n := len(branches) - 1; n >= 0 && branches[n].protocol == leaf.Protocol && branches[n].ports.Overlaps(leaf.Ports) {
			branches[n].ports.Last = max(branches[n].ports.Last, leaf.Ports.Last)
			branches[n].leaves = append(branches[n].leaves, leaf)
		} else {
			branches = append(branches, branch{leaf.Protocol, leaf.Ports, []Leaf{leaf}})
		}
	}
	t.addNode(tree, tree.Root, branches)
}

func (t *Table) addNode(tree Tree, chain string, branches []branch) {
	t.Chains[chain] = nil
	if len(branches) <= fanOut {
		for _, b := range branches {
			t.addBranch(chain, b)
		}
	} else {
		for i, group := range split(branches) {
			child := fmt.Sprintf("%s-%x", chain, i)
			span := spec.Ports{First: group[0].ports.First, Last: group[len(group)-1].ports.Last}
			t.Add(chain, tree.Match(group[0].protocol, span), "-g", child)
			t.addNode(tree, child, group)
		}
	}
	if tree.Otherwise != "" {
		t.Add(chain, tree.Otherwise)
	}
}

func (t *Table) addBranch(chain string, b branch) {
	for _, leaf := range b.leaves {
		for _, rule := range leaf.Rules {
			t.Add(chain, rule)
		}
	}
	for _, leaf := range b.leaves {
		for _, rule := range leaf.Last {
			t.Add(chain, rule)
		}
	}
}

// split cuts branches into about fanOut groups, each of one protocol.
func split(branches []branch) [][]branch {
	size := max((len(branches)+fanOut-1)/fanOut, fanOut/4)
	udp := slices.IndexFunc(branches, func(b branch) bool { return b.protocol == spec.UDP })
	if udp < 0 {
		udp = len(branches)
	}
	return slices.AppendSeq(slices.Collect(slices.Chunk(branches[:udp], size)), slices.Chunk(branches[udp:], size))
}
