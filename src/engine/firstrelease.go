package engine

import (
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/txn"
)

// Release 0.1.0 knows of no backup. Its reset removes the state's folder and leaves the backup, which must not bring the config back.

// resetByFirstRelease sees such a reset once it has finished: it has also removed or replaced the binary.
func resetByFirstRelease(store txn.Store) bool {
	return store.OnlyBackup() && backupBinary.Whole() && !backupBinary.AsLongAs(installedBinary)
}

// beingResetByFirstRelease sees one that has yet to stop our daemon: the rules that the host had in this boot have gone too.
func beingResetByFirstRelease(store txn.Store, o plan.Outcome) bool {
	memory := o.Committed.Memory
	hadRules := memory.BootID == o.Facts.BootID && len(memory.Translations)+len(o.Plan.Filter) > 0
	return hadRules && store.OnlyBackup() && !o.Facts.Firewall.Rules.Has(rules.Host)
}
