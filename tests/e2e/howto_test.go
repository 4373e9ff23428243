package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent"
	"lxd-hostnet/tests/project"
	"lxd-hostnet/tests/rig"
)

// reader follows a how-to. Each of its blocks of commands starts with a comment that says where it is typed.
type reader struct {
	t        *testing.T
	hosts    []*rig.Machine
	client   *rig.Machine
	examples *strings.Replacer // of the page's names and addresses with the lab's
	app      *agent.Application
	unit     rig.Unit
}

var commandBlock = regexp.MustCompile("(?s)```sh\n\\s*# ([^\n]*)\n(.*?)```")

func (r *reader) page(name string) string {
	text, err := os.ReadFile(filepath.Join(project.Root(), "docs/how-to", name))
	require.NoError(r.t, err)
	return r.examples.Replace(string(text))
}

func (r *reader) follow(name string) {
	page := r.page(name)
	blocks := commandBlock.FindAllStringSubmatch(page, -1)
	require.Len(r.t, blocks, strings.Count(page, "```sh"), "a block does not say where it is typed")
	for _, block := range blocks {
		for line := range strings.Lines(strings.TrimSpace(block[2])) {
			switch line = strings.TrimSpace(line); block[1] {
			case "with Juju":
				r.juju(strings.Fields(line)[1:])
			case "on the host":
				r.hosts[0].Must("sh", "-c", line)
			case "on your workstation", "on the new machine":
				r.client.Must(asUser(line)...)
			default:
				r.t.Fatalf("no machine is %q", block[1])
			}
		}
	}
}

func (r *reader) juju(args []string) {
	switch args[0] {
	case "deploy":
		var err error
		r.app, err = rig.NewModel(r.t, agent.Options{}).Deploy(rig.Charm(r.t, "1.0.0"), charmName, nil)
		require.NoError(r.t, err)
	case "integrate":
		r.unit = rig.AddUnit(r.app, r.hosts[0])
		for _, host := range r.hosts[1:] {
			rig.AddUnit(r.app, host)
		}
	case "config":
		config := map[string]string{}
		for _, word := range args[2:] {
			key, value, _ := strings.Cut(word, "=")
			config[key] = value
		}
		r.unit.Configure(config)
	case "run":
		r.unit.Act(args[2], args[3:]...)
	default:
		r.t.Fatalf("the stand-in has no `juju %s`", args[0])
	}
}

func TestHowToBootstrapOnARentedCluster(t *testing.T) {
	t.Parallel()
	members := rig.NewCluster(t, 2)
	workstation := newWorkstation(t, members[0])
	for _, member := range members {
		member.Restrict()
	}
	r := &reader{t: t, hosts: members, client: workstation, examples: strings.NewReplacer(
		"203.0.113.7", workstation.IPv4.String(), "my-remote", "cloud", "juju bootstrap my-cloud", "bootstrap ctl 100 --target "+members[1].Name,
	)}
	r.follow("rented-cluster.md")
	rig.Reaches(t, workstation, rig.At(members[1].Find("ctl").IPv4, 17070), "ctl")
	rig.CannotReach(t, rig.Shared(t, "remote"), members[1].At(17070))
}

func TestHowTosForStandaloneHosts(t *testing.T) {
	host, _, _ := setUp(t)
	machine, ctl := newWorkstation(t, host), host.StartController("ctl")
	api := rig.At(ctl.IPv4, 17070)
	r := &reader{t: t, hosts: []*rig.Machine{host}, client: machine, examples: strings.NewReplacer(
		"203.0.113.7", machine.IPv4.String(), "198.51.100.10", host.IPv4.String(), "10.20.0.8", ctl.IPv4.String(),
	)}
	for _, page := range []string{"outside-machines.md", "many-networks.md"} {
		rig.CannotReach(t, machine, api)
		r.follow(page)
		rig.Reaches(t, machine, api, "ctl")
		machine.Must("hostnet", "disconnect")
		host.Must("hostnet", "reset")
	}

	other := &site{Machine: rig.NewHost(t)}
	r.hosts = append(r.hosts, other.Machine)
	rig.CannotReach(t, other, api)
	r.follow("lxd-units.md")
	other.guests = append(other.guests, other.Start("unit"))
	require.Contains(t, other.guests[0].IPv4.String(), "10.200.")
	rig.SoonReaches(t, other.guests[0], api, "ctl")
	rig.SoonReaches(t, ctl, rig.At(other.guests[0].IPv4, 80), "unit")

	_, block, _ := strings.Cut(r.page("terraform.md"), "config = {")
	block, _, _ = strings.Cut(block, "}")
	config := map[string]string{}
	for _, setting := range regexp.MustCompile(`(\S+) *= "?([^"\n]*)`).FindAllStringSubmatch(block, -1) {
		config[setting[1]] = setting[2]
	}
	r.unit.Configure(config)
	rig.Reaches(t, machine, host.At(17070), "ctl")
	rig.CannotReach(t, rig.Shared(t, "remote"), host.At(17070))
}
