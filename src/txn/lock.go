package txn

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lockPatience = 3 * time.Minute
	lockRetry    = 10 * time.Millisecond
)

// Lock waits until no other front end is changing the host.
func (s Store) Lock(ctx context.Context) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	for {
		if unlock, err = s.tryLock(); unlock != nil || err != nil {
			return unlock, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("another hostnet is changing this host and still holds %s: %w", s.LockPath, ctx.Err())
		case <-time.After(lockRetry):
		}
	}
}

// tryLock returns no unlock if the lock is taken. The file is deleted on release, so that we leave nothing behind.
func (s Store) tryLock() (unlock func(), err error) {
	lock, err := os.OpenFile(s.LockPath, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil && stillNames(s.LockPath, lock) {
		return func() {
			_ = os.Remove(s.LockPath)
			_ = lock.Close()
		}, nil
	}
	_ = lock.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = nil
	}
	return nil, err
}

// stillNames reports whether path is the open file, which its last holder may have deleted meanwhile.
func stillNames(path string, open *os.File) bool {
	named, namedErr := os.Stat(path)
	held, heldErr := open.Stat()
	return namedErr == nil && heldErr == nil && os.SameFile(named, held)
}
