"""The part of an Open vSwitch test's harness that runs inside its sandbox."""

import traceback

from mininet_scripts.system import is_guest


def run_and_record(test, folder):
    try:
        test()
    except BaseException as error:
        report = traceback.format_exc()
        if is_guest():  # pytest does not run there to explain an assertion.
            frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
            report += "".join(f"  {name} = {value!r:.200}\n" for name, value in frame.f_locals.items())
        (folder / "failure").write_text(report)
        return 1
    return 0
