import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from flowhelm.core.errors import SetupError
from mininet_scripts.kernels import Kernel
from tests.ovs.sandboxed import run_and_record

settings.register_profile("quick", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("FLOWHELM_STATE_DIR", raising=False)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_kernels"):
        metafunc.fixturenames.append("_kernel")
        metafunc.parametrize("_kernel", list(Kernel), ids=str)


def kernel_of(item):
    return item.callspec.params["_kernel"] if item.get_closest_marker("both_kernels") else Kernel.HOST


def require(kernel):
    try:
        kernel.require()
    except SetupError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def pytest_runtest_setup(item):
    if item.get_closest_marker("ovs"):
        require(kernel_of(item))


@pytest.fixture
def guest_kernel():
    """For a test that boots the guest itself."""
    require(Kernel.GUEST)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each Open vSwitch test in a sandbox of its own, which takes all that the test started with it."""
    if not pyfuncitem.get_closest_marker("ovs"):
        return None
    folder = pyfuncitem.funcargs["tmp_path"]
    test = partial(pyfuncitem.obj, **{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames})
    with pytest.MonkeyPatch.context() as patch:
        if kernel_of(pyfuncitem) is Kernel.GUEST:
            patch.setenv("PYTHONPATH", str(pyfuncitem.config.rootpath))
        status = kernel_of(pyfuncitem).run_sandboxed(partial(run_and_record, test, folder), folder)
    if status > 128:
        raise KeyboardInterrupt
    if status:
        reports = [*folder.glob("failure"), *folder.glob("controller.log")]
        pytest.fail("\n".join(report.read_text()[-4000:] for report in reports), pytrace=False)
    return True


@pytest.fixture(scope="session")
def shared_data():
    """Real data sets, which are no part of the project. CI has them beside the checkout."""
    folder = Path(__file__).parents[2] / "shared/data"
    if not folder.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return folder
