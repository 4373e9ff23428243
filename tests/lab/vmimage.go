package lab

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// The files of the VM's image.
const (
	kernelFile     = "vmlinuz"
	initrdFile     = "initrd"
	diskFile       = "disk"
	savedStateFile = "saved-state"
)

//go:embed cmd/labexec/main.go
var labexecSource []byte

// VMAvailable reports why a lab on this machine can't have a VM, or nil if it can.
func VMAvailable() error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the VM needs an amd64 machine")
	}
	for _, tool := range []string{qemuProgram, "mke2fs"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("the VM needs %s: run scripts/setup vm", tool)
		}
	}
	return Available()
}

// reportBuild tells of builds that take minutes, in the middle of a test.
func reportBuild() reportFunc { return reporter(os.Stderr) }

func prepareLabexec(ctx context.Context) (string, error) {
	dir, err := cached(ctx, reportBuild(), "labexec", string(labexecSource), func(dir string) error {
		return buildProgram(ctx, dir, "labexec", labexecSource)
	})
	return filepath.Join(dir, "labexec"), err
}

// prepareVMRoot returns a Debian that has the nodes' packages and the VM's.
func prepareVMRoot(ctx context.Context, report reportFunc) (string, error) {
	packages, script := asset("packages.txt")+asset("vm-packages.txt"), asset("vm-install.sh")
	dir, err := cached(ctx, report, "vm-root", packages+script, func(dir string) error {
		return installDebian(ctx, Debian13, filepath.Join(dir, "root"), packages, script, report)
	})
	return filepath.Join(dir, "root"), err
}

// prepareImage returns the directory of the saved machine. To build it, vm itself boots once.
func (vm *VM) prepareImage(ctx context.Context) (string, error) {
	if err := VMAvailable(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*buildTimeout)
	defer cancel()
	report := reportBuild()
	root, err := prepareVMRoot(ctx, report)
	if err != nil {
		return "", err
	}
	// Only the same emulator, with the same hardware, can load a saved machine.
	emulator, err := output(exec.CommandContext(ctx, qemuProgram, "--version"), qemuProgram)
	if err != nil {
		return "", err
	}
	labnet, err := embedded.ReadFile("cmd/labnet/main.go")
	if err != nil {
		return "", err
	}
	recipe := fmt.Sprint(root, emulator, hardware("", vm.nics()), vm.seed(), string(labnet))
	for _, name := range []string{"vm-image.sh", "vm-first-boot.sh", "preseed.yaml", "guest-inittab", "guest-rc.sh", "guest-udhcpc.sh"} {
		recipe += asset(name)
	}
	return cached(ctx, report, "vm-image", recipe, func(image string) error {
		if err := vm.packDisk(ctx, root, image); err != nil {
			return err
		}
		report("  booting the VM for the first time...")
		return vm.bootAndSave(ctx, image)
	})
}

// seed is what a cloud would tell cloud-init.
func (vm *VM) seed() tree {
	const dir = "var/lib/cloud/seed/nocloud/"
	return tree{
		"etc/cloud/cloud.cfg.d/90-lab.cfg": {text: asset("vm-cloud.cfg")},
		dir + "meta-data":                  {text: "instance-id: lab\n"},
		dir + "user-data":                  {text: asset("vm-user-data")},
		dir + "network-config":             {text: fmt.Sprintf(asset("vm-network-config"), vm.MAC, vm.IPv6)},
	}
}

// packDiskScript changes a copy of the root, an overlay in a mount namespace of its own.
const packDiskScript = `mount --mkdir -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root
mount -t proc proc root/proc
chroot root sh -ec "$2"
umount root/proc
cp root/boot/vmlinuz-* ../` + kernelFile + `
cp root/boot/lab-initrd ../` + initrdFile + `
mke2fs -q -t ext4 -O ^metadata_csum -E lazy_itable_init=0 -d root ../` + diskFile + ` 4G`

func (vm *VM) packDisk(ctx context.Context, root, image string) error {
	scratch := filepath.Join(image, "scratch")
	if err := errors.Join(vm.seed().write(filepath.Join(scratch, "upper"), 0), os.Mkdir(filepath.Join(scratch, "work"), 0o755)); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "unshare", "--mount", "--pid", "--kill-child", "--", "sh", "-ec", packDiskScript, "pack", root, asset("vm-image.sh"))
	cmd.Dir, cmd.Env = scratch, []string{"PATH=" + systemPath}
	_, err := output(cmd, "pack the VM's disk")
	return errors.Join(err, os.RemoveAll(scratch))
}

func (vm *VM) bootAndSave(ctx context.Context, image string) error {
	defer vm.powerOff()
	if err := vm.powerOn(ctx, image); err != nil {
		return err
	}
	if err := vm.awaitNewBoot(ctx, ""); err != nil {
		return err
	}
	if _, err := vm.Shell(ctx, unpackParcel); err != nil {
		return err
	}
	if err := vm.Initialise(ctx); err != nil {
		return err
	}
	if _, err := vm.Run(ctx, "sh", "-ec", asset("vm-first-boot.sh"), "first-boot", GuestImage); err != nil {
		return err
	}
	return vm.qemu.save(ctx, filepath.Join(image, savedStateFile))
}
