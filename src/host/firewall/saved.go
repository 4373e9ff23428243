package firewall

import (
	"os"
	"path/filepath"
)

// bootFiles is where people keep the rules that they want back after a reboot.
var bootFiles = []string{
	"/etc/iptables/rules.v[46]", "/etc/iptables*.rules", "/etc/sysconfig/ip*tables", "/etc/ufw/*.rules", "/etc/rc.local",
	"/etc/network/interfaces", "/etc/network/interfaces.d/*", "/etc/network/if-*up.d/*", "/etc/networkd-dispatcher/*.d/*",
	"/etc/systemd/system/*.service", "/etc/cron.d/*",
}

// BootFiles returns the text of the files that commonly load rules at boot, by path.
func BootFiles() map[string]string {
	const largest = 16 << 20
	files := map[string]string{}
	for _, pattern := range bootFiles {
		paths, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, path := range paths {
			if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > largest {
				continue
			}
			if text, err := os.ReadFile(path); err == nil {
				files[path] = string(text)
			}
		}
	}
	return files
}
