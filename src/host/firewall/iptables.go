// Package firewall reads and changes iptables rules, ipsets and connection tracking.
package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/coreos/go-iptables/iptables"
	"golang.org/x/sys/unix"

	"lxd-hostnet/src/host/program"
	"lxd-hostnet/src/rules"
)

// lockWaitSeconds bounds the wait for the legacy backend's lock.
const lockWaitSeconds = 10

// save takes a table's ID for its family and backend, and lists every table of those.
func save(ctx context.Context, id rules.TableID) (string, error) {
	saved, err := program.Run(ctx, nil, id.Command()+"-save", "--counters")
	if err != nil {
		return "", err
	}
	for _, table := range []rules.TableName{rules.NAT, rules.Mangle} {
		if strings.Contains(saved, fmt.Sprintf("Table `%s' is incompatible", table)) {
			return "", fmt.Errorf("the %s table holds nftables rules that %s can't read", table, id.Command())
		}
	}
	return saved, nil
}

func readBackend(ctx context.Context, id rules.TableID) (rules.Dump, error) {
	saved, err := save(ctx, id)
	dump := rules.Dump{}
	dump.ReadBackend(id.Backend, id.Family, saved)
	return dump, err
}

// Read returns the rules of some families.
func Read(ctx context.Context, families ...rules.Family) (rules.Dump, error) {
	dump := rules.Dump{}
	for _, family := range families {
		saved, err := save(ctx, rules.TableID{Family: family})
		if err != nil {
			return nil, err
		}
		dump.Read(family, saved)
	}
	return dump, nil
}

// Load makes the owner's part of a table equal to want. Its chains change in one transaction.
func Load(ctx context.Context, want *rules.Table) error {
	table := string(want.ID.Name)
	dump, err := readBackend(ctx, want.ID)
	if err != nil {
		return err
	}
	have := dump.Owned(want.ID, want.Owner)
	update := rules.Diff(have, want)
	jumps := sync.OnceValues(func() (*iptables.IPTables, error) { return jumpEditor(want.ID) })
	for _, jump := range update.RemoveJumps {
		editor, err := jumps()
		if err == nil {
			err = editor.Delete(table, jump.From, rules.Words(jump.Rule)...)
		}
		if err != nil {
			return fmt.Errorf("remove a jump from %s: %w", jump.From, err)
		}
	}
	if err := loadChains(ctx, update.Script, have, want); err != nil {
		return err
	}
	for _, jump := range update.AddJumps {
		editor, err := jumps()
		if err == nil {
			err = editor.Insert(table, jump.From, dump.Position(want, jump), rules.Words(jump.Rule)...)
		}
		if err != nil {
			return fmt.Errorf("add a jump to %s: %w", jump.From, err)
		}
	}
	for _, jump := range update.MoveJumps {
		if err := restore(ctx, want.ID, dump.MoveScript(want, jump)); err != nil {
			return fmt.Errorf("move a jump in %s: %w", jump.From, err)
		}
	}
	return nil
}

func restore(ctx context.Context, id rules.TableID, script string) error {
	_, err := program.Run(ctx, strings.NewReader(script), id.Command()+"-restore", "--noflush", "--counters", "--wait", strconv.Itoa(lockWaitSeconds))
	return err
}

func loadChains(ctx context.Context, whole string, have, want *rules.Table) error {
	if whole == "" {
		return nil
	}
	if !overflows(want.ID, whole) {
		// iptables has no exit code for it, and we run it in the C locale.
		if err := restore(ctx, want.ID, whole); err == nil || !strings.Contains(err.Error(), "Message too long") {
			return err
		}
	}
	for _, stage := range rules.Stages(have, want) {
		if err := restore(ctx, want.ID, stage); err != nil {
			return err
		}
	}
	return nil
}

// overflows reports whether a script is sure not to fit in one message to nftables, which spares a long try.
// A rule takes more room there than as text, and in a container iptables can't force its buffer past the kernel's limits.
func overflows(id rules.TableID, script string) bool {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return false
	}
	defer unix.Close(socket)
	room, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_SNDBUF)
	return err == nil && len(script) > room && cmp.Or(id.Backend, defaultBackend()) == rules.NFT &&
		errors.Is(unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, len(script)), unix.EPERM)
}

func jumpEditor(id rules.TableID) (*iptables.IPTables, error) {
	path, err := program.Find(id.Command())
	if err != nil {
		return nil, err
	}
	protocol := iptables.ProtocolIPv4
	if id.Family == rules.IPv6 {
		protocol = iptables.ProtocolIPv6
	}
	return iptables.New(iptables.IPFamily(protocol), iptables.Path(path), iptables.Timeout(lockWaitSeconds))
}
