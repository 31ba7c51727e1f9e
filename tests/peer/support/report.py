"""The lines that tests/run.sh counts."""

import subprocess


class SkipError(Exception):
    """A check cannot run here, for the reason given."""


def passes(name, check, *arguments):
    """Runs one check and prints its line. A skipped check has not failed."""
    try:
        check(*arguments)
        print(f"ok   {name}", flush=True)
    except SkipError as reason:
        print(f"skip {name}: {reason}")
    except (AssertionError, subprocess.CalledProcessError) as error:
        errors = (getattr(error, "stderr", None) or b"")[-500:]
        print(f"    {error} {errors.decode(errors='replace')}\nFAIL {name}")
        return False
    return True
