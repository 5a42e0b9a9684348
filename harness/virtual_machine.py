"""A QEMU virtual machine with no network device, whose power can be cut."""

import pickle
import shlex
import socket
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import guest_agent, system_image
from harness.polling import wait_until

TIMEOUT_SECONDS = 900  # An emulated CPU on a busy host is a hundred times slower than a real one.
_CLIENT_PORT_COUNT = 3
_KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests init_on_alloc=0 "
    f"systemd.default_timeout_start_sec={TIMEOUT_SECONDS}"
)


class GuestPort:
    """A connection to the guest's agent. Other attributes are the methods of a `Client` in the guest."""

    def __init__(self, connection):
        connection.settimeout(TIMEOUT_SECONDS)
        self._connection = connection
        self._reader = connection.makefile("rb")

    def call_function(self, function, /, *args, **kwargs):
        """Call `function` in the guest. Raises ConnectionError if the machine loses power."""
        self._connection.sendall(pickle.dumps((function, args, kwargs)))
        try:
            result, error = pickle.load(self._reader)
        except (EOFError, pickle.UnpicklingError) as error:
            raise ConnectionResetError("QEMU closed the port") from error
        if error:
            raise error
        return result

    def __getattr__(self, method_name):
        return partial(self.call_function, guest_agent.call_client, method_name)

    def disconnect(self):
        self._reader.close()
        self._connection.close()


class VirtualMachine:
    """Boots a copy of the system image in `directory`, where console.log receives the guest's journal.

    It has `data_disk_count` empty disks, from /dev/vdb. Each has a volatile write cache: nbdkit stores a
    write only when the guest flushes it.
    """

    def __init__(self, directory, data_disk_count=0):
        self._directory = directory
        self._root_disk = directory / "root.img"
        self._data_disks = [directory / f"data{index}.img" for index in range(data_disk_count)]
        self._memory_snapshot = directory / "memory"
        self._resources = ExitStack()
        # Ports outlive a power cut, so that a later call raises ConnectionError, and not EBADF.
        self._port_resources = ExitStack()
        self.console_log = directory / "console.log"
        subprocess.run(["cp", "--sparse=always", system_image.ROOT_DISK, self._root_disk], check=True)
        for disk in self._data_disks:
            system_image.create_file_system(disk)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.cut_power()
        self._port_resources.close()
        self._root_disk.unlink()
        self._memory_snapshot.unlink(missing_ok=True)

    def power_on(self):
        """Boot, or resume from `save_snapshot` if that was called, and wait for the agent."""
        self._port_resources.close()
        socket_pairs = [socket.socketpair() for _ in range(1 + _CLIENT_PORT_COUNT)]
        self.root_port, *self.client_ports = ports = [GuestPort(host_end) for host_end, _ in socket_pairs]
        for port in ports:
            self._port_resources.callback(port.disconnect)
        disk_sockets = list(map(self._start_disk_server, self._data_disks))
        descriptors = [guest_end.fileno() for _, guest_end in socket_pairs]
        command = self._build_qemu_command(disk_sockets, descriptors)
        self._qemu = self._start_process(command, pass_fds=descriptors, stdin=subprocess.PIPE)
        for _, guest_end in socket_pairs:
            guest_end.close()
        self.run_shell("true")  # The time must be read after the boot.
        self.root_port.call_function(time.clock_settime, time.CLOCK_REALTIME, time.time())

    def cut_power(self):
        """Kill QEMU and then the disk servers, which discards all writes that were not flushed."""
        self._resources.close()

    def reboot(self):
        """Run `systemctl reboot`, and wait for the next boot."""
        self.run_shell("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self._qemu.wait(TIMEOUT_SECONDS)
        self.cut_power()
        self.power_on()

    def save_snapshot(self):
        """Save the memory and the root disk, and power off. No data disk may be mounted.

        Resuming is many times faster than an emulated boot, and the guest knows as little of the data disks.
        """
        temporary_path = self._directory / "memory.tmp"
        save_command = f"cat >{temporary_path} && mv {temporary_path} {self._memory_snapshot}"
        self._qemu.stdin.write(
            f'migrate_set_parameter max-bandwidth 10G\nmigrate "exec:{save_command}"\n'.encode()
        )
        self._qemu.stdin.flush()
        wait_until(self._memory_snapshot.exists, TIMEOUT_SECONDS)
        self.cut_power()

    def run_shell(self, script, user=None, check=True):
        """Run `script` with `bash -e`, as root or in a login shell of `user`. Return both of its outputs.

        With `check` it must succeed, and otherwise it must fail.
        """
        command = ["bash", "-ec", script]
        if user:
            command = ["runuser", "--user", user, "--", "bash", "-lc", f"cd; {shlex.join(command)}"]
        result = self.root_port.call_function(
            subprocess.run, command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert (result.returncode == 0) == check, (
            f"{script!r} exited with {result.returncode}: {result.stdout}"
        )
        return result.stdout.strip()

    def write_file(self, path, text):
        self.root_port.call_function(Path(path).write_text, text)

    def _start_process(self, command, **options):
        process = self._resources.enter_context(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)
        )
        self._resources.callback(process.kill)
        return process

    def _start_disk_server(self, disk):
        socket_path, pid_path = disk.with_suffix(".sock"), disk.with_suffix(".pid")
        socket_path.unlink(missing_ok=True)
        pid_path.unlink(missing_ok=True)
        command = ["nbdkit", "--exit-with-parent", "--unix", socket_path, "--pidfile", pid_path]
        self._start_process(
            [*command, "--filter=cache", "file", disk, "cache=writeback", "cache-min-block-size=4096"]
        )
        wait_until(pid_path.exists, TIMEOUT_SECONDS)
        return socket_path

    def _build_qemu_command(self, disk_sockets, port_descriptors):
        is_resuming = self._memory_snapshot.exists()
        # Without the CPU's extensions, /dev/kvm may open and yet be unable to run an ordinary kernel.
        can_use_kvm = not {"vmx", "svm"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
        options = [("-accel", "kvm")] if can_use_kvm else []
        options += [
            ("-accel", "tcg"),
            ("-machine", "q35"),
            ("-smp", "1"),
            ("-m", "1024"),
            ("-display", "none"),
            ("-monitor", "stdio"),
            ("-kernel", system_image.KERNEL),
            ("-initrd", system_image.INITRD),
            ("-append", _KERNEL_ARGUMENTS),
            ("-chardev", f"file,id=console,path={self.console_log},append=on"),
            ("-serial", "chardev:console"),
            ("-device", "virtio-serial"),
        ]
        snapshot_mode = "on" if is_resuming else "off"
        options += [
            ("-drive", f"if=virtio,format=raw,cache=unsafe,snapshot={snapshot_mode},file={self._root_disk}")
        ]
        options += [("-drive", f"if=virtio,format=raw,file=nbd:unix:{path}") for path in disk_sockets]
        for descriptor in port_descriptors:
            options += [
                ("-chardev", f"socket,id=port{descriptor},fd={descriptor}"),
                ("-device", f"virtserialport,chardev=port{descriptor}"),
            ]
        if is_resuming:
            options += [("-incoming", f"exec:cat {self._memory_snapshot}")]
        return [
            "qemu-system-x86_64",
            "-nodefaults",
            "-no-reboot",
            *(word for pair in options for word in pair),
        ]
