package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"lxd-hostnet/src/host/file"
	"lxd-hostnet/src/netplan"
	"lxd-hostnet/src/spec"
)

func (a *app) netplanCommand() *cobra.Command {
	var from, to, bridgeType string
	var request netplan.Request
	command := &cobra.Command{
		Use:   "netplan --from DIR --nic NAME [--mac MAC] --to DIR",
		Short: "Write the netplan files that bridging a NIC would leave",
		Long: `Write the whole set of netplan files that bridging a NIC would leave. It works from the
files alone: it needs neither root nor that NIC, and changes nothing on this host.

--from is a folder of netplan files, or a root that has etc/netplan.`,
		Example: "  hostnet netplan --from /etc/netplan --nic eno1 --mac 00:00:5e:00:53:01 --to bridged\n  diff -u /etc/netplan bridged",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if from == "" || request.NIC == "" || to == "" {
				return &spec.Error{Cause: "--from, --nic and --to are all needed", Fix: "see `hostnet netplan --help`"}
			}
			if request.OVS = strings.EqualFold(bridgeType, "ovs"); !request.OVS && !strings.EqualFold(bridgeType, "linux") {
				return &spec.Error{Entry: bridgeType, Cause: "not a --bridge-type", Fix: "write linux or ovs"}
			}
			result, err := bridgeOffline(from, to, request)
			if err != nil {
				return err
			}
			return a.print(result)
		},
	}
	flags := command.Flags()
	flags.StringVar(&from, "from", "", "read the files in `DIR`")
	flags.StringVar(&to, "to", "", "write the files to `DIR`")
	flags.StringVar(&request.NIC, "nic", "", "the NIC's `NAME`, or its netplan id")
	flags.StringVar(&request.MAC, "mac", "", "the NIC's `MAC`, which the bridge keeps")
	flags.StringVar(&request.Bridge, "bridge-name", "hostnetbr0", "the bridge's `NAME`")
	flags.StringVar(&bridgeType, "bridge-type", "linux", "the bridge's `TYPE`: linux or ovs")
	_ = errors.Join(command.MarkFlagDirname("from"), command.MarkFlagDirname("to")) // fails only for a flag that does not exist
	return command
}

// bridgedFiles is the result of `hostnet netplan`.
type bridgedFiles struct {
	NIC       string   `json:"nic"`
	ID        string   `json:"id"`
	Bridge    string   `json:"bridge"`
	Existing  bool     `json:"existing"`
	To        string   `json:"to"`
	Changed   []string `json:"changed"`
	Unchanged []string `json:"unchanged"`
	Notes     []string `json:"notes"`
}

func (b bridgedFiles) String() string {
	var out strings.Builder
	switch {
	case b.Existing && b.ID == b.Bridge:
		fmt.Fprintf(&out, "%s is already a bridge, and is used as it is.\n", b.NIC)
	case b.Existing:
		fmt.Fprintf(&out, "%s is already a port of %s, which is used as it is.\n", b.NIC, b.Bridge)
	case b.ID != b.NIC:
		fmt.Fprintf(&out, "%s (%s in netplan) becomes the port of %s.\n", b.NIC, b.ID, b.Bridge)
	default:
		fmt.Fprintf(&out, "%s becomes the port of %s.\n", b.NIC, b.Bridge)
	}
	for _, name := range b.Changed {
		fmt.Fprintln(&out, "changed:  ", filepath.Join(b.To, name))
	}
	for _, name := range b.Unchanged {
		fmt.Fprintln(&out, "unchanged:", filepath.Join(b.To, name))
	}
	for _, note := range b.Notes {
		fmt.Fprintln(&out, "note:", note)
	}
	return out.String()
}

func bridgeOffline(from, to string, request netplan.Request) (bridgedFiles, error) {
	folders := netplanFolders(from)
	files, err := readNetplan(folders)
	if err != nil {
		return bridgedFiles{}, err
	}
	if len(files) == 0 {
		return bridgedFiles{}, &spec.Error{Entry: from, Cause: "--from holds no *.yaml file", Fix: "name a netplan folder, or a root that has etc/netplan"}
	}
	if err := checkDestination(to, append(folders, from), files); err != nil {
		return bridgedFiles{}, err
	}
	result, err := netplan.Bridge(files, request)
	if err != nil {
		return bridgedFiles{}, err
	}

	out := bridgedFiles{NIC: request.NIC, ID: result.ID, Bridge: request.Bridge, To: to, Changed: []string{}, Unchanged: []string{}, Notes: append([]string{}, result.Notes...)}
	if result.Existing != "" {
		out.Bridge, out.Existing = result.Existing, true
	}
	if err := os.MkdirAll(to, 0o755); err != nil {
		return bridgedFiles{}, err
	}
	for _, f := range files {
		if i := indexOfFile(result.Files, f.Name); i < 0 {
			out.Unchanged = append(out.Unchanged, f.Name)
		} else {
			f, out.Changed = result.Files[i], append(out.Changed, f.Name)
			if strings.Contains(f.Name, "cloud-init") {
				out.Notes = append(out.Notes, fmt.Sprintf("cloud-init may write %s again; to stop it, put `network: {config: disabled}` in a file in /etc/cloud/cloud.cfg.d", f.Name))
			}
		}
		if _, err := file.Ensure(filepath.Join(to, f.Name), f.Data, 0o600); err != nil {
			return bridgedFiles{}, err
		}
	}
	return out, nil
}

func indexOfFile(files []netplan.File, name string) int {
	return slices.IndexFunc(files, func(f netplan.File) bool { return f.Name == name })
}

// netplanFolders returns what netplan would read. A file shadows its namesakes in earlier folders.
func netplanFolders(from string) (folders []string) {
	for _, top := range []string{"lib", "etc", "run"} {
		folder := filepath.Join(from, top, "netplan")
		if info, err := os.Stat(folder); err == nil && info.IsDir() {
			folders = append(folders, folder)
		}
	}
	if len(folders) == 0 {
		return []string{from}
	}
	return folders
}

func netplanNames(folder string) (names []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".yaml") && !strings.HasPrefix(name, ".") && !entry.IsDir() {
			names = append(names, name)
		}
	}
	return names, err
}

func readNetplan(folders []string) (files []netplan.File, err error) {
	paths := map[string]string{}
	for _, folder := range folders {
		names, err := netplanNames(folder)
		if err != nil {
			return nil, &spec.Error{Cause: "--from: " + err.Error(), Fix: "name a netplan folder, or a root that has etc/netplan"}
		}
		for _, name := range names {
			paths[name] = filepath.Join(folder, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		data, err := os.ReadFile(paths[name])
		if err != nil {
			return nil, &spec.Error{Cause: "--from: " + err.Error(), Fix: "use a copy that you can read, or sudo"}
		}
		files = append(files, netplan.File{Name: name, Data: data})
	}
	return files, nil
}

func checkDestination(to string, sources []string, files []netplan.File) error {
	const fix = "name a new or empty folder"
	names, err := netplanNames(to)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return &spec.Error{Cause: "--to: " + err.Error(), Fix: fix}
	}
	destination, err := os.Stat(to)
	if err != nil {
		return err
	}
	for _, folder := range sources {
		if source, err := os.Stat(folder); err == nil && os.SameFile(source, destination) {
			return &spec.Error{Entry: to, Cause: "--to is the folder that --from reads", Fix: fix}
		}
	}
	for _, name := range names {
		if indexOfFile(files, name) < 0 {
			return &spec.Error{Entry: to, Cause: fmt.Sprintf("--to holds %s, which netplan would merge with the result", name), Fix: fix}
		}
	}
	return nil
}
