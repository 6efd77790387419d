"""A child process and what it starts, kept from our terminal and ended together."""

import os
import signal
import sys
from typing import Any

from hermes_tui.system.log import suppress_and_log

if sys.platform == "win32":
    import ctypes
    import subprocess
    from ctypes import wintypes

    _CREATE_SUSPENDED = 0x4
    _SET_QUOTA_AND_TERMINATE = 0x0101
    _EXTENDED_LIMIT_INFORMATION = 9
    _KILL_ON_JOB_CLOSE = 0x2000
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("working_set", ctypes.c_size_t * 2),
            ("processes", wintypes.DWORD),
            ("affinity", ctypes.c_size_t),
            ("classes", wintypes.DWORD * 2),
            ("io_counters", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    def _checked(result: int) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    # With a hidden console of its own, it neither hears our Ctrl+C nor draws on our screen. It waits until it is in
    # its job, or a quick one could start children outside.
    APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW | _CREATE_SUSPENDED}

    class ProcessGroup:
        """A job object. Unlike `taskkill /T`, it holds orphans too, and never a stranger that has got an old pid."""

        def __init__(self, pid: int, *, ends_with_us: bool = True) -> None:
            import psutil

            self._job: wintypes.HANDLE | None = None
            try:
                self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
                limits = _Limits(flags=_KILL_ON_JOB_CLOSE if ends_with_us else 0)
                described = (_EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits))
                _checked(_kernel.SetInformationJobObject(self._job, *described))
                process = wintypes.HANDLE(_checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid)))
                try:
                    _checked(_kernel.AssignProcessToJobObject(self._job, process))
                finally:
                    _kernel.CloseHandle(process)
                psutil.Process(pid).resume()
            except (OSError, psutil.Error) as error:
                with suppress_and_log(OSError):
                    os.kill(pid, signal.SIGTERM)
                self.kill()
                raise OSError(str(error)) from error

        def kill(self) -> None:
            job, self._job = self._job, None
            if job:
                _kernel.TerminateJobObject(job, 1)
                _kernel.CloseHandle(job)

else:
    APART: dict[str, Any] = {"start_new_session": True}

    class ProcessGroup:
        """Make one for each process that was started with `**APART`, at once. Only Windows knows `ends_with_us`."""

        def __init__(self, pid: int, *, ends_with_us: bool = True) -> None:
            self._pid = pid

        def kill(self) -> None:
            with suppress_and_log(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
