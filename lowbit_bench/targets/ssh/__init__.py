"""Boards and servers reached through the OpenSSH client.

target -> pool -> board -> folder -> connection. remote/ holds all that runs on a board beside the
runner: POSIX shell, and one small static program.
"""

from lowbit_bench.targets.ssh.target import SSH

__all__ = ["SSH"]
