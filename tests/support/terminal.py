"""A program in a real pseudo-terminal, with an emulator to read its screen."""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import termios
import threading

import pyte

from tests.support.live import BIN, environment
from tests.support.waiting import until


class Terminal:
    def __init__(self, *arguments, kubeconfig=None, size=(100, 30), program=BIN / "kchurn", env=None, stdin=None):
        self.master, self.tty = pty.openpty()
        fcntl.ioctl(self.tty, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        self.modes = termios.tcgetattr(self.tty)
        self.raw, self._screen, self._emulated = bytearray(), pyte.Screen(*size), 0
        self._stream, self.arrived = pyte.ByteStream(self._screen), threading.Condition()
        variables = environment(
            kubeconfig, TERM="xterm-256color", COLUMNS=str(size[0]), LINES=str(size[1]), **env or {}
        )
        self.process = subprocess.Popen(
            [program, *map(str, arguments)],
            stdin=stdin or self.tty,
            stdout=self.tty,
            stderr=self.tty,
            env=variables,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
        )
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.tty)

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self.master, 1 << 16):
                with self.arrived:
                    self.raw += data
                    self.arrived.notify_all()
        os.close(self.master)

    @property
    def output(self):
        return self.raw.decode(errors="replace")

    @property
    def text(self):
        fresh = bytes(self.raw[self._emulated :])
        self._emulated += len(fresh)
        self._stream.feed(fresh)
        return "\n".join(self._screen.display)

    @property
    def sane(self):
        return termios.tcgetattr(self.tty) == self.modes and self.raw.count(b"\x1b[?1049h") <= self.raw.count(
            b"\x1b[?1049l"
        )

    def press(self, keys):
        os.write(self.master, keys.encode())

    def wait_for(self, words, seconds=60):
        until(lambda: words in self.text, seconds, lambda: f"{words!r} on this screen:\n{self.text}")
