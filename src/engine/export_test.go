package engine

// The parts of a boot that go through the Host alone. The rest calls systemd and the kernel.
var (
	RestoreFiles     = (*Engine).restoreFiles
	CloseSavedCopies = (*Engine).closeSavedCopies
)
