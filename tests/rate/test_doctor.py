import pytest

from mininet_scripts import doctor


@pytest.mark.parametrize(
    ("default", "allowed", "instead"),
    [
        ("cubic", "reno cubic", "cubic"),
        ("cubic", "reno cubic bbr", None),
        ("dctcp", "reno dctcp", "dctcp"),
        ("cubic", None, "cubic"),  # An older kernel has that list only in the first network namespace.
    ],
)
def test_doctor_says_what_runs_beneath_paced_tcp(tmp_path, monkeypatch, default, allowed, instead):
    (tmp_path / "tcp_congestion_control").write_text(default + "\n")
    if allowed:
        (tmp_path / "tcp_allowed_congestion_control").write_text(allowed + "\n")
    monkeypatch.setattr(doctor, "_TCP_SYSCTLS", tmp_path)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    (finding,) = (finding for finding in doctor.examine() if "bbr" in finding.thing)
    assert finding.optional and finding.present == (not instead)
    assert not instead or (finding.needed_for.endswith(f"on {instead}") and "modprobe tcp_bbr" in finding.remedy)
