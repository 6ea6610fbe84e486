import pytest

from controller_apps.slicing.setups import Setup
from flowhelm.core.errors import InputError
from tests.admission.support import figures
from tests.programs.support import EXAMPLES

CLEAN = """arrival,type,duration,price,src,dst,bandwidth,max_delay
0,embb,600,1200.5,robot,server,2.5Mbit,
1.5,urllc,90,,north,camera,,5ms
1.7,mmtc,30,0.25,,,,
"""


def read(tmp_path, text, **options):
    (tmp_path / "requests.csv").write_text(text, newline="")
    return Setup.of(topology=str(EXAMPLES / "campus.yaml"), requests=tmp_path / "requests.csv", **options).fixed


def facts(workload):
    return [(time - workload.start, demand[1:]) for time, batch in workload.windows for demand in batch]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffRequests for May;;\r\n\r\nArrival;Type;Duration;Price;Src;Dst;Bandwidth;Max delay;Notes\r\n"
        "0;eMBB;10min;1.200,50 €;robot;server;2,5 Mbit/s;;video\r\n;;;;;;;;\r\n1,5;URLLC;90;;north;camera;;5 ms\r\n"
        "1,7;mMTC;30;0,25\r\n",
        "type\tprice\tarrival\tduration\tsrc\tdst\tbandwidth\tmax_delay\nurllc\t\t0:00:01.5\t0:01:30\tnorth\tcamera\t\t5ms\n"
        'embb\t"$1,200.50"\t0:00:00\t0:10:00\trobot\tserver\t2500kbit\nmmtc\t.25\t1700ms\t30s\n',
        CLEAN.replace("\n0,", "\n2027-01-31 09:30,").replace("\n1.", "\n2027-01-31T09:30:01."),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_requests(tmp_path, text):
    assert facts(read(tmp_path, text)) == facts(read(tmp_path, CLEAN))


def test_a_file_earns_its_prices_and_the_tariff_where_it_has_none(tmp_path):
    workload = read(tmp_path, "arrival,type,duration,price\n0,embb,100,3\n42,mmtc,20,\n", window="1min")
    assert [time for time, _ in workload.windows] == [0, 60] and (workload.start, workload.end) == (0, 100)
    measured = figures(workload, "default")
    assert measured["embb.profit"] == 3
    assert measured["mmtc.profit"] == pytest.approx((25 + 4 * 5 * 0.1 * 7.5) * 20 / 100)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("urllc", "fast", "line 3: type: Input should be 'embb', 'urllc' or 'mmtc'"),
        (",90,", ",soon,", "line 3: duration: 'soon' is no time"),
        (",90,", ",0,", "line 3: duration: Input should be greater than 0"),
        (",90,", ",,", "line 3: duration is missing"),
        ("1.7,", "-1,", "line 4: arrival: '-1' is no time"),
        ("1.7,", "2027-01-31 09:30,", "line 4: arrival: some rows have a date and some have none"),
        ("0.25", "nan", "line 4: price: "),
        ("0.25", '"1,250"', "line 4: price: '1,250' could be thousands or a decimal"),
        ("2.5Mbit", "2.5", "line 2: bandwidth: '2.5' is not a rate"),
        ("camera", "mars", "line 3: the network has no host or switch 'mars'"),
        ("camera", "", "line 3: dst is missing"),
        ("bandwidth", "bandwith", "line 1: unknown column 'bandwith': did you mean bandwidth"),
        ("duration", "stay", "line 1: there is no column 'duration'"),
        (CLEAN, "", "expected a row of column names"),
        (CLEAN, "arrival,type,duration\n", "no requests"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, CLEAN.replace(old, new))
