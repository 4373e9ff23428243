// Package firewall reads and changes iptables rules, ipsets and connection tracking.
package firewall

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/coreos/go-iptables/iptables"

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
	// iptables has no exit code for it, and we run it in the C locale.
	if err := restore(ctx, want.ID, whole); err == nil || !strings.Contains(err.Error(), "Message too long") {
		return err
	}
	for _, stage := range rules.Stages(have, want) {
		if err := restore(ctx, want.ID, stage); err != nil {
			return err
		}
	}
	return nil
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
