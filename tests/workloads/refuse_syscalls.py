"""Executes a command under a seccomp filter that answers some system calls with EPERM.

The first argument is the calls' numbers, with commas between them. The rest are the command.
"""

import ctypes
import errno
import os
import sys

from self_checking import install_seccomp_filter

SECCOMP_RET_ERRNO = 0x50000
PR_SET_NO_NEW_PRIVS = 38

# An ordinary user may install a filter only after this.
assert ctypes.CDLL(None).prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0

for call in sys.argv[1].split(","):
    assert install_seccomp_filter(int(call), SECCOMP_RET_ERRNO | errno.EPERM) == 0
os.execvp(sys.argv[2], sys.argv[2:])
