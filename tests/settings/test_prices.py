import pytest

from nodetide.model.errors import BadInput
from nodetide.settings.prices import PriceList, parse_price_list, read_price_list

HEADER = "instance_type,usd_per_hour,capacity_type\n"
ROWS = "m5.large,0.096,\nm5.large,0.035,spot\n"
PRICES = PriceList({"m5.large/on-demand": 0.096, "m5.large/spot": 0.035})
WITH_PREPAID = "instance_type;usd_per_hour;capacity_type;Pre-paid\n"

SAVED = {
    "plain": HEADER + ROWS,
    "windows": "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
    "tabs": (HEADER + ROWS).replace(",", "\t"),
    "decimal-commas": "sep=;\n" + HEADER.replace(",", ";") + "m5.large;0,096\nm5.large;0,035;spot",
    "title-and-gaps": f"Our prices,,\n\n{HEADER},,\n# from the contract\n{ROWS}\n",
    "other-columns": "Note,Capacity Type,USD per hour,Instance-Type\n"
    'x,On-Demand,"$0.096",M5.Large\ny, SPOT , 3.5E-02 , m5.large',
    "numbered": f"#,{HEADER}1,m5.large,0.096\n2,m5.large,0.035,spot",
    "joined-files": HEADER + ROWS + HEADER + ROWS,
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_list_reads_the_same_however_it_was_saved(text):
    assert parse_price_list(text, "prices.csv") == PRICES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_in_any_usual_encoding(encoding):
    assert read_price_list(f"Preise für Mai\n{HEADER}{ROWS}".encode(encoding), "p") == PRICES


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c5.large,,", "the price '' is not an amount"),
        ("c5.large,-1,", "the price '-1' is not an amount"),
        ("c5.large,nan,", "the price 'nan' is not an amount"),
        ("c5.large,€0.08,", "not an amount of dollars"),
        ('c5.large,"1,234",', "could be 1.234 or 1234"),
        ("c5.large,0,085,spot", "'spot' is in no column"),
        ("c5.large,0.085,reserved", "neither on-demand nor spot"),
        ("#REF!,0.085,", "'#REF!' is not an instance type"),
        ("Total,0.131,", "'Total' is not an instance type"),
        ("m5.large,0.1,on-demand", "costs 0.1 here but 0.096 on line 2"),
    ],
)
def test_a_doubtful_row_is_refused_with_its_line(row, cause):
    with pytest.raises(BadInput, match=rf"^prices\.csv, line 4: .*{cause}"):
        parse_price_list(HEADER + ROWS + row, "prices.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        (ROWS, "no header row"),
        (HEADER, "no prices"),
        ("instance_type,usd_per_hour,usd_per_hour\n", "two columns are named usd_per_hour"),
    ],
)
def test_a_file_that_is_no_price_list_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_price_list(text, "prices.csv")


@pytest.mark.parametrize(
    ("cell", "count"),
    [("2", 2), (" 2.0 ", 2), ("2,00", 2), ("2.00E+00", 2), ("", 0), ("0", 0), ("0.0", 0), ("-", 0)],
)
def test_prepaid_is_a_count_of_on_demand_instances_unless_the_row_says_spot(cell, count):
    rows = f"m5.large;0.096\nm5.large;0.096;;{cell}\nm5.large;0.035;spot;1"

    prepaid = parse_price_list(WITH_PREPAID + rows, "p").prepaid

    assert prepaid == {"m5.large/spot": 1} | ({"m5.large/on-demand": count} if count else {})


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        *((each, "not a whole number") for each in ("-1", "2.5", "yes", "nan", "1e99", "#N/A")),
        ("1,000", "reads two ways"),
        ("2.000", "reads two ways"),
        ("2", "give the total in one"),
    ],
)
def test_a_doubtful_prepaid_count_is_refused_with_its_line(cell, cause):
    with pytest.raises(BadInput, match=f"^p, line 3: .*{cause}"):
        parse_price_list(f"{WITH_PREPAID}m5.large;0.096;;2\nm5.large;0.096;;{cell}", "p")
