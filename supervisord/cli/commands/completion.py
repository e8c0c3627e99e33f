"""`trainmedic completion`"""

import argparse

from argcomplete import shell_integration


def script(arguments: argparse.Namespace) -> None:
    print(shell_integration.shellcode(["trainmedic"], shell=arguments.shell))
