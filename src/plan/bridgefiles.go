package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/netplan"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Where netplan reads. A file shadows its namesake in an earlier folder.
const (
	netplanLib = "/lib/netplan/"
	netplanEtc = "/etc/netplan/"
	netplanRun = "/run/netplan/"
)

const (
	networkdEtc   = "/etc/systemd/network/"
	cloudInitYAML = netplanEtc + "50-cloud-init.yaml"
	cloudInitOff  = "/etc/cloud/cloud.cfg.d/99-hostnet.cfg"
	sysctlFile    = "/etc/sysctl.d/99-hostnet.conf"
	fileHeader    = "# Written by hostnet, which removes it together with its bridge.\n"
)

func dropInPath(bridge string) string {
	return fmt.Sprintf("%s10-netplan-%s.network.d/90-hostnet.conf", networkdEtc, bridge)
}

func (p *planner) paths() []string { return slices.Sorted(maps.Keys(p.host.Setup.Files)) }

// netplanFiles returns the files that netplan would read, and where each is.
func netplanFiles(all map[string]*facts.Content) (files []netplan.File, paths map[string]string) {
	data := map[string][]byte{}
	for path, content := range all {
		data[path] = content.Data
	}
	return netplan.Effective([]string{netplanLib, netplanEtc, netplanRun}, data)
}

// LastingNetplan returns the netplan files that outlive a reboot, and where each is.
func LastingNetplan(all map[string]*facts.Content) (files []netplan.File, paths map[string]string) {
	all = maps.Clone(all)
	maps.DeleteFunc(all, func(file string, _ *facts.Content) bool { return strings.HasPrefix(file, netplanRun) })
	return netplanFiles(all)
}

func (p *planner) inNetplan(addr netip.Addr) bool {
	files, _ := netplanFiles(p.host.Setup.Files)
	return slices.ContainsFunc(files, func(file netplan.File) bool { return strings.Contains(string(file.Data), addr.String()+"/") })
}

func asProblem(err error) *spec.Error {
	if problem, ok := errors.AsType[*spec.Error](err); ok {
		return problem
	}
	return &spec.Error{Cause: err.Error()}
}

// draftFiles works out every file that makes the bridge last.
func (p *planner) draftFiles(nic facts.Link, bridge *state.Bridge) *spec.Error {
	request := netplan.Request{NIC: nic.Name, ID: bridge.ID, MAC: nic.MAC, MTU: nic.MTU, Bridge: bridge.Name, OVS: bridge.Kind == spec.OVS}
	for _, link := range p.host.Links {
		if link.Name != nic.Name && link.Kind == facts.Physical && link.MAC != "" {
			request.Others = append(request.Others, netplan.Link{Name: link.Name, MAC: link.MAC, Driver: link.Driver})
		}
	}
	files, paths := netplanFiles(p.host.Setup.Files)
	result, err := netplan.Bridge(files, request)
	if err != nil {
		return asProblem(err)
	}
	if result.Existing != "" {
		return &spec.Error{Cause: fmt.Sprintf("netplan's files put it in the bridge %s, but the host has not", result.Existing), Fix: "run `netplan apply`, or mend the files"}
	}
	bridge.Added, p.Notes = result.Added, append(p.Notes, result.Notes...)
	for _, file := range result.Files {
		if strings.HasPrefix(paths[file.Name], netplanRun) {
			return &spec.Error{Cause: "it is defined in " + paths[file.Name] + ", which each boot writes anew", Fix: "move its definition to " + netplanEtc}
		}
		p.draft(bridge, netplanEtc+file.Name, &facts.Content{Data: file.Data, Mode: 0o600})
	}

	dropIn, problem := p.dropIn(nic, bridge)
	p.draftText(bridge, dropInPath(bridge.Name), cmp.Or(dropIn, "# It marks the bridge as ours, should the state be lost.\n"))
	p.draftText(bridge, sysctlFile, p.sysctlsFor(nic.Name, bridge.Name))
	if p.host.Setup.CloudInit {
		p.draftText(bridge, cloudInitOff, "network: {config: disabled}\n")
		p.note("cloud-init's networking is switched off in %s, so that it does not write netplan's files again.", cloudInitOff)
	}
	return problem
}

