package plan

import (
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

func (p *planner) self() (facts.Member, bool) {
	at := slices.IndexFunc(p.inventory.Members, func(member facts.Member) bool { return member.Self })
	if at < 0 {
		return facts.Member{}, false
	}
	return p.inventory.Members[at], true
}

// writer names the one member that sets up what the whole cluster shares: the first, by name, that is online and runs hostnet.
func (p *planner) writer() string {
	for _, member := range p.inventory.Members {
		if member.Self || member.Online && !member.Note.IsZero() {
			return member.Name
		}
	}
	return "this host"
}

func (p *planner) isWriter() bool {
	self, clustered := p.self()
	return !clustered || p.writer() == self.Name
}

// mayGiveBack keeps a member that has only just come, or has not had its turn, from undoing what the others use.
// One that gives its network up must take the profiles off it at once, writer or not.
func (p *planner) mayGiveBack() bool {
	self, clustered := p.self()
	// LXD gives a Fan to every member, so it is the last one to leave that gives it back.
	fanInUse := slices.ContainsFunc(p.inventory.Members, func(m facts.Member) bool {
		return !m.Self && strings.HasPrefix(m.Note.Attachment, string(spec.Fan)+":")
	})
	return !clustered || (self.Note.Attachment != "" || self.Note.Leaving) && !fanInUse
}

// attachmentID is the same on members whose new instances can share a profile.
func (p *planner) attachmentID() string {
	if !p.links.ready {
		return ""
	}
	return string(p.Attachment.Mode) + ":" + p.Attachment.Parent
}

// everyMemberHas reports whether a profile may be switched, and says who is missing if not.
func (p *planner) everyMemberHas() bool {
	var lacking []string
	for _, member := range p.inventory.Members {
		// LXD itself gives a Fan to every member.
		if member.Note.Attachment != p.attachmentID() && !member.Self && p.Attachment.Mode != spec.Fan {
			lacking = append(lacking, member.Name)
		}
	}
	if len(lacking) > 0 {
		p.report(Warning, spec.Error{
			Option: spec.Profile, Cause: "these cluster members lack " + p.Attachment.Parent + ": " + strings.Join(lacking, ", "),
			Fix: "profiles are switched once every member has it; give them the same config",
		})
	}
	return len(lacking) == 0
}

// planLeaving tells the writer first, or it would switch the profiles straight back.
func (p *planner) planLeaving() {
	self, clustered := p.self()
	if clustered && p.host.LXD != nil && !p.links.held && self.Note.Attachment != "" && self.Note.Attachment != p.attachmentID() {
		p.add(NoteMember{self.Name, facts.MemberNote{Addresses: self.Note.Addresses, Leaving: true}}, NoteMember{self.Name, self.Note})
		p.leaving = true
	}
}

func (p *planner) planMemberNote() {
	self, clustered := p.self()
	if !clustered || p.host.LXD == nil || p.leaving {
		return
	}
	var note facts.MemberNote
	if !p.config.Idle() {
		note = facts.MemberNote{Addresses: p.sharedAddresses(), Attachment: p.attachmentID()}
	}
	if p.links.held {
		note.Attachment = self.Note.Attachment
	}
	// It is still leaving while anything of its old mode is left to give back.
	note.Leaving = self.Note.Leaving && (len(p.Staying) > 0 || slices.ContainsFunc(p.Steps, InLXD))
	if !note.Equal(self.Note) {
		p.Steps = append(p.Steps, NoteMember{self.Name, note}) // Deferred, if it announces a network
	}
}

// sharedAddresses lists those that other members see our traffic come from.
func (p *planner) sharedAddresses() []netip.Addr {
	addresses := slices.DeleteFunc(slices.Clone(p.inventory.local), func(addr netip.Addr) bool {
		link, _ := p.host.LinkWith(addr)
		// Docker's bridge, and its like, has the same address on every host.
		return !p.FacesOutward(addr) || link.IsBridge() && link.Name != p.host.DefaultLink && !slices.Contains(p.shared, link.Name)
	})
	for _, instance := range p.inventory.Instances {
		for _, nic := range instance.NICs {
			// Its steady addresses only: each change is a write to the cluster's database.
			owned := p.inventory.addresses(instance.Ref, nic)
			if at := slices.IndexFunc(owned, netip.Addr.Is4); slices.Contains(p.shared, nic.Parent) && at >= 0 {
				addresses = append(addresses, owned[at])
			}
			addresses = append(addresses, slices.DeleteFunc(owned, func(addr netip.Addr) bool {
				return !slices.Contains(p.shared, nic.Parent) || addr.Is4() || steadiness(nic, addr) == 0
			})...)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// advertised lists what clients should dial for this host. Empty means the address that they know it by.
func (p *planner) advertised() []netip.Addr {
	var addresses []netip.Addr
	for _, entry := range p.config.Spec.AdvertiseAddress {
		if slices.Contains(p.inventory.local, entry.Floating.Host) {
			addresses = append(addresses, entry.Floating.Address)
		}
		addresses = append(addresses, p.selected(entry.Selector)...)
	}
	if len(addresses) > 0 {
		return addresses
	}
	if list := p.config.Spec.AdvertiseAddress; len(list) > 0 {
		p.report(Warning, spec.Error{Option: spec.AdvertiseAddress, Entry: spec.Join(list, ","), Cause: "advertise-address has no entry for this host", Fix: "name one of its NICs or networks, or write a floating IP as PUBLIC@HOST-ADDRESS"})
	}
	if len(p.inventory.Members) == 0 {
		return nil
	}
	// A client's remote is any one member, and the cluster's own addresses may be private.
	if listening := p.exposedAddresses(); len(listening) > 0 && !slices.ContainsFunc(p.host.Primary, func(a netip.Addr) bool { return slices.Contains(listening, a) }) {
		return listening
	}
	return p.host.Primary
}
