package facts

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"lxd-hostnet/src/spec"
)

// ClientEdits is the last invite or revoke of each VPN client in a cluster, by name. It is a stored format.
// Members merge them name by name, so an edit on one that is behind takes back no other edit.
type ClientEdits map[string]ClientEdit

// ClientEdit is one of those.
type ClientEdit struct {
	// Serial is the time in milliseconds, or more, so that it is above all that its author had heard of.
	Serial int64 `json:"serial"`
	// Entry is that of vpn-clients. It is empty for a revoke.
	Entry string `json:"entry,omitempty"`
}

// compare orders any two edits that differ, so that all members end on the same. A revoke wins a tie.
func (e ClientEdit) compare(other ClientEdit) int {
	return cmp.Or(cmp.Compare(e.Serial, other.Serial), cmp.Compare(other.Entry, e.Entry))
}

// Merged has the later edit of each name.
func (e ClientEdits) Merged(other ClientEdits) ClientEdits {
	merged := ClientEdits{}
	maps.Copy(merged, e)
	for name, edit := range other {
		if known, has := merged[name]; !has || edit.compare(known) > 0 {
			merged[name] = edit
		}
	}
	revoked := slices.DeleteFunc(merged.oldestFirst(), func(name string) bool { return merged[name].Entry != "" })
	for _, name := range revoked[:max(0, len(revoked)-spec.MaxVPNClients)] {
		delete(merged, name)
	}
	return merged
}

func (e ClientEdits) oldestFirst() []string {
	return slices.SortedFunc(maps.Keys(e), func(a, b string) int { return cmp.Or(e[a].compare(e[b]), cmp.Compare(a, b)) })
}

// With records that some clients were invited, and some names revoked.
func (e ClientEdits) With(invited []spec.VPNClient, revoked []string, now time.Time) ClientEdits {
	serial, made := now.UnixMilli(), ClientEdits{}
	for _, edit := range e {
		serial = max(serial, edit.Serial+1)
	}
	for _, name := range revoked {
		made[name] = ClientEdit{Serial: serial}
	}
	for _, client := range invited {
		made[client.Name] = ClientEdit{serial, client.String()}
	}
	return e.Merged(made)
}

// Invited lists the clients. Of two that different members gave one address or key, it has the earlier.
func (e ClientEdits) Invited() (clients []spec.VPNClient) {
	for _, name := range e.oldestFirst() {
		parsed, err := spec.ParseVPNClients(e[name].Entry)
		if err == nil && len(parsed) == 1 && parsed[0].Name == name && !slices.ContainsFunc(clients, parsed[0].Clashes) {
			clients = append(clients, parsed[0])
		}
	}
	return clients
}

// Since is what a host that had taken over the earlier edits has yet to do. A name that is invited again is in both results.
func (e ClientEdits) Since(earlier ClientEdits) (invited []spec.VPNClient, dropped []string) {
	for name, edit := range e {
		if edit != earlier[name] {
			dropped = append(dropped, name)
		}
	}
	were := earlier.Invited()
	return slices.DeleteFunc(e.Invited(), func(client spec.VPNClient) bool {
		return slices.Contains(were, client) && e[client.Name] == earlier[client.Name]
	}), dropped
}

// Includes reports whether it has each of the other's edits, or a later one.
func (e ClientEdits) Includes(other ClientEdits) bool { return maps.Equal(e.Merged(other), e) }
