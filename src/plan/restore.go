package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/netplan"
	"lxd-hostnet/src/spec"
)

// planRestores puts back our bridge, its files and our services, exactly as they were.
// That takes no guard: it starts only from what has stopped working, and ends where the host was.
func (p *planner) planRestores() {
	if own := p.Memory.Bridge; own != nil && !p.Relinks && p.host.Files != nil {
		p.planBridgeFiles()
		if own.Kind == spec.Linux {
			p.planBridgeRevival()
		}
	}
	p.planServices()
}

// planServices repairs files that are broken, whenever that came about. A unit that was disabled before this boot is left so.
func (p *planner) planServices() {
	const subject = "hostnet's services"
	units := p.host.Units
	if units.Text == "" || p.config.Idle() {
		return
	}
	if len(units.Broken) > 0 {
		p.keep(subject, ordinary, units.Text, func() { p.add(RestoreUnits{units.Broken}) })
		return
	}
	planned := len(p.Steps) + len(p.Held)
	p.keep(subject, restored, units.Text, func() {
		if len(units.Damaged) > 0 {
			p.add(RestoreUnits{units.Damaged})
		}
	})
	if units.Installed && len(units.Damaged) > 0 && len(p.Steps)+len(p.Held) == planned {
		p.report(Warning, spec.Error{Cause: strings.Join(units.Damaged, " and ") + " won't start at boot", Fix: "run `hostnet install`"})
	}
}

// planBridgeFiles restores netplan's files only while the others are as they were, since an administrator may be rewriting them all.
func (p *planner) planBridgeFiles() {
	own, whole := p.Memory.Bridge, maps.Clone(p.host.Files)
	var steps []Step
	for _, change := range own.Files {
		now := p.host.Files[change.Path]
		edited := strings.HasPrefix(change.Path, netplanEtc) && now != nil && !now.Same(change.Original)
		if !now.Same(change.Ours) && !edited {
			steps, whole[change.Path] = append(steps, RestoreFile{change.Path, change.Ours}), change.Ours
		}
	}
	maps.DeleteFunc(whole, func(path string, _ *facts.Content) bool { return !strings.Contains(path, "/netplan/") })
	// A NIC that has left the bridge and has addresses was moved on purpose.
	if nic, _ := p.host.Link(own.NIC); len(nic.Addresses) > 0 {
		return
	}
	planned := len(p.Steps) + len(p.Held)
	p.keep("the files of "+own.Name, restored, whole, func() { p.Steps = append(p.Steps, steps...) })
	if files, _ := netplanFiles(p.host.Files); len(p.Steps)+len(p.Held) == planned && !netplan.Defines(files, own.Name) {
		p.report(Obstructed, spec.Error{
			Option: spec.BridgeNIC, Cause: fmt.Sprintf("netplan's files no longer define %s, so the next boot won't bring it", own.Name),
			Fix: "put its definition back, or set mode=nat",
		})
	}
}

// planBridgeRevival mends a bridge that was deleted, set down, or parted from its ports.
func (p *planner) planBridgeRevival() {
	own := p.Memory.Bridge
	bridge, exists := p.host.Link(own.Name)
	nic, _ := p.host.Link(own.NIC)
	files, _ := netplanFiles(p.host.Files)
	if nic.Name == "" || len(nic.Addresses) > 0 || nic.Master != "" && nic.Master != own.Name || !netplan.Defines(files, own.Name) {
		return
	}
	ports := []string{own.NIC}
	for _, instance := range p.inventory.Instances {
		for _, nic := range instance.NICs {
			if nic.Type == facts.Bridged && nic.Parent == own.Name {
				ports = append(ports, nic.Port)
			}
		}
	}
	ports = slices.DeleteFunc(ports, func(name string) bool { port, is := p.host.Link(name); return !is || port.Master != "" })
	p.keep("the bridge "+own.Name, restored, own.NIC, func() {
		if !exists || bridge.Down || len(ports) > 0 {
			p.add(ReviveBridge{own.Name, ports})
		}
	})
}