func (p *planner) draftText(bridge *state.Bridge, file, text string) {
	if text != "" {
		p.draft(bridge, file, &facts.Content{Data: []byte(fileHeader + text), Mode: 0o644})
	}
}

func (p *planner) draft(bridge *state.Bridge, file string, ours *facts.Content) {
	original := p.host.Setup.Files[file]
	if earlier := p.memory.Bridge; earlier != nil {
		// The bridge was lost and is being made again: what is there may be our own work.
		for _, change := range earlier.Files {
			if change.Path == file && original.Same(change.Ours) {
				original = change.Original
			}
		}
	}
	bridge.Files = append(bridge.Files, state.FileChange{Path: file, Original: original, Ours: ours})
}

var (
	sectionHeader = regexp.MustCompile(`^\[(\w+)\]$`)
	// What a drop-in may say about a link's addresses and routes is beyond us to move.
	addressing = regexp.MustCompile(`^(\[(Address|Route|RoutingPolicyRule|NextHop|DHCPServer)\]|(Address|Gateway|DHCP|Bridge|Bond|VRF) *=)`)
	// These sections are about the link's place on the network, which the bridge takes.
	layer3Sections = []string{"Network", "DHCP", "DHCPv4", "DHCPv6", "IPv6AcceptRA"}
)

// dropIn returns what networkd must know about the bridge that netplan can't say: the NIC's own drop-ins, and its DHCP identity.
func (p *planner) dropIn(nic facts.Link, bridge *state.Bridge) (string, *spec.Error) {
	var text strings.Builder
	for _, file := range p.paths() {
		if path.Base(path.Dir(file)) != "10-netplan-"+bridge.ID+".network.d" {
			continue
		}
		copying := false
		for line := range strings.Lines(string(p.host.Setup.Files[file].Data)) {
			if line = strings.TrimSpace(line); addressing.MatchString(line) {
				return "", &spec.Error{Cause: fmt.Sprintf("the plain networkd file %s sets `%s` for it", file, line), Fix: "move that into netplan, or " + ownBridge}
			}
			if header := sectionHeader.FindStringSubmatch(line); header != nil {
				copying = slices.Contains(layer3Sections, header[1])
			}
			if copying && line != "" {
				text.WriteString(line + "\n")
			}
		}
	}
	if iaid := p.host.Setup.Managers[nic.Name].IAID; iaid != nil {
		// networkd derives the IAID from a NIC's hardware name, which a bridge lacks, and a new IAID gets a new lease.
		fmt.Fprintf(&text, "[DHCPv4]\nIAID=%d\n[DHCPv6]\nIAID=%[1]d\n", *iaid)
	}
	return text.String(), nil
}

// sysctlsFor repeats for the bridge each lasting sysctl that names the NIC.
func (p *planner) sysctlsFor(nic, bridge string) string {
	// In the dotted spelling of a key, a dot in the link's name is written as a slash.
	name := strings.ReplaceAll(regexp.QuoteMeta(nic), `\.`, `[./]`)
	setting := regexp.MustCompile(`(?m)^[ \t]*-?/?net[./](ipv[46])[./](conf|neigh)[./]` + name + `[./](\w+)[ \t]*=[ \t]*(\S.*?)\s*$`)
	var text strings.Builder
	for _, file := range p.paths() {
		if !strings.Contains(file, "sysctl") || file == sysctlFile {
			continue
		}
		for _, match := range setting.FindAllStringSubmatch(string(p.host.Setup.Files[file].Data), -1) {
			fmt.Fprintf(&text, "-net/%s/%s/%s/%s = %s\n", match[1], match[2], bridge, match[3], match[4])
		}
	}
	return text.String()
}

