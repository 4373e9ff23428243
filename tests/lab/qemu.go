package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
)

const qemuProgram = "qemu-system-x86_64"

// Files in QEMU's working directory.
const (
	agentSocket   = "agent"
	monitorSocket = "monitor"
	consoleFile   = "console.log"
)

// kernelArguments spare the emulator work. With fixed addresses it translates each library once, and not for every process.
const kernelArguments = "root=/dev/vda rw console=ttyS0 quiet mitigations=off norandmaps nokaslr init_on_alloc=0 " +
	"lsm=apparmor audit=0 psi=0 hardened_usercopy=off randomize_kstack_offset=off preempt=none nowatchdog tsc=reliable no_timer_check cryptomgr.notests"

// firstNICSlot is the PCI slot of the first NIC. A NIC in slot N is named ensN.
const firstNICSlot = 3

// hardware is QEMU's arguments for a machine whose NICs are on the taps that follow standard error.
func hardware(image string, nics []NIC) []string {
	args := []string{
		"-accel", "tcg", "-machine", "pc", "-cpu", "qemu64", "-smp", "1", "-m", "2048", "-nodefaults", "-no-user-config", "-display", "none",
		"-kernel", filepath.Join(image, kernelFile), "-initrd", filepath.Join(image, initrdFile), "-append", kernelArguments,
		"-serial", "stdio", "-qmp", "unix:" + monitorSocket + ",server=on,wait=off",
	}
	for i, nic := range nics {
		const firstExtraFile = 3
		args = append(args,
			"-netdev", fmt.Sprintf("tap,id=tap%d,fd=%d", i, firstExtraFile+i),
			"-device", fmt.Sprintf("virtio-net-pci,id=%s,netdev=tap%d,mac=%s,addr=%x,speed=1000,duplex=full,romfile=", nic.Name, i, nic.MAC, firstNICSlot+i))
	}
	return append(args,
		"-drive", "if=none,id=root,format=raw,cache=unsafe,file="+filepath.Join(image, diskFile), "-device", "virtio-blk-pci,drive=root,addr=10",
		"-drive", "if=none,id=parcel,format=raw,readonly=on,file="+parcelFile, "-device", "virtio-blk-pci,drive=parcel,addr=11",
		"-device", "virtio-rng-pci,addr=12", "-device", "virtio-serial-pci,addr=13",
		"-chardev", "socket,id=agent,server=on,wait=off,path="+agentSocket, "-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0")
}

// qemu is a running emulator.
type qemu struct {
	dir     string
	process *os.Process
	ended   chan struct{}
}

// startQEMU starts it in the lab's network namespace and cgroup, and waits for its monitor.
func (l *Lab) startQEMU(ctx context.Context, dir string, taps []*os.File, args []string) (*qemu, error) {
	pid, err := l.daemonPID()
	if err != nil {
		return nil, err
	}
	cgroup, err := os.Open(l.daemonCgroup())
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	console, err := os.Create(filepath.Join(dir, consoleFile))
	if err != nil {
		return nil, err
	}
	defer console.Close()

	cmd := exec.Command("nsenter", append([]string{"--target", strconv.Itoa(pid), "--net", "--", qemuProgram}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = dir, console, console, taps
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	q, started := &qemu{dir: dir, ended: make(chan struct{})}, make(chan error)
	go func() {
		runtime.LockOSThread() // Pdeathsig follows the thread that started the process.
		defer close(q.ended)
		started <- cmd.Start()
		_ = cmd.Wait() // The console says why it ended.
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	q.process = cmd.Process
	if err := poll(ctx, stepTimeout, "QEMU's monitor", func() error { return q.call(ctx, "query-status", nil, nil) }); err != nil {
		q.kill()
		text, _ := os.ReadFile(console.Name())
		return nil, fmt.Errorf("%w\n%s", err, text)
	}
	return q, nil
}

func (q *qemu) kill() {
	_ = q.process.Kill() // It may have ended by itself.
	<-q.ended
}

// call runs one command of the monitor's protocol, QMP. Its arguments and result may be nil.
func (q *qemu) call(ctx context.Context, command string, arguments map[string]any, result any) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(q.dir, monitorSocket))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	type request struct {
		Execute   string         `json:"execute"`
		Arguments map[string]any `json:"arguments,omitempty"`
		ID        string         `json:"id"`
	}
	requests, replies := json.NewEncoder(conn), json.NewDecoder(conn)
	if err := errors.Join(requests.Encode(request{Execute: "qmp_capabilities"}), requests.Encode(request{command, arguments, command})); err != nil {
		return err
	}
	for {
		var reply struct {
			ID     string
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := replies.Decode(&reply); {
		case err != nil:
			return fmt.Errorf("QEMU's %s: %w", command, err)
		case reply.Error != nil:
			return fmt.Errorf("QEMU's %s: %s", command, reply.Error.Desc)
		case reply.ID != command: // the greeting, or an event
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}

// awaitStatus waits until a query reports the status.
func (q *qemu) awaitStatus(ctx context.Context, query, wanted string) error {
	return poll(ctx, stepTimeout, "QEMU to report "+wanted, func() error {
		var state struct{ Status string }
		err := q.call(ctx, query, nil, &state)
		if err == nil && state.Status != wanted {
			err = fmt.Errorf("it reports %q", state.Status)
		}
		return err
	})
}

// save pauses the machine for good, and writes its memory and devices to a file.
func (q *qemu) save(ctx context.Context, path string) error {
	err := errors.Join(
		q.call(ctx, "stop", nil, nil),
		q.call(ctx, "migrate", map[string]any{"uri": "exec:cat >" + path}, nil),
	)
	if err != nil {
		return err
	}
	return q.awaitStatus(ctx, "query-migrate", "completed")
}

// continueSaved waits for a saved machine to load, and lets it run.
func (q *qemu) continueSaved(ctx context.Context) error {
	if err := q.awaitStatus(ctx, "query-status", "paused"); err != nil {
		return err
	}
	return q.call(ctx, "cont", nil, nil)
}
