// Package firewall reads and changes iptables rules, ipsets and connection tracking.
package firewall

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/coreos/go-iptables/iptables"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/program"
	"lxd-hostnet/src/rules"
)

// lockWaitSeconds bounds the wait for the legacy backend's lock.
const lockWaitSeconds = 10

func command(family rules.Family) string {
	if family == rules.IPv4 {
		return "iptables"
	}
	return "ip6tables"
}

// Observe reads all rules, and our sets.
func Observe(ctx context.Context, families []rules.Family) (facts.Firewall, error) {
	saved, errs := make([]string, len(families)), make([]error, len(families))
	var group sync.WaitGroup
	for i, family := range families {
		group.Go(func() { saved[i], errs[i] = save(ctx, family) })
	}
	sets, err := ownSets()
	tags := tagGuard(ctx)
	group.Wait()

	observed := facts.Firewall{Rules: rules.Dump{}, Sets: sets, TagGuard: tags, Unusable: map[rules.Family]error{}}
	for i, family := range families {
		if errs[i] != nil {
			observed.Unusable[family] = errs[i]
		}
		observed.Rules.Read(family, saved[i])
	}
	observed.DropsTables = dropsTables()
	return observed, errors.Join(err, ctx.Err())
}

func save(ctx context.Context, family rules.Family) (string, error) {
	saved, err := program.Run(ctx, nil, command(family)+"-save", "--counters")
	if err != nil {
		return "", err
	}
	for _, table := range []rules.TableName{rules.NAT, rules.Mangle} {
		if strings.Contains(saved, fmt.Sprintf("Table `%s' is incompatible", table)) {
			return "", fmt.Errorf("the %s table holds nftables rules that %s can't read", table, command(family))
		}
	}
	return saved, nil
}

// Read returns the rules of some families.
func Read(ctx context.Context, families ...rules.Family) (rules.Dump, error) {
	dump := rules.Dump{}
	for _, family := range families {
		saved, err := save(ctx, family)
		if err != nil {
			return nil, err
		}
		dump.Read(family, saved)
	}
	return dump, nil
}

// Load makes the owner's part of a table equal to want. Its chains change in one transaction.
func Load(ctx context.Context, want *rules.Table) error {
	family, table := want.ID.Family, string(want.ID.Name)
	dump, err := Read(ctx, family)
	if err != nil {
		return err
	}
	have := dump.Owned(want.ID, want.Owner)
	update := rules.Diff(have, want)
	jumps := sync.OnceValues(func() (*iptables.IPTables, error) { return jumpEditor(family) })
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
			err = editor.Insert(table, jump.From, 1, rules.Words(jump.Rule)...)
		}
		if err != nil {
			return fmt.Errorf("add a jump to %s: %w", jump.From, err)
		}
	}
	return nil
}

func loadChains(ctx context.Context, whole string, have, want *rules.Table) error {
	restore := func(script string) error {
		_, err := program.Run(ctx, strings.NewReader(script), command(want.ID.Family)+"-restore", "--noflush", "--counters", "--wait", strconv.Itoa(lockWaitSeconds))
		return err
	}
	if whole == "" {
		return nil
	}
	// iptables has no exit code for it, and we run it in the C locale.
	if err := restore(whole); err == nil || !strings.Contains(err.Error(), "Message too long") {
		return err
	}
	for _, stage := range rules.Stages(have, want) {
		if err := restore(stage); err != nil {
			return err
		}
	}
	return nil
}

func jumpEditor(family rules.Family) (*iptables.IPTables, error) {
	path, err := program.Find(command(family))
	if err != nil {
		return nil, err
	}
	protocol := iptables.ProtocolIPv4
	if family == rules.IPv6 {
		protocol = iptables.ProtocolIPv6
	}
	return iptables.New(iptables.IPFamily(protocol), iptables.Path(path), iptables.Timeout(lockWaitSeconds))
}