// restoredFiles gives back the originals, byte for byte. If the bridge has been
// edited since, in any file, its settings are moved back to the NIC instead, so that no edit is lost.
func (p *planner) restoredFiles(own state.Bridge) ([]WriteFile, error) {
	files, paths := netplanFiles(p.host.Setup.Files)
	var restored []WriteFile
	untouched := map[string]*facts.Content{}
	for _, change := range own.Files {
		switch now := p.host.Setup.Files[change.Path]; {
		case !now.Same(change.Ours):
		case strings.HasPrefix(change.Path, netplanEtc):
			untouched[change.Path] = change.Original
		default:
			restored = append(restored, p.write(change.Path, change.Original))
		}
	}
	edited := slices.ContainsFunc(files, func(file netplan.File) bool {
		_, ours := untouched[paths[file.Name]]
		return !ours && netplan.Defines([]netplan.File{file}, own.Name)
	})
	unbridged, err := netplan.Unbridge(files, own.Name, own.ID, own.Added)
	if err != nil && netplan.Defines(files, own.Name) {
		return nil, asProblem(err) // such as a VLAN that someone has put on the bridge
	}
	if !edited {
		for _, file := range slices.Sorted(maps.Keys(untouched)) {
			restored = append(restored, p.write(file, untouched[file]))
		}
		return restored, nil
	}
	for _, file := range unbridged {
		if strings.HasPrefix(paths[file.Name], netplanRun) {
			return nil, &spec.Error{Cause: paths[file.Name] + " defines it too", Fix: "remove that file"}
		}
		restored = append(restored, p.write(netplanEtc+file.Name, &facts.Content{Data: file.Data, Mode: 0o600}))
	}
	p.note("netplan's files were edited after the bridge was made, so they are edited back, not restored.")
	return restored, nil
}

// trialOf returns the file in /run that has the same effect as a write to /etc, if networking needs one.
func (p *planner) trialOf(file WriteFile) (WriteFile, bool) {
	name, isNetplan := strings.CutPrefix(file.Path, netplanEtc)
	if isNetplan && file.Content == nil {
		file.Content = p.host.Setup.Files[netplanLib+name]
	}
	if file.Content == nil {
		return WriteFile{}, false
	}
	// A trial is a plain copy: a relative link would point elsewhere from there.
	trial := WriteFile{Path: "/run" + strings.TrimPrefix(file.Path, "/etc"), Content: &facts.Content{Data: file.Content.Data, Mode: file.Content.Mode}}
	return trial, isNetplan || strings.HasPrefix(file.Path, networkdEtc)
}

// write gives a file new content, unless someone edits it between this plan and that step.
func (p *planner) write(path string, content *facts.Content) WriteFile {
	return WriteFile{Path: path, Content: content, Over: &Expected{p.host.Setup.Files[path]}}
}

// Reinstate plans for a boot, before the network starts. It puts back our drop-in, without which the bridge would lose
// its lease, and our sysctls. If cloud-init has written its file again in spite of being switched off, our version
// goes back too. Any other edit is the administrator's.
func Reinstate(st state.State, files map[string]*facts.Content) (steps []Step) {
	own := st.Memory.Bridge
	if own == nil {
		return nil
	}
	// Whoever has switched cloud-init on again wants its file.
	cloudInitIsOn := slices.ContainsFunc(own.Files, func(c state.FileChange) bool { return c.Path == cloudInitOff && files[c.Path] == nil })
	for _, change := range own.Files {
		if change.Path == cloudInitYAML && !cloudInitIsOn && files[change.Path].Same(change.Original) {
			steps = append(steps, WriteFile{Path: change.Path, Content: change.Ours}, Generate{})
		}
	}
	if definitions, _ := netplanFiles(files); len(steps) == 0 && !netplan.Defines(definitions, own.Name) {
		return nil
	}
	for _, change := range own.Files {
		if (change.Path == dropInPath(own.Name) || change.Path == sysctlFile) && !files[change.Path].Same(change.Ours) {
			steps = append(steps, WriteFile{Path: change.Path, Content: change.Ours})
		}
	}
	return steps
}
