package lab

// DaemonPID returns the process of the outer LXD.
func (l *Lab) DaemonPID() (int, error) { return l.daemonPID() }
