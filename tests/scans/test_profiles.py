import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

LONG = """step,plane,position_mm,signal
1,x,-1.5,0.25
1,x,0.5,1234.5
1,y,-1.5,-3
1,y,0.5,4
"""
EXPECTED = {"1 x": ([-1.5e-3, 5e-4], [0.25, 1234.5]), "1 y": ([-1.5e-3, 5e-4], [-3, 4])}


def check(scan, expected=EXPECTED):
    assert sorted(trace.name for trace in scan.traces) == sorted(expected)
    for trace in scan.traces:
        position, signal = expected[trace.name]
        np.testing.assert_allclose(trace.position, position, rtol=0, atol=1e-12)
        np.testing.assert_allclose(trace.signal, signal, rtol=0, atol=1e-12)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.active["A1"] = "Notes from the shift"
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        LONG,
        LONG.replace("\n", "\r\n").encode("utf-8-sig"),
        LONG.replace("\n", "\r"),
        LONG.replace(",", ";").replace(".", ","),
        LONG.replace(",", "\t"),
        "# " + LONG.replace(",", "   "),
        LONG.replace(",", ", ").replace("\n", ",\n\n"),
        LONG.upper(),
        LONG.replace("-", "−"),
        LONG.replace("1,", "1.0,"),
        LONG.replace("x", "Horizontal").replace("y", "V"),
        "Wire scan, 3 May\nPosition unit,mm\n\n" + LONG.replace("position_mm", "Position [mm]"),
        LONG.replace("position_mm,signal", "position,signal\n,,mm,V"),
        LONG.replace("1,y,-1.5", "step,plane,position_mm,signal\n1,y,-1.5"),
        LONG.replace("_mm", " (µm)")
        .replace("-1.5", "-1500")
        .replace("0.5", "500")
        .encode("cp1252"),
        LONG.replace("_mm", " (µm)").replace("-1.5", "-1500").replace("0.5", "500").upper(),
        "position_mm,x_1,y_1\n-1.5,0.25,-3\n0.5,1234.5,4\n",
        "Position (mm);Step 1 X;Step 1 Y\n-1,5;0,25;-3\n0,5;1234,5;4\n",
        "step,position_mm,x,y,operator\n1,-1.5,0.25,-3,A\n1,0.5,1234.5,4,A\n",
        "step,x_mm,signal,y_um,signal\n1,-1.5,0.25,-1500,-3\n1,0.5,1234.5,500,4\n",
    ],
)
def test_tables_as_people_save_them(read, content):
    check(read({"profiles.csv": content}))


def test_columns_of_unequal_length_and_shots(read):
    content = "pos_mm,WS-1 x shot 1,WS-1 x shot 2,pos_um,WS-1_y\n1,2,3,4,5\n6,7,8,,\n"
    expected = {
        "WS-1 x shot 1": ([1e-3, 6e-3], [2, 7]),
        "WS-1 x shot 2": ([1e-3, 6e-3], [3, 8]),
        "WS-1 y": ([4e-6], [5]),
    }
    check(read({"profiles.csv": content}), expected)


def test_one_file_a_profile(read):
    files = {"s01_x.txt": "-1.5 0.25\n0.5 1234.5\n", "s01_Y.txt": "pos,I (nA)\n-1.5,-3\n0.5,4\n"}
    unit = {"position_unit": "mm"}
    check(read(files, profiles="s{step}_{plane}.txt", detector=unit))
    entries = [{"file": name, "step": 1, "plane": name[4]} for name in files]
    check(read(files, profiles=entries, detector=unit))


def test_volts_are_not_vertical(read):
    files = {"1_x.csv": "position_mm,signal_V\n-1.5,0.25\n0.5,1234.5\n"}
    check(read(files, profiles="{step}_{plane}.csv"), {"1 x": EXPECTED["1 x"]})


def test_a_mistyped_first_row_is_no_title(read):
    with pytest.raises(ValueError, match=r'line 2: position "-l\.5" is not a plain number'):
        files = {"1_x.csv": "Scan of May\n-l.5,0.25\n0.5,1234.5\n"}
        read(files, profiles="{step}_{plane}.csv", detector={"position_unit": "mm"})


