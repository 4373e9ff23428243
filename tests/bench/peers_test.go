package bench

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"lxd-hostnet/src/host/probe"
	"lxd-hostnet/tests/lab/labtest"
)

// noIPv6 spares the shared link every host's multicast.
const noIPv6 = "echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6\n"

// fleet is hosts in plain namespaces, on a bridge in one more.
type fleet struct {
	b      *testing.B
	link   namespace
	hosts  []namespace
	stores []string
}

// change is how many entries a host gained and lost.
type change struct{ added, removed int }

// BenchmarkPeers has many hosts converge, and counts what one more changes on each.
func BenchmarkPeers(b *testing.B) {
	labtest.Require(b)
	changes := map[string]map[change]bool{} // by kind, from every host at every size
	for _, size := range []int{10, 100} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			f := &fleet{b: b, link: newNamespace(b)}
			_, err := f.link.sh(b.Context(), noIPv6+"ip link add link0 up type bridge")
			require.NoError(b, err)
			f.grow(size)
			require.Error(b, f.ping(0, 1), "reached without hostnet")
			took := f.converge()
			f.each(size, func(i int) error { return f.ping(i, (i+1)%size) })
			f.each(size, func(i int) error { return f.ping(i, (i+size/2)%size) })

			before := f.entries(size)
			f.grow(1)
			require.Error(b, f.ping(0, size), "reached before it joined")
			joined := f.converge()
			after := f.entries(size)
			f.each(size, func(i int) error { return f.ping(i, size) })
			fmt.Printf("%s: converged in %.1f s; a join took %.1f s\n", b.Name(), took.Seconds(), joined.Seconds())
			for _, kind := range kinds {
				hosts := map[change]int{}
				if changes[kind] == nil {
					changes[kind] = map[change]bool{}
				}
				for i := range size {
					c := change{missing(kind, after[i], before[i]), missing(kind, before[i], after[i])}
					changes[kind][c] = true
					hosts[c]++
				}
				for c, count := range hosts {
					fmt.Printf("%s %s: %d added and %d removed, on %d hosts\n", b.Name(), kind, c.added, c.removed, count)
				}
			}
		})
	}
	require.NotContains(b, changes["route"], change{}, "a join must add a route")
	for _, kind := range kinds {
		if len(changes[kind]) > 1 {
			b.Errorf("a join must change as many %s entries on every host, at every size: %v", kind, slices.Collect(maps.Keys(changes[kind])))
		}
	}
}

func (f *fleet) each(hosts int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range hosts {
		group.Go(func() error { return do(i) })
	}
	require.NoError(f.b, group.Wait())
}

func (f *fleet) grow(more int) {
	first := len(f.hosts)
	for range more {
		f.hosts, f.stores = append(f.hosts, newNamespace(f.b)), append(f.stores, f.b.TempDir())
	}
	var ports strings.Builder
	f.each(more, func(n int) error {
		i := first + n
		_, err := f.hosts[i].sh(f.b.Context(), noIPv6+fmt.Sprintf(`echo 1 >/proc/sys/net/ipv4/ip_forward
			printf '%%s\n' 'link set lo up' 'link add eth0 type veth peer name port%d netns %s' 'link set eth0 up' \
				'address add %s dev eth0' 'link add lxdbr0 up type bridge' 'address add %s dev lxdbr0' | ip -batch -`,
			i, f.link, hostAddress(i), bridgeAddress(i)))
		return err
	})
	for i := first; i < len(f.hosts); i++ {
		fmt.Fprintf(&ports, "link set port%d master link0 up\n", i)
	}
	_, err := f.link.sh(f.b.Context(), `printf %s "$1" | ip -batch -`, ports.String())
	require.NoError(f.b, err)
}

// converge tells every host of all the others, and returns how long their engines took together.
func (f *fleet) converge() time.Duration {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	require.NoError(f.b, err)
	for i, dir := range f.stores {
		data, err := routedState(f.b, i, len(f.hosts), strings.TrimSpace(string(bootID))).Encode()
		require.NoError(f.b, err)
		require.NoError(f.b, os.WriteFile(storeIn(dir).StatePath(), data, 0o600))
	}
	started := time.Now()
	f.each(len(f.hosts), func(i int) error { return f.hosts[i].restore(f.b.Context(), f.stores[i]) })
	return time.Since(started)
}

// ping goes from one host's address in its subnet to another's.
func (f *fleet) ping(from, to int) error {
	ctx, cancel := context.WithTimeout(f.b.Context(), 10*time.Second)
	defer cancel()
	return f.hosts[from].call(func() error {
		if err := probe.PingFrom(ctx, bridgeAddress(from).Addr(), "", bridgeAddress(to).Addr()); err != nil {
			return fmt.Errorf("ping host %d from host %d: %w", to, from, err)
		}
		return nil
	})
}

// listEntries prints an entry a line, after its kind.
const listEntries = `list() { kind=$1; shift; out=$("$@"); printf '%s\n' "$out" | sed "s/^/$kind /"; }
	list route ip -4 route show table all; list rule ip -4 rule; list neighbour ip -4 neighbour show nud permanent
	list fdb bridge fdb show; list ipset ipset save; list iptables iptables-save; list nft nft --stateless list ruleset`

var (
	kinds = []string{"route", "rule", "neighbour", "fdb", "ipset", "iptables", "nft"}
	// noise is what is no entry: a digest of the others, a set's hash parameters, remarks and counters.
	noise     = regexp.MustCompile(`comment "[^"]*"|hashsize .*|elements = |# .*|\[\d+:\d+\]`)
	separator = regexp.MustCompile(`,\s*(nft\s+)?`)
)

// entries reads the kernel with its own tools, not with hostnet's.
func (f *fleet) entries(hosts int) []map[string]bool {
	all := make([]map[string]bool, hosts)
	f.each(hosts, func(i int) error {
		out, err := f.hosts[i].sh(f.b.Context(), listEntries)
		all[i] = entriesIn(out)
		return err
	})
	return all
}

func entriesIn(listing string) map[string]bool {
	entries := map[string]bool{}
	listing = separator.ReplaceAllString(strings.NewReplacer("{", "\nnft ", "}", "\nnft ").Replace(listing), "\nnft ")
	for line := range strings.Lines(noise.ReplaceAllString(listing, "")) {
		if words := strings.Fields(line); len(words) > 1 {
			entries[strings.Join(words, " ")] = true
		}
	}
	return entries
}

// missing counts the entries of a kind that others lacks.
func missing(kind string, entries, others map[string]bool) (count int) {
	for entry := range entries {
		if strings.HasPrefix(entry, kind+" ") && !others[entry] {
			count++
		}
	}
	return count
}