def test_workbooks(read):
    rows = [["Scan of 3 May"], [], ["Step", "Plane", "Position (mm)", "Signal"]]
    rows += [
        [1, "x", -1.5, 0.25],
        [1, "x", 0.5, 1234.5],
        [],
        [1, "y", -1.5, -3],
        [1, "y", "0.5", 4],
    ]
    check(read({"scan.xlsx": workbook(data=rows)}, profiles="scan.xlsx"))
    sheets = {
        "1 x": [["position_mm", "signal"], [-1.5, 0.25], [0.5, 1234.5]],
        "1 y": [["position_mm", "signal"], [-1.5, -3], [0.5, 4]],
        "optics": [["step", "k"], [1, 0]],
    }
    quadrupole = {"length": "1 m", "drift": "2 m"}
    files = {"scan.xlsx": workbook(**sheets)}
    scan = read(files, profiles="scan.xlsx", optics="scan.xlsx", quadrupole=quadrupole)
    check(scan)
    assert scan.matrix("1")[0, 1] == 3


def test_a_step_merged_down_its_rows(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [["step", "pos_mm", "x", "y"], [1, -1.5, 0.25, -3], [None, 0.5, 1234.5, 4]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "scan.xlsx")
    check(read(profiles="scan.xlsx"))


def test_actuator_travel_is_scaled(read):
    scan = read({"profiles.csv": LONG}, detector={"scale_x": 0.5, "scale_y": -1})
    check(scan, {"1 x": ([-7.5e-4, 2.5e-4], [0.25, 1234.5]), "1 y": ([1.5e-3, -5e-4], [-3, 4])})


def test_pta_columns_are_not_what_their_headings_say(read):
    content = (
        "start time: today\n\nRing:WS07\n\nName\tX Fit\tX RMS\n---\t---\nArea\t1\t2\n\n"
        "Position\tX Raw\tY Raw\tZ Raw\n--------\t-----\n"
        "10\t\t1\t2\t3\t7\t7.1\t10\n20\t\t4\t5\t6\t14\t14.1\t20\n\n"
        "Position\tX Fit\tY Fit\tZ Fit\n--------\t-----\n10\t\t9\t9\t9\n\nPVLoggerID = 1\n"
    )
    expected = {
        "Ring:WS07 x": ([7e-3, 14e-3], [3, 6]),
        "Ring:WS07 y": ([7.1e-3, 14.1e-3], [1, 4]),
        "Ring:WS07 u": ([10e-3, 20e-3], [2, 5]),
    }
    check(read({"profiles.csv": content}), expected)
    check(read({"profiles.csv": content.replace("X ", "X\xa0 ")}), expected)
    with pytest.raises(ValueError, match="1 scanners for 2 raw tables"):
        read({"profiles.csv": content.replace("Name", "Nam") + content})
    with pytest.raises(ValueError, match=r"line 12: expected the 7 numbers"):
        read({"profiles.csv": content[: content.index("14.1")]})
    with pytest.raises(ValueError, match="line 3: Ring:WS07 has no rows"):
        read({"profiles.csv": content.replace("Y Raw", "Y Rew")})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (LONG.splitlines()[0], "has a header but no rows"),
        (LONG.replace("_mm", ""), "does not give the unit of its positions"),
        (LONG.replace("_mm", "_kg"), "does not convert to m"),
        (LONG.replace("position_mm", "travel"), "has no column of positions"),
        (LONG.replace("signal", "value"), "has no column called signal"),
        (LONG.replace("0.25", "ca. 3"), 'line 2: signal "ca. 3" is not a plain number'),
        (LONG.replace("1234.5", '"1,234"'), "thousands or a decimal comma"),
        (LONG.replace("0.25", '"0,25"'), "other numbers have decimal commas"),
        (LONG.replace(".", ","), "is a decimal comma also the separator?"),
        (LONG.replace("1,y", "1,w"), 'line 4: plane "w" is not x, y or u'),
        (LONG.replace("1,y", ",y"), "line 4: step"),
        ("position_mm,x_1\n(2.5),(3)\n1,2\n", 'line 2: position_mm "(2.5)" is not a plain number'),
        ("position_mm,signal\n1,2\n", "does not say which step"),
        (LONG.encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_ambiguous_tables_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read({"profiles.csv": content})


@pytest.mark.parametrize("suffix", ["png", "tif", "npy", "csv"])
def test_the_top_row_of_an_image_is_positive_y(read, tmp_path, suffix):
    rows = np.zeros((6, 8), np.uint16)
    rows[0, 7] = 40_000
    path = tmp_path / f"screen_1.{suffix}"
    if suffix == "npy":
        np.save(path, rows)
    elif suffix == "csv":
        np.savetxt(path, rows, delimiter=",")
    else:
        Image.fromarray(rows).save(path)
    (image,) = read(screens={"file": f"screen_{{step}}.{suffix}", "pixel": "5 um"}).images
    assert image.step == "1"
    assert image.counts.shape == (8, 6)
    assert image.counts[-1, -1] == image.counts.sum() == 40_000


def test_a_remark_below_the_table_is_no_row_but_a_numbered_step_is(read):
    rows = "step,plane,position_mm,signal\n#1,x,0,1\n#1,x,1,2\n#end of scan\n"
    (trace,) = read({"profiles.csv": rows}).traces
    assert (trace.step, trace.signal.tolist()) == ("#1", [1, 2])


@pytest.mark.parametrize(
    ("cell", "value"),
    [("1,327.5", 1327.5), ("-2.001.327,5", -2001327.5), ("1\xa0327", 1327), ("#DIV/0!", np.nan)],
)
def test_numbers_as_a_spreadsheet_shows_them(read, cell, value):
    (trace,) = read({"profiles.csv": f"step;plane;position_mm;signal\n1;x;0;{cell}\n"}).traces
    np.testing.assert_array_equal(trace.signal, [value])


def test_a_point_that_may_part_thousands_is_refused(read):
    rows = "step;plane;position_um;signal\n1;x;0;987\n1;x;1;1.083\n"
    with pytest.raises(ValueError, match=r'line 3: signal "1\.083" may have a thousands'):
        read({"profiles.csv": rows})
    for clear in (rows.replace(";", ","), rows.replace("x;0", "x;0.5")):
        assert read({"profiles.csv": clear}).traces[0].signal.tolist() == [987, 1.083]


def test_a_harp_has_three_planes(read):
    content = (Path(__file__).parent / "data/harp.pta.txt").read_text()
    traces = read({"profiles.csv": content + "\nPVLoggerID = 1\n" + content}).traces
    assert [trace.name for trace in traces[2:4]] == [
        "LINE_Diag:Harp01 u",
        "LINE_Diag:Harp01 x shot 2",
    ]
    sizes = [np.sqrt(np.average(one.position**2, weights=one.signal)) for one in traces[:3]]
    np.testing.assert_allclose(sizes, [10e-3, 5e-3, 8e-3], rtol=0, atol=1e-5)


def test_pta_files_at_several_optics_have_steps_of_their_own(read):
    files = {
        f"{name}.txt": (Path(__file__).parent / "data/harp.pta.txt").read_text() for name in "AB"
    }
    files["A.txt"] = files["A.txt"].replace(" ", "\xa0")  # as copied from a web page
    files["optics.csv"] = "step,k\nA Harp01,0\nB Harp01,1\n"
    scan = read(files, profiles="{step}.txt", quadrupole={"length": "1 m", "drift": "0 m"})
    found = [scan.matrix(trace.step)[0, 0] for trace in scan.traces]
    np.testing.assert_allclose(found, [1] * 3 + [np.cos(1)] * 3, rtol=0, atol=1e-12)


def test_a_step_in_a_file_name_from_macos_is_that_of_the_optics(read):
    files = {"Fe\u0301v_x.csv": "position_mm,signal\n0,1\n"}
    assert read(files, profiles="{step}_{plane}.csv").traces[0].step == "F\xe9v"


@pytest.mark.parametrize("form", ["indices", "positions", "dead column", "grouped"])
def test_a_text_image_keeps_its_pixels_and_loses_its_axes(read, form):
    rows = np.random.default_rng(0).integers(1000, 3000, (6, 7)).astype(float)
    if form == "dead column":
        rows[:, 3] = np.nan
    frame = pd.DataFrame(rows)
    if form == "positions":
        frame = pd.DataFrame(rows, np.linspace(1, -1, 6).round(2), np.linspace(-1, 1, 7).round(2))
    has_axes = form in ("indices", "positions")
    style = (lambda value: f"{value:,.0f}".replace(",", "\xa0")) if form == "grouped" else None
    content = frame.to_csv(index=has_axes, header=has_axes, float_format=style)
    (image,) = read(
        {"a.csv": content}, screens={"file": "a.csv", "step": 1, "pixel": "5 um"}
    ).images
    np.testing.assert_array_equal(image.counts, rows[::-1].T)


def test_a_column_of_scanners_parts_the_profiles_of_a_step(read):
    rows = "step,scanner,plane,position_mm,signal\n1,A,x,0,1\n1,B,x,0,2\n"
    assert [trace.name for trace in read({"profiles.csv": rows}).traces] == ["1 A x", "1 B x"]
    rows = rows.replace("1,B", "2,B")
    assert [trace.name for trace in read({"profiles.csv": rows}).traces] == ["1 x", "2 x"]
